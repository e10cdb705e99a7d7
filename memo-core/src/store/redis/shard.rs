//! One primary, as it was at the latest survey. Outside a cluster it holds every key.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::cluster_routing::Slot;
use redis::{Cmd, InfoDict, Pipeline, Value};
use tokio::sync::OnceCell;

use super::connection::Connection;
use super::queue::WriteQueue;
use super::record::parse;
use super::replication::{AppliedWrite, Replication};
use super::settings::UrlSettings;
use super::{durability, topology};
use crate::store::background::{no_answer_within, within};
use crate::store::{Error, ErrorKind};

/// Calls to the other primaries of a cluster wait this long for a silent one.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(1);

/// Where a primary is.
pub(super) struct PrimaryNode {
    pub connection: Arc<Connection>,
    /// Empty outside a cluster.
    pub id: String,
    pub first_slot: u16,
}

pub(super) struct Shard {
    pub node: PrimaryNode,
    /// Some hosts hide it.
    pub info: Option<InfoDict>,
    writes: Arc<WriteQueue>,
    /// Why it could not be surveyed, in a cluster whose other primaries may be well.
    pub outage: Option<Error>,
    is_durable: OnceCell<()>,
}

impl PrimaryNode {
    pub(super) fn slot(&self) -> Slot {
        Slot::new(self.first_slot).expect("the survey has checked it")
    }

    /// Runs commands that name no key, which a cluster's client may pass to any node that is up.
    pub(super) async fn ask(&self, mut commands: Pipeline) -> Result<Vec<Value>, Error> {
        let is_cluster = self.connection.is_cluster();
        if is_cluster {
            commands.cmd("CLUSTER").arg("MYID");
        }
        let mut answers = self.connection.send(self.slot(), &commands).await?;
        if let Some(id) = answers.pop_if(|_| is_cluster)
            && parse::<String>(self.connection.accept(id)?)? != self.id
        {
            self.connection.has_failed.store(true, Relaxed);
            let message = format_args!("Redis: the primary of slot {} is away", self.first_slot);
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        (answers
            .into_iter()
            .map(|answer| self.connection.accept(answer)))
        .collect()
    }

    async fn info(&self) -> Result<Option<InfoDict>, Error> {
        let mut request = redis::pipe();
        request.cmd("INFO");
        let answer = match self.connection.is_cluster() {
            true => within(CLUSTER_PATIENCE, self.ask(request)).await,
            false => Some(self.ask(request).await),
        };
        match answer.unwrap_or_else(|| Err(no_answer_within(CLUSTER_PATIENCE))) {
            Ok(mut info) => Ok(parse(info.remove(0)).ok()),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(None),
        }
    }
}

impl Shard {
    /// `listed` is how many replicas Sentinel or Cluster knows of.
    pub(super) async fn survey(node: PrimaryNode, listed: usize, settings: &UrlSettings) -> Shard {
        let surveyed = node.info().await;
        let outage = surveyed.as_ref().err().cloned();
        let info = surveyed.ok().flatten();
        let seen = info.as_ref().map(topology::online_replicas);
        let online = seen.map_or(0, |(online, _)| online);
        let required = settings.replicas.unwrap_or(listed.max(online));
        let available = seen.map_or(required, |(_, keeping_up)| keeping_up);
        let replication = (required > 0).then(|| Replication::new(required, available));
        Shard {
            writes: WriteQueue::new(&node.connection, replication),
            is_durable: OnceCell::new(),
            node,
            info,
            outage,
        }
    }

    /// Whether it is worth another survey soon.
    pub(super) fn is_impaired(&self) -> bool {
        let lacks_replicas = self
            .writes
            .replication
            .as_ref()
            .is_some_and(|r| r.has_fallen_short());
        self.outage.is_some() || lacks_replicas
    }

    pub(super) fn is_replicated(&self) -> bool {
        self.writes.replication.is_some()
    }

    pub(super) async fn require_durable(&self, settings: &UrlSettings) -> Result<(), Error> {
        if let Some(outage) = &self.outage {
            return Err(Error::new(ErrorKind::Unreachable, outage));
        }
        let check = || self.check_settings(settings.assume_durable);
        self.is_durable.get_or_try_init(check).await.copied()
    }

    pub(super) async fn check_settings(&self, assume_durable: bool) -> Result<(), Error> {
        let config = self.node.ask(durability::config_request()).await;
        let config = config.and_then(|answers| answers.into_iter().map(parse).collect());
        durability::check(config, self.info.as_ref(), assume_durable)
    }

    /// Fails if a write is known in advance to miss a replica.
    pub(super) fn require_replicas(&self) -> Result<(), Error> {
        self.writes
            .replication
            .as_ref()
            .map_or(Ok(()), |r| r.require_available())
    }

    /// Writes to a key of this shard, and waits for the replicas.
    pub(super) async fn write(&self, key: &[u8], command: Cmd) -> Result<AppliedWrite, Error> {
        match self.is_replicated() {
            true => self.writes.write(Slot::for_key(key), command).await,
            false => {
                (self.node.connection.query(key, command).await).map(AppliedWrite::unreplicated)
            }
        }
    }
}
