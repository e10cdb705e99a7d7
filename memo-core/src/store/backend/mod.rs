//! The atomic operations that a store is made of.
//!
//! Implement [`Backend`] to keep records somewhere new, pass it to
//! [`Builder::backend`](super::Builder::backend), and check it with `store::conformance` (feature
//! `test-util`). Waiting, renewal, retries and encoding are not a backend's business.
//!
//! Times are milliseconds since the Unix epoch by the backend's clock, never the caller's.

pub(crate) mod note;
mod owner;
mod record;
mod reply;
mod time;

use std::sync::Arc;

pub use self::owner::Owner;
pub(crate) use self::owner::random_bytes;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
pub(super) use self::record::damaged;
pub use self::record::{Draft, FORMAT, OwnedDraft, State, Stored, check_format};
pub use self::reply::Reply;
pub(crate) use self::time::{LONGEST_SPAN, millis, system_time};
pub use super::id::RecordId;

/// A place for records.
///
/// Each operation is atomic, and durable before it is answered unless its id
/// [is cached](RecordId::is_cached). A record past its expiry counts as absent.
///
/// A method must not block: it answers at once with [`Reply::ready`], or starts its work with
/// [`Reply::spawn`].
pub trait Backend: Send + Sync + 'static {
    /// Writes `draft` unless the id has a record.
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion>;

    /// Overwrites the record, all but its start time, if it meets `expect`. Says whether it did.
    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool>;

    /// [`replace`](Self::replace), called to renew a lease. Override it if ordinary writes can
    /// queue for a connection, since a late renewal makes a living call look dead.
    fn renew(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        self.replace(id, expect, draft)
    }

    /// Removes the record if it meets `expect`. Says whether it did.
    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool>;

    /// Reads a record.
    fn get(&self, id: &RecordId) -> Reply<Option<Stored>>;

    /// [`get`](Self::get) for the memory store, with the value beside the record and not copied if it
    /// is large. Not part of the API.
    #[doc(hidden)]
    fn get_shared(&self, id: &RecordId) -> Reply<Option<(Stored, Arc<[u8]>)>> {
        let _ = id;
        Reply::ready(Ok(None))
    }

    /// [`get`](Self::get) for each id, in order. Override it if one request can do that: a process
    /// reads a record for each of its persisted functions three times a second.
    fn get_many(&self, ids: &[RecordId]) -> Reply<Vec<Option<Stored>>> {
        let replies: Vec<_> = ids.iter().map(|id| self.get(id)).collect();
        Reply::spawn(async move {
            let mut records = Vec::with_capacity(replies.len());
            for reply in replies {
                records.push(reply.await?);
            }
            Ok(records)
        })
    }

    /// Looks at up to `limit` records that were inserted after `id`'s, and reads those under
    /// `prefix` whose value has at most `max_bytes`. It only saves time, so it may leave out any.
    fn read_ahead(
        &self,
        id: &RecordId,
        prefix: &[u8],
        limit: usize,
        max_bytes: usize,
    ) -> Reply<Vec<(RecordId, Stored)>> {
        let _ = (id, prefix, limit, max_bytes);
        Reply::ready(Ok(Vec::new()))
    }

    /// Reads some of the records that `scan` asks for, in any order, with their values left empty.
    fn scan(&self, scan: &Scan) -> Reply<Batch>;

    /// [`scan`](Self::scan) for a caller who only counts. Override it if it is cheaper to leave records
    /// that are done out of the batch, and give their ids beside it.
    fn scan_for_counts(&self, scan: &Scan) -> Reply<(Batch, Vec<RecordId>)> {
        self.scan(scan).map(|batch| (batch, Vec::new()))
    }

    /// Frees up to `limit` expired records and says how many. A backend that frees them by itself
    /// answers 0.
    fn purge(&self, limit: usize) -> Reply<usize>;

    /// Removes up to `limit` records of a [group](RecordId::group), whatever their owner and state.
    /// Answers 0 only if none is left. The removals need not be atomic together.
    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize>;

    /// A number greater than every one that this operation has answered before, to any process.
    fn next_number(&self) -> Reply<u64>;

    /// How many records have an id that begins with `prefix`, if the backend can tell faster than by
    /// a scan.
    fn count(&self, prefix: &[u8]) -> Reply<Option<u64>> {
        let _ = prefix;
        Reply::ready(Ok(None))
    }

    /// Fails with [`NotDurable`](super::ErrorKind::NotDurable) if the backend's settings would let a
    /// crash lose an acknowledged write. It must not write.
    fn check_durability(&self) -> Reply<()> {
        Reply::ready(Ok(()))
    }

    /// The bytes past which the backend refuses writes, if it knows. Memoized results then take a
    /// quarter of that at most, so that they never crowd out other records.
    fn capacity(&self) -> Option<u64> {
        None
    }

    /// A number that changes whenever the backend may have gone back to an older state, as of its
    /// latest answer; zero if it never does. Memoized results from before are then dropped, since
    /// some may have been invalidated.
    fn epoch(&self) -> u128 {
        0
    }
}

