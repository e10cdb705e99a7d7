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
mod queue;
mod record;
mod replication;
mod scan;
mod script;
mod server;
mod settings;
mod shard;
mod topology;
mod transport;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, Value};
use url::Url;

use self::connection::Connection;
use self::group::StepGroup;
use self::record::{Extent, parse};
use self::server::{Link, Server};
use self::settings::UrlSettings;
use self::transport::Transport;
use super::backend::{Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored};
use super::background::{block_on, may_block};
use super::{Error, Kind, State};

pub(super) struct Redis {
    server: Arc<Server>,
    capacity: Option<u64>,
}

impl Redis {
    pub(super) async fn open(url: Url, assume_durable: bool) -> Result<Redis, Error> {
        let server = Arc::new(Server::new(UrlSettings::read(&url, assume_durable)?));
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

    /// Does a cache's work on this thread, if it may block and a connection is idle. Otherwise it
    /// gives `input` back.
    fn run_here<I, T>(
        &self,
        input: I,
        work: impl AsyncFnOnce(&Connection, I) -> Result<T, Error>,
    ) -> Result<Reply<T>, I> {
        if may_block()
            && let Some(link) = self.server.current_link()
            && let Transport::Single(primary) | Transport::Sentinel(primary) =
                &link.connection.transport
            && let Some(own) = primary.pool.borrow()
        {
            let connection = Connection::new(Transport::Blocking(Arc::clone(&own)));
            let answer = block_on(work(&connection, input));
            match connection.is_broken() {
                true => link.connection.has_failed.store(true, Relaxed),
                false => primary.pool.give_back(own),
            }
            return Ok(Reply::ready(answer));
        }
        Err(input)
    }

    /// A cache's write, which waits for no replica.
    fn write_cached<T: Send + 'static>(
        &self,
        key: Vec<u8>,
        command: Cmd,
        read: fn(Value) -> Result<T, Error>,
    ) -> Reply<T> {
        let here = self.run_here(command, async |to, command| {
            read(to.query(&key, command).await?)
        });
        here.unwrap_or_else(|command| {
            self.start(async move |_, link| read(link.write_cached(&key, command).await?))
        })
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
            return self.write_cached(key, command, parse);
        }
        let reopened = id
            .group()
            .filter(|_| expect.state == State::Done)
            .map(Vec::from);
        self.start(async move |server, link| {
            if let Some(group) = reopened {
                StepGroup::new(&server, &link, &group).reopen(&key).await?;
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
        // Whoever finds one of these goes on to work, as its writer does.
        let is_shared = matches!(id.kind(), Some(Kind::Job | Kind::Ticket));
        let (key, id, owner) = (self.key(id), id.clone(), draft.owner);
        let command = record::insert(&key, id.format(), is_shared, draft);
        if id.is_cached() {
            return self.write_cached(key, command, |answer| record::read(answer).map(insertion));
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
                    StepGroup::new(&server, &link, group)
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
        let here = match id.is_cached() {
            true => self.run_here(key, get),
            false => Err(key),
        };
        here.unwrap_or_else(|key| self.start(async move |_, link| get(&link.connection, key).await))
    }

    fn get_many(&self, ids: &[RecordId]) -> Reply<Vec<Option<Stored>>> {
        let keys: Vec<_> = ids.iter().map(|id| self.key(id)).collect();
        self.start(async move |_, link| link.records(&keys).await)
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
        self.start(async move |server, link| {
            StepGroup::new(&server, &link, &group).clear(limit).await
        })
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

fn insertion(found: Option<Stored>) -> Insertion {
    found.map_or(Insertion::Inserted, Insertion::Exists)
}

async fn get(connection: &Connection, key: Vec<u8>) -> Result<Option<Stored>, Error> {
    let mut found = connection.records(&[key], Extent::Whole).await?;
    Ok(found.pop().flatten())
}
