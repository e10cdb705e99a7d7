//! The keys that let a job end without a pass over its steps.
//!
//! A set lists the keys of a job's steps. It is written first and cleared last, so it may name a key
//! that is gone but never misses one. Beside it, a hash indexes those that were not yet seen to be
//! done, and counts all that it ever held. Older releases write only the set, which shows in the count.
//!
//! A large group is cleared by adding it to a set of cleared groups. Scans skip those, and their
//! records are removed in the background, by any process.

use std::sync::Arc;

use redis::cluster_routing::Slot;
use redis::{Cmd, ToRedisArgs, Value};

use super::record::{self, parse};
use super::replication::AppliedWrite;
use super::script::LIST_STEP;
use super::server::{Link, Server};
use crate::store::{Error, background};

/// Redis's cursor, and some keys.
pub(super) type Page = (Vec<u8>, Vec<Vec<u8>>);

/// The field of the index that is not a key; see `list_step.lua`.
const COUNT: &[u8] = b"count";
/// Steps that are done leave the index each time this many have entered it.
const PRUNE_EVERY: usize = 256;
/// Removing this many records takes about a tenth of a second.
const MAX_CLEARED_AT_ONCE: usize = 10_000;
const PURGE_BATCH: usize = 1000;

pub(super) struct StepGroup {
    server: Arc<Server>,
    link: Arc<Link>,
    name: Vec<u8>,
    set: Vec<u8>,
    /// `None` in a cluster where it would not be in the set's slot.
    index: Option<Vec<u8>>,
}

impl StepGroup {
    pub(super) fn new(server: &Arc<Server>, link: &Arc<Link>, name: &[u8]) -> StepGroup {
        let (set, index) = (server.keys.group(name), server.keys.index(name));
        let is_apart = link.connection.is_cluster() && Slot::for_key(&set) != Slot::for_key(&index);
        StepGroup {
            server: Arc::clone(server),
            link: Arc::clone(link),
            name: name.into(),
            set,
            index: (!is_apart).then_some(index),
        }
    }

    /// Lists a key, and then runs the command that inserts its record.
    pub(super) async fn insert(self, key: &[u8], insert: Cmd) -> Result<AppliedWrite, Error> {
        let listing = match &self.index {
            Some(index) => with(LIST_STEP.call(&[&self.set, index]), key),
            None => command("SADD", &self.set, key),
        };
        let connection = &self.link.connection;
        let shard = self.link.shard(key)?;
        let (count, written) = if connection.is_cluster() || shard.is_replicated() {
            let listed = self
                .link
                .shard(&self.set)?
                .write(&self.set, listing)
                .await?;
            (listed.confirmed()?, shard.write(key, insert).await?)
        } else {
            let mut both = redis::pipe();
            both.add_command(listing).add_command(insert);
            let mut answers = connection.query_all(Slot::for_key(key), &both).await?;
            (
                answers.remove(0),
                AppliedWrite::unreplicated(answers.remove(0)),
            )
        };
        let count: usize = parse(count)?;
        if count > 0 && count.is_multiple_of(PRUNE_EVERY) {
            // What a failure leaves is pruned the next time.
            background::spawn(async move { self.prune().await });
        }
        Ok(written)
    }

    /// Comes before a change to a record that is done, and so may have left the index.
    pub(super) async fn reopen(&self, key: &[u8]) -> Result<(), Error> {
        if let Some(index) = &self.index {
            let listing = with(command("HSET", index, key), b"");
            self.link
                .shard(index)?
                .write(index, listing)
                .await?
                .confirmed()?;
        }
        Ok(())
    }

    async fn prune(&self) -> Result<(), Error> {
        let (Some(index), connection) = (&self.index, &self.link.connection) else {
            return Ok(());
        };
        let (_, keys) = self.scan_index(b"0", PRUNE_EVERY * 4).await?;
        let done = connection.select(keys, record::is_done).await?;
        if !done.is_empty() {
            connection
                .query::<Value>(index, command("HDEL", index, done))
                .await?;
        }
        Ok(())
    }