/// The answer to [`Backend::insert`].
#[derive(Debug)]
pub enum Insertion {
    /// The draft was written.
    Inserted,
    /// This record was there already.
    Exists(Stored),
    /// Another writer got in first and its record was not read. The caller tries again.
    Contended,
}

/// What a record must be for a write to apply.
#[derive(Clone, Copy, Debug)]
pub struct Expect {
    /// It must belong to this attempt.
    pub owner: Owner,
    /// Its stored state must be this one, whether or not a lease has run out. A running record whose
    /// lease has run out also passes for [`State::Unknown`].
    pub state: State,
}

impl Expect {
    pub(crate) fn held_by(owner: Owner) -> Expect {
        let state = State::Running;
        Expect { owner, state }
    }

    pub(super) fn left_unknown_by(owner: Owner) -> Expect {
        let state = State::Unknown;
        Expect { owner, state }
    }

    /// That the record is still the one that was read.
    pub(crate) fn unchanged(&Stored { owner, state, .. }: &Stored) -> Expect {
        Expect { owner, state }
    }

    /// The rule in Rust, for a backend that can read and write under one lock.
    #[inline]
    pub fn is_met_by(self, record: &Stored) -> bool {
        record.owner == self.owner
            && (record.state == self.state || record.current_state() == self.state)
    }
}

/// Which records to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// Only ids that begin with these bytes, which may be a [group](RecordId::group).
    pub prefix: Vec<u8>,
    /// Leave out records that are done.
    pub unfinished_only: bool,
    /// The previous batch's [`Batch::next`], or `None` to start.
    pub cursor: Option<Vec<u8>>,
    /// Roughly how many records to look at.
    pub size: usize,
}

/// The answer to [`Backend::scan`]. It may be empty and still not be the last.
#[derive(Debug)]
pub struct Batch {
    /// The records that were found.
    pub records: Vec<(RecordId, Stored)>,
    /// Where to go on from, in any form that the backend likes; `None` at the end.
    pub next: Option<Vec<u8>>,
}

/// A scan as a range of ordered ids, for the SQL backends.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Scan {
    /// The bounds, both exclusive.
    pub(super) fn range(&self) -> (&[u8], Vec<u8>) {
        let after = self.cursor.as_ref().unwrap_or(&self.prefix);
        (after, end_of_prefix(&self.prefix))
    }

    pub(super) fn batch(&self, records: Vec<(RecordId, Stored)>) -> Batch {
        let last = records.last().filter(|_| records.len() >= self.size);
        let next = last.map(|(id, _)| id.as_bytes().to_vec());
        Batch { records, next }
    }
}

/// Sorts after every id with this prefix, since no part of an id begins with three separators.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) fn end_of_prefix(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[0xFF; 3]].concat()
}
