//! A function's invalidation log: one record that holds its generation and its latest invalidations.

use std::time::{Duration, Instant};

use super::entry::{KEEP_UNUSED, finished, time_since_write};
use super::health::{TIMEOUT, in_time};
use super::identity::Identity;
use super::write::write_if;
use crate::store::backend::{Draft, Expect, RecordId, Stored, millis, note, random_bytes};
use crate::store::background::sleep;
use crate::store::codec::{self, Blob};
use crate::store::lease::poll_interval;
use crate::store::{Error, ErrorKind, Kind, Owner, Store};

/// A reader that has missed more than this holds empties its memory.
pub(super) const MAX_INVALIDATIONS: usize = 256;
const MAX_BYTES: usize = 16 << 10;
/// Every reader that is still polling has seen invalidations this old.
const KEEP_INVALIDATIONS: Duration = Duration::from_secs(10);

/// What other processes are to forget.
#[derive(PartialEq)]
pub(super) enum Invalidation {
    Key(Vec<u8>),
    /// All that they have in memory. The store may still hold some of it.
    Local,
    /// All results, by a move to a new generation.
    Everything,
}

impl Invalidation {
    pub fn key(&self) -> Option<&[u8]> {
        match self {
            Invalidation::Key(key) => Some(key),
            Invalidation::Local | Invalidation::Everything => None,
        }
    }
}

/// How far a reader has come.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Position {
    /// Random, so that results never come back when a store loses the log.
    pub generation: u64,
    /// How many invalidations there have been.
    count: u64,
}

pub(super) struct InvalidationLog {
    pub position: Position,
    /// The keys of the last few invalidations, oldest first.
    keys: Vec<Blob<Vec<u8>>>,
}

impl InvalidationLog {
    fn new() -> Result<InvalidationLog, Error> {
        let generation = u128::from_le_bytes(random_bytes()?) as u64;
        let position = Position {
            generation,
            count: 0,
        };
        let keys = Vec::new();
        Ok(InvalidationLog { position, keys })
    }

    pub fn decode(record: &Stored) -> Option<InvalidationLog> {
        let (generation, count, keys) = codec::decode_own(&record.value).ok()?;
        let position = Position { generation, count };
        Some(InvalidationLog { position, keys })
    }

    fn encode(&self) -> Result<Vec<u8>, Error> {
        let Position { generation, count } = self.position;
        codec::encode(&(generation, count, &self.keys))
    }

    /// The keys to forget since `seen`, or `None` for all of them.
    pub fn keys_since(mut self, seen: Position) -> Option<Vec<Vec<u8>>> {
        let missed = self.position.count.checked_sub(seen.count);
        let missed = missed.filter(|_| seen.generation == self.position.generation)?;
        let first = self.keys.len().checked_sub(missed.try_into().ok()?)?;
        Some(self.keys.drain(first..).map(|key| key.0).collect())
    }

    fn with(mut self, invalidation: &Invalidation) -> Result<InvalidationLog, Error> {
        match invalidation {
            Invalidation::Key(key) => self.keys.push(Blob(key.clone())),
            Invalidation::Local => self.keys.clear(),
            Invalidation::Everything => return InvalidationLog::new(),
        }
        self.position.count += 1;
        let mut bytes = 0;
        let newest_first = self.keys.iter().rev().take(MAX_INVALIDATIONS);
        let kept = newest_first.take_while(|key| {
            bytes += key.0.len();
            bytes <= MAX_BYTES
        });
        let dropped = self.keys.len() - kept.count();
        self.keys.drain(..dropped);
        Ok(self)
    }
}

pub(super) fn id(store: &Store, identity: &Identity) -> Result<RecordId, Error> {
    RecordId::new(
        store.namespace(),
        Kind::Bulletin,
        "bulletin",
        &identity.digest,
    )
}

/// Whether a reader at `seen` has no need of an [`exchange`].
pub(super) fn is_at(store: &Store, record: &Stored, seen: Position) -> bool {
    !needs_rewrite(store, record)
        && InvalidationLog::decode(record).is_some_and(|found| found.position == seen)
}

/// It must name the store's epoch, and outlast the results that depend on it.
fn needs_rewrite(store: &Store, record: &Stored) -> bool {
    record.fingerprint != store.backend().epoch().to_be_bytes()
        || time_since_write(record) >= KEEP_UNUSED
}

/// Reads the function's log, which is made if there is none, and adds `invalidations` to it. Returns
/// it as it was, and the position after them.
pub(super) async fn exchange(
    store: &Store,
    identity: &Identity,
    invalidations: &[Invalidation],
) -> Result<(InvalidationLog, Position), Error> {
    let id = id(store, identity)?;
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        let record = in_time(store.get(&id)).await?;
        let epoch = store.backend().epoch().to_be_bytes();
        let written_in = record.as_ref().map(|record| record.fingerprint);
        let is_trusted = written_in == Some(epoch) || written_in == Some([0; 16]);
        let found = record
            .as_ref()
            .filter(|_| is_trusted)
            .and_then(InvalidationLog::decode);
        let age = record.as_ref().map_or(Duration::ZERO, time_since_write);
        let is_due = record
            .as_ref()
            .is_some_and(|record| needs_rewrite(store, record));
        let before = match found {
            Some(before) if invalidations.is_empty() && !is_due => {
                let position = before.position;
                return Ok((before, position));
            }
            Some(before) => before,
            None => InvalidationLog::new()?,
        };
        let is_recent = |_: &_| age < KEEP_INVALIDATIONS;
        let recent = before.keys.iter().filter(is_recent);
        let mut after = InvalidationLog {
            position: before.position,
            keys: recent.map(|key| Blob(key.0.clone())).collect(),
        };
        for invalidation in invalidations {
            after = after.with(invalidation)?;
        }
        let bytes = after.encode()?;
        let draft = Draft {
            fingerprint: epoch,
            note: &note::label(&identity.name),
            ..finished(Owner::random()?, &bytes, millis(KEEP_UNUSED * 2))
        };
        let expect = record.as_ref().map(Expect::unchanged);
        if write_if(store, &id, expect, &draft).await? {
            return Ok((before, after.position));
        }
        // At random, or the same process would lose each time.
        let share = u32::from(random_bytes()?[0]);
        sleep(poll_interval(start.elapsed()) * 2 * share / 256).await;
    }
    let message = "too many processes are invalidating this function at once";
    Err(Error::new(ErrorKind::Busy, message))
}
