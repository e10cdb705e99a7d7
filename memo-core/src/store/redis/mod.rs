//! The backend behind `redis://`. A record is a hash, and a write is a script on one key.
//! Reads and clearing use plain commands, because starting a script costs more than their work.
//!
//! Every write but a cache's waits for the replicas. One that lets work begin or go on fails
//! without them. One that ends work does not, since losing it leaves the outcome unknown.

mod blocking;
mod connection;
mod discovery;
mod durability;
mod failure;
mod group;
mod keys;
mod record;
mod replication;
mod scan;
mod script;
mod server;
mod settings;
mod shard;
mod topology;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::Cmd;
use url::Url;

use self::connection::Connection;
use self::discovery::Driver;
use self::group::Group;
use self::record::{Extent, parse};
use self::server::{Link, Server};
use self::settings::Settings;
use super::backend::{Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored};
use super::background::{block_on, may_block};
use super::{Error, Kind, State};

pub(super) struct Redis {
    server: Arc<Server>,
    capacity: Option<u64>,
}

impl Redis {
    pub(super) async fn open(url: Url, assume_durable: bool) -> Result<Redis, Error> {
        let server = Arc::new(Server::new(Settings::read(&url, assume_durable)?));
        Reply::spawn(async move {
            let capacity = server.link().await?.capacity();
            Ok(Redis { server, capacity })
        })
        .await
    }

    fn start<T, F>(
        &self,
        work: impl FnOnce(Arc<Server>, Arc<Link>) -> F + Send + 'static,
    ) -> Reply<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send,
    {
        let server = Arc::clone(&self.server);
        Reply::spawn(async move {
            let link = server.link().await?;
            work(server, link).await
        })
    }

    /// For work on a cache's records, which needs no survey and no replicas.
    fn start_cached<T, F>(
        &self,
        work: impl FnOnce(Arc<Connection>) -> F + Send + 'static,
    ) -> Reply<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send,
    {
        if may_block()
            && let Some(link) = self.server.current_link()
            && let Driver::Single(primary) | Driver::Sentinel(primary) = &link.connection.driver
            && let Some(own) = primary.pool.borrow()
        {
            let answer = block_on(work(Arc::clone(&own)));
            match own.is_broken() {
                true => link.connection.has_failed.store(true, Relaxed),
                false => primary.pool.give_back(own),
            }
            return Reply::ready(answer);
        }
        self.start(|_, link| work(Arc::clone(&link.connection)))
    }

    fn key(&self, id: &RecordId) -> Vec<u8> {
        self.server.keys.record(id.as_bytes())
    }

    /// Replaces or removes a record, which afterwards has the state `next`.
    fn change(
        &self,
        id: &RecordId,
        expect: Expect,
        next: Option<State>,
        command: Cmd,
    ) -> Reply<bool> {
        let key = self.key(id);
        if id.is_cached() {
            return self.start_cached(async move |to| to.query(&key, command).await);
        }
        let reopened = id
            .group()
            .filter(|_| expect.state == State::Done)
            .map(Vec::from);
        self.start(async move |server, link| {
            if let Some(group) = reopened {
                Group::new(&server, &link, &group).reopen(&key).await?;
            }
            let written = link.shard(&key)?.write(&key, command).await?;
            parse(match next {
                Some(State::Running) => written.confirmed()?,
                _ => written.answer,
            })
        })
    }
}

impl Backend for Redis {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        let insertion = |found: Option<_>| found.map_or(Insertion::Inserted, Insertion::Exists);
        // Whoever finds one of these goes on to work, as its writer does.
        let is_shared = matches!(id.kind(), Some(Kind::Job | Kind::Ticket));
        let (key, id, owner) = (self.key(id), id.clone(), draft.owner);
        let command = record::insert(&key, id.format(), is_shared, draft);
        if id.is_cached() {
            return self.start_cached(async move |to| {
                record::read(to.query(&key, command).await?).map(insertion)
            });
        }
        self.start(async move |server, link| {
            let shard = link.shard(&key)?;
            shard.require_durable(server.settings()).await?;
            let is_replay = |found: &Stored| !is_shared && found.owner != owner;
            if let Err(refusal) = shard.require_replicas() {
                let found = get(&link.connection, key).await?.filter(is_replay);
                return found.map(Insertion::Exists).ok_or(refusal);
            }
            let written = match id.group() {
                Some(group) => {
                    Group::new(&server, &link, group)
                        .insert(&key, command)
                        .await?
                }
                None => shard.write(&key, command).await?,
            };
            let found = record::read(written.answer)?;
            if !found.as_ref().is_some_and(is_replay) {
                written.replicated?;
            }
            Ok(insertion(found))
        })
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        let command = record::replace(&self.key(id), expect, draft);
        self.change(id, expect, Some(draft.state), command)
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        self.change(id, expect, None, record::remove(&self.key(id), expect))
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let key = self.key(id);
        match id.is_cached() {
            true => self.start_cached(async move |from| get(&from, key).await),
            false => self.start(async move |_, link| get(&link.connection, key).await),
        }
    }

    fn get_many(&self, ids: &[RecordId]) -> Reply<Vec<Option<Stored>>> {
        let keys: Vec<_> = ids.iter().map(|id| self.key(id)).collect();
        self.start(async move |_, link| link.connection.records(&keys, Extent::Whole).await)
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let (server, scan) = (Arc::clone(&self.server), scan.clone());
        Reply::spawn(async move { scan::scan(&server, &scan).await })
    }

    fn scan_for_counts(&self, scan: &Scan) -> Reply<(Batch, Vec<RecordId>)> {
        let (server, scan) = (Arc::clone(&self.server), scan.clone());
        Reply::spawn(async move { scan::for_counts(&server, &scan).await })
    }

    fn check_durability(&self) -> Reply<()> {
        self.start(async move |_, link| {
            for shard in &link.shards {
                shard.check_settings(false).await?;
                shard.require_replicas()?;
            }
            Ok(())
        })
    }

    fn purge(&self, limit: usize) -> Reply<usize> {
        let server = Arc::clone(&self.server);
        Reply::spawn(async move { group::purge(&server, limit).await })
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let group = group.to_vec();
        self.start(async move |server, link| Group::new(&server, &link, &group).clear(limit).await)
    }

    fn capacity(&self) -> Option<u64> {
        self.capacity
    }

    fn epoch(&self) -> u128 {
        *self.server.epoch.lock()
    }

    fn next_number(&self) -> Reply<u64> {
        self.start(async move |server, link| {
            let (key, mut command) = (server.keys.counter(), redis::cmd("INCR"));
            command.arg(&key);
            parse(link.shard(&key)?.write(&key, command).await?.confirmed()?)
        })
    }
}

async fn get(connection: &Connection, key: Vec<u8>) -> Result<Option<Stored>, Error> {
    let mut found = connection.records(&[key], Extent::Whole).await?;
    Ok(found.pop().flatten())
}
