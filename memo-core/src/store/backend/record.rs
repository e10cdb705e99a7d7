//! A record, on its way to a backend and back.

use std::fmt;

use super::{Owner, note};
use crate::store::{Error, ErrorKind};

/// The newest version of the stored format. A backend keeps [`RecordId::format`] with each record
/// that it inserts. It never changes or removes a record of a newer version than this, and fails on
/// reading one; see [`check_format`].
///
/// [`RecordId::format`]: super::RecordId::format
pub const FORMAT: i16 = 2;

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

impl State {
    /// Its name in lowercase.
    pub fn as_str(self) -> &'static str {
        match self {
            State::Running => "running",
            State::Done => "done",
            State::Unknown => "unknown",
        }
    }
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
    /// Stored as it is; at most 4 KiB, and free of control characters.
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
    /// The call's label, and why the outcome is unknown or there is no result.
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
        Some(self.remark()).filter(|remark| !remark.is_empty())
    }

    pub(crate) fn label(&self) -> &str {
        note::split(&self.note).0
    }

    pub(crate) fn remark(&self) -> &str {
        note::split(&self.note).1
    }
}

/// Refuses a record of an unknown format. Call it before reading the record's other fields.
pub fn check_format(format: i16) -> Result<(), Error> {
    match format {
        1..=FORMAT => Ok(()),
        ..1 => Err(damaged(format_args!("it has the unknown format {format}"))),
        _ => Err(Error::new(
            ErrorKind::Unreadable,
            format_args!(
                "the record has the newer format {format} and this program reads format {FORMAT}; \
                 upgrade memo-core"
            ),
        )),
    }
}

pub(in crate::store) fn damaged(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unreadable, cause).context("the record is damaged")
}