    /// Whether the index has every step that is not done.
    pub(super) async fn is_indexed(&self) -> Result<bool, Error> {
        let Some(index) = &self.index else {
            return Ok(false);
        };
        // In this order, a step that is listed meanwhile does not hide one that is missing.
        let count = self
            .link
            .connection
            .query(index, command("HGET", index, COUNT));
        let count: Option<usize> = count.await?;
        Ok(count == Some(self.len().await?))
    }

    /// A cursor, and some keys of steps that may not be done.
    pub(super) async fn scan_index(&self, cursor: &[u8], size: usize) -> Result<Page, Error> {
        let index = self.index.as_deref().unwrap_or_default();
        let (cursor, mut fields) = self.page("HSCAN", index, cursor, size).await?;
        // Each field is followed by its value, which for a key is empty.
        let mut is_field = false;
        fields.retain(|field| {
            is_field = !is_field;
            is_field && field != COUNT
        });
        Ok((cursor, fields))
    }

    /// A cursor, and some keys of steps.
    pub(super) async fn scan(&self, cursor: &[u8], size: usize) -> Result<Page, Error> {
        self.page("SSCAN", &self.set, cursor, size).await
    }

    async fn page(
        &self,
        verb: &str,
        key: &[u8],
        cursor: &[u8],
        size: usize,
    ) -> Result<Page, Error> {
        let mut request = command(verb, key, cursor);
        request.arg("COUNT").arg(size);
        self.link.connection.query(key, request).await
    }

    async fn len(&self) -> Result<usize, Error> {
        let request = with(redis::cmd("SCARD"), &self.set);
        self.link.connection.query(&self.set, request).await
    }

    pub(super) async fn clear(self, limit: usize) -> Result<usize, Error> {
        // If a failover lost the note that the job is ending, the steps would run again.
        (self.link.shards.iter()).try_for_each(|shard| shard.require_replicas())?;
        if self.len().await? <= MAX_CLEARED_AT_ONCE {
            return self.remove_some(limit).await;
        }
        let cleared = self.server.keys.cleared_groups();
        let listing = command("SADD", &cleared, &self.name);
        self.link
            .shard(&cleared)?
            .write(&cleared, listing)
            .await?
            .confirmed()?;
        background::spawn(async move {
            while purge(&self.server, PURGE_BATCH).await == Ok(PURGE_BATCH) {}
        });
        Ok(0)
    }

    async fn remove_some(&self, limit: usize) -> Result<usize, Error> {
        let (connection, set) = (&self.link.connection, &self.set);
        let keys: Vec<Vec<u8>> = connection
            .query(set, command("SRANDMEMBER", set, limit))
            .await?;
        let delete = |key: &[u8]| with(redis::cmd("DEL"), key);
        // First, since its count is wrong once the set shrinks.
        connection.for_each(self.index.as_slice(), delete).await?;
        if keys.is_empty() {
            return Ok(0);
        }
        let (count, unlist) = (keys.len(), command("SREM", set, &keys));
        let known = connection.select(keys, record::has_known_format).await?;
        connection.for_each(&known, delete).await?;
        connection.query::<Value>(set, unlist).await?;
        Ok(count)
    }
}

/// The groups whose records are still being removed.
pub(super) async fn cleared(server: &Server, link: &Link) -> Result<Vec<Vec<u8>>, Error> {
    let key = server.keys.cleared_groups();
    link.connection
        .query(&key, with(redis::cmd("SMEMBERS"), &key))
        .await
}

/// Removes up to `limit` records of cleared groups, and says how many.
pub(super) async fn purge(server: &Arc<Server>, limit: usize) -> Result<usize, Error> {
    let (link, key, mut removed) = (server.link().await?, server.keys.cleared_groups(), 0);
    for name in cleared(server, &link).await? {
        removed += StepGroup::new(server, &link, &name)
            .remove_some(limit - removed)
            .await?;
        if removed == limit {
            break;
        }
        link.connection
            .query::<Value>(&key, command("SREM", &key, name))
            .await?;
    }
    Ok(removed)
}

fn command(verb: &str, key: &[u8], argument: impl ToRedisArgs) -> Cmd {
    with(with(redis::cmd(verb), key), argument)
}

fn with(mut command: Cmd, argument: impl ToRedisArgs) -> Cmd {
    command.arg(argument);
    command
}
