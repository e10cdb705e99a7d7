//! The connection that all of a store's requests share, and what is known of the servers behind it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{Cmd, Value};

use super::connection::Connection;
use super::discovery::Discovery;
use super::failure::failure;
use super::keys::KeyNames;
use super::queue::WriteQueue;
use super::record::Extent;
use super::settings::UrlSettings;
use super::shard::{PrimaryNode, Shard};
use super::transport::Transport;
use super::{durability, topology};
use crate::store::backend::Stored;
use crate::store::background::connect_in_time;
use crate::store::{Error, ErrorKind};

/// Settings, replicas and primaries can change while the program runs.
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
const SURVEY_INTERVAL_IF_IMPAIRED: Duration = Duration::from_millis(100);

pub(super) struct Server {
    pub keys: KeyNames,
    discovery: Discovery,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    /// As of the latest survey that every primary answered.
    pub epoch: Mutex<u128>,
}

/// A connection, and one survey of its primaries.
pub(super) struct Link {
    pub connection: Arc<Connection>,
    /// In the order of their slots.
    pub shards: Vec<Shard>,
    /// Each slot's index among the shards. Empty outside a cluster.
    owners: HashMap<Slot, usize>,
    /// They wait for no replica.
    cached_writes: Arc<WriteQueue>,
    surveyed_at: Instant,
}

impl Server {
    pub(super) fn new(settings: UrlSettings) -> Server {
        Server {
            keys: KeyNames::new(&settings.prefix),
            discovery: Discovery::new(settings),
            link: Default::default(),
            epoch: Mutex::new(0),
        }
    }

    pub(super) fn settings(&self) -> &UrlSettings {
        &self.discovery.settings
    }

    pub(super) async fn link(&self) -> Result<Arc<Link>, Error> {
        let mut link = self.link.lock().await;
        if let Some(link) = link.as_ref().filter(|link| link.is_current()) {
            return Ok(Arc::clone(link));
        }
        let working = link.as_ref().map(|link| &link.connection);
        let working = working.filter(|connection| !connection.is_broken());
        let working = working.map(|connection| connection.transport.clone());
        let renewed = Box::pin(connect_in_time(self.survey(working))).await;
        // A cluster's client is kept, since it knows nodes that the URL does not.
        link.take_if(|link| !link.connection.is_cluster());
        let renewed = renewed?;
        if renewed.shards.iter().all(|shard| shard.outage.is_none()) {
            let epochs = renewed.infos().filter_map(durability::epoch);
            *self.epoch.lock() = epochs.fold(0, |all, epoch| all ^ epoch);
        }
        Ok(Arc::clone(link.insert(Arc::new(renewed))))
    }

    /// The link, if it can be had without waiting.
    pub(super) fn current_link(&self) -> Option<Arc<Link>> {
        self.link
            .try_lock()
            .ok()?
            .clone()
            .filter(|link| link.is_current())
    }

    async fn survey(&self, working: Option<Transport>) -> Result<Link, Error> {
        let connection = Connection::new(self.discovery.connect(working).await?);
        let survey = |id, first_slot, replicas| {
            let connection = Arc::clone(&connection);
            let node = PrimaryNode {
                connection,
                id,
                first_slot,
            };
            Shard::survey(node, replicas, self.settings())
        };
        let (mut surveys, mut owners) = (Vec::new(), HashMap::new());
        match &connection.transport {
            Transport::Single(primary) | Transport::Sentinel(primary) => {
                surveys.push(survey(String::new(), 0, primary.replicas));
            }
            Transport::Blocking(_) => unreachable!("a link has the shared connection"),
            Transport::Cluster(cluster) => {
                let mut request = redis::cmd("CLUSTER");
                let nodes = request.arg("NODES").query_async(&mut cluster.clone()).await;
                let nodes: String = nodes.map_err(failure)?;
                for primary in topology::cluster_primaries(&nodes) {
                    let slots = primary
                        .slots
                        .iter()
                        .cloned()
                        .flatten()
                        .filter_map(Slot::new);
                    owners.extend(slots.map(|slot| (slot, surveys.len())));
                    surveys.push(survey(
                        primary.id,
                        *primary.slots[0].start(),
                        primary.replicas,
                    ));
                }
            }
        }
        let shards = join_all(surveys).await;
        if shards.iter().all(|shard| shard.outage.is_some()) {
            let outage = shards.first().and_then(|shard| shard.outage.clone());
            return Err(outage.unwrap_or_else(unserved));
        }
        Ok(Link {
            cached_writes: WriteQueue::new(&connection, None),
            connection,
            shards,
            owners,
            surveyed_at: Instant::now(),
        })
    }
}

impl Link {
    fn is_current(&self) -> bool {
        let age = self.surveyed_at.elapsed();
        let has_failed = self.connection.has_failed.load(Relaxed);
        let is_impaired = || has_failed || self.shards.iter().any(Shard::is_impaired);
        !self.connection.is_broken()
            && (age < SURVEY_INTERVAL_IF_IMPAIRED || age < SURVEY_INTERVAL && !is_impaired())
    }

    /// The index of the shard that holds a key.
    fn owner(&self, key: &[u8]) -> Option<usize> {
        match self.connection.is_cluster() {
            true => self.owners.get(&Slot::for_key(key)).copied(),
            false => Some(0),
        }
    }

    pub(super) fn shard(&self, key: &[u8]) -> Result<&Shard, Error> {
        Ok(&self.shards[self.owner(key).ok_or_else(unserved)?])
    }

    pub(super) async fn write_cached(&self, key: &[u8], command: Cmd) -> Result<Value, Error> {
        // A cluster's client would repeat a whole pipeline for one key that has moved.
        if self.connection.is_cluster() {
            return self.connection.query(key, command).await;
        }
        let written = self.cached_writes.write(Slot::for_key(key), command);
        Ok(written.await?.answer)
    }

    /// Reads whole records, with one request to each primary that holds some.
    pub(super) async fn records(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Stored>>, Error> {
        let connection = &self.connection;
        if !connection.is_cluster() {
            return connection.records(keys, Extent::Whole).await;
        }
        let mut by_owner = Vec::from_iter(keys.iter().map(|key| self.owner(key)).zip(0..));
        by_owner.sort_unstable();
        let read = |own: &[(_, usize)]| {
            let keys = Vec::from_iter(own.iter().map(|&(_, at)| keys[at].clone()));
            async move {
                match connection.records_on_one_server(&keys, Extent::Whole).await {
                    // Some may have moved since the survey.
                    Err(_) => connection.records(&keys, Extent::Whole).await,
                    records => records,
                }
            }
        };
        let reads = Vec::from_iter(by_owner.chunk_by(|a, b| a.0 == b.0).map(read));
        let found = try_join_all(reads).await?.into_iter().flatten();
        let mut records = vec![None; keys.len()];
        for ((_, at), record) in by_owner.into_iter().zip(found) {
            records[at] = record;
        }
        Ok(records)
    }

    /// What the smallest primary holds, for each of them.
    pub(super) fn capacity(&self) -> Option<u64> {
        let smallest = self.infos().filter_map(durability::capacity).min()?;
        Some(smallest.saturating_mul(self.shards.len() as u64))
    }

    fn infos(&self) -> impl Iterator<Item = &redis::InfoDict> {
        self.shards.iter().filter_map(|shard| shard.info.as_ref())
    }
}

fn unserved() -> Error {
    let message = "Redis: some of the cluster's slots have no primary";
    Error::new(ErrorKind::Unreachable, message)
}
