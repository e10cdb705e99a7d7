//! The atomic operations that a store is made of.
//!
//! Implement [`Backend`] to keep records somewhere new, pass it to
//! [`Builder::backend`](super::Builder::backend), and check it with `store::conformance` (feature
//! `test-util`). Waiting, renewal, retries and encoding are not a backend's business.
//!
//! Times are milliseconds since the Unix epoch by the backend's clock, never the caller's.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

pub use super::background::Reply;
pub use super::id::RecordId;
use super::{Error, ErrorKind};

/// The version of the stored format. A backend keeps it with each record, never changes or removes
/// a record of another version, and fails on reading one; see [`check_format`].
pub const FORMAT: i16 = 1;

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

    /// Reads some of the records that `scan` asks for, in any order, with their values left empty.
    fn scan(&self, scan: &Scan) -> Reply<Batch>;

    /// Frees up to `limit` expired records and says how many. A backend that frees them by itself
    /// answers 0.
    fn purge(&self, limit: usize) -> Reply<usize>;

    /// Removes up to `limit` records of a [group](RecordId::group), whatever their owner and state.
    /// Answers 0 only if none is left. The removals need not be atomic together.
    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize>;

    /// A number greater than every one that this operation has answered before, to any process.
    fn next_number(&self) -> Reply<u64>;

    /// The bytes past which the backend refuses writes, if it knows. Memoized results then take a
    /// quarter of that at most, so that they never crowd out other records.
    fn capacity(&self) -> Option<u64> {
        None
    }
}

/// How far a call has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Its owner is at work.
    Running = 0,
    /// It succeeded.
    Done = 1,
    /// Its effect may or may not have happened.
    Unknown = 2,
}

impl TryFrom<i16> for State {
    type Error = Error;

    /// Takes back what `state as i16` gave.
    fn try_from(code: i16) -> Result<State, Error> {
        [State::Running, State::Done, State::Unknown]
            .into_iter()
            .find(|&state| state as i16 == code)
            .ok_or_else(|| damaged(format_args!("it has the unknown state {code}")))
    }
}

/// Names one attempt at a call. It displays as the process id, a dash and a random number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(pub [u8; 16]);

impl Owner {
    /// Cheap, because it counts on from a random one.
    #[inline]
    pub(crate) fn unique() -> Result<Owner, Error> {
        thread_local!(static LAST: Cell<u128> = const { Cell::new(0) });
        let mut last = LAST.get();
        if last == 0 {
            last = u128::from_be_bytes(Owner::random()?.0);
        }
        LAST.set(last + 1);
        Ok(Owner(last.to_be_bytes()))
    }

    pub(crate) fn random() -> Result<Owner, Error> {
        let mut bytes = random_bytes()?;
        bytes[..4].copy_from_slice(&std::process::id().to_be_bytes());
        Ok(Owner(bytes))
    }
}

/// Fit for secrets.
pub(crate) fn random_bytes() -> Result<[u8; 16], Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Other, error).context("the system gave no random numbers")
    })?;
    Ok(bytes)
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = u128::from_be_bytes(self.0);
        write!(f, "{}-{:024x}", bits >> 96, bits << 32 >> 32)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A record to write. Spans are in milliseconds, from 0 to about a thousand years.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Draft<'a> {
    /// Stored as it is.
    pub state: State,
    /// Stored as it is.
    pub owner: Owner,
    /// Stored as it is.
    pub fingerprint: [u8; 16],
    /// Added to the time of the write to give [`Stored::lease_until`].
    pub lease: i64,
    /// Added to the time of the write to give the record's expiry. `None` never expires.
    pub expires_in: Option<i64>,
    /// Stored as it is.
    pub retain: Option<i64>,
    /// Stored as it is; at most 16 MiB.
    pub value: &'a [u8],
    /// Stored as it is; short, and free of control characters.
    pub note: &'a str,
}

impl Draft<'_> {
    /// The record that this becomes if it is written at `now`.
    #[inline]
    pub fn to_stored(&self, started_at: i64, now: i64) -> Stored {
        Stored {
            state: self.state,
            owner: self.owner,
            fingerprint: self.fingerprint,
            started_at,
            lease_until: now + self.lease,
            retain: self.retain,
            value: self.value.to_vec(),
            note: self.note.to_owned(),
            read_at: now,
        }
    }

    /// When it expires if it is written at `now`.
    #[inline]
    pub fn expires_at(&self, now: i64) -> Option<i64> {
        self.expires_in.map(|span| now + span)
    }
}

/// A copy of a [`Draft`] that an operation can take to another thread.
#[derive(Clone, Debug)]
pub struct OwnedDraft {
    head: Draft<'static>,
    value: Vec<u8>,
    note: String,
}

impl From<&Draft<'_>> for OwnedDraft {
    fn from(draft: &Draft<'_>) -> OwnedDraft {
        OwnedDraft {
            head: Draft {
                value: &[],
                note: "",
                ..*draft
            },
            value: draft.value.to_vec(),
            note: draft.note.to_owned(),
        }
    }
}

impl OwnedDraft {
    /// The draft that was copied.
    pub fn as_draft(&self) -> Draft<'_> {
        Draft {
            value: &self.value,
            note: &self.note,
            ..self.head
        }
    }
}

/// A record as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    /// The state that was written, whether or not the lease has run out.
    pub state: State,
    /// The attempt that the record belongs to.
    pub owner: Owner,
    /// A digest of the call's arguments.
    pub fingerprint: [u8; 16],
    /// When the record was inserted.
    pub started_at: i64,
    /// When a running record's lease runs out.
    pub lease_until: i64,
    /// How long the record is to be kept once it is done. `None` is forever.
    pub retain: Option<i64>,
    /// The encoded result; empty if there is none.
    pub value: Vec<u8>,
    /// Why the outcome is unknown, or why there is no result.
    pub note: String,
    /// The time of this read.
    pub read_at: i64,
}

impl Stored {
    /// The state at the time of the read: a running record whose lease has run out is unknown.
    #[inline]
    pub fn current_state(&self) -> State {
        match self.state {
            State::Running if self.lease_until <= self.read_at => State::Unknown,
            state => state,
        }
    }

    pub(crate) fn cause(&self) -> Option<&str> {
        if self.current_state() != self.state {
            return Some("the lease ran out: its process died, stalled or lost the store");
        }
        Some(self.note.as_str()).filter(|note| !note.is_empty())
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

/// Refuses a record of another format. Call it before reading the record's other fields.
pub fn check_format(format: i16) -> Result<(), Error> {
    match format {
        FORMAT => Ok(()),
        ..FORMAT => Err(damaged(format_args!("it has the unknown format {format}"))),
        _ => Err(Error::new(
            ErrorKind::Unreadable,
            format_args!(
                "the record has the newer format {format} and this program reads format {FORMAT}; \
                 upgrade memo-core"
            ),
        )),
    }
}

pub(super) fn damaged(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unreadable, cause).context("the record is damaged")
}

/// A thousand years. Added to the time, it is still exact in a Lua number.
pub(crate) const LONGEST_SPAN: i64 = 1000 * 365 * 24 * 60 * 60 * 1000;

/// Rounds up, so that nothing ends early.
#[inline]
pub(crate) fn millis(span: Duration) -> i64 {
    let seconds = span.as_secs().min(LONGEST_SPAN as u64 / 1000) as i64;
    seconds * 1000 + i64::from(span.subsec_nanos().div_ceil(1_000_000))
}

/// The wall clock of this machine, which is the store's for the embedded backends.
pub(crate) fn system_time() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, millis)
}
