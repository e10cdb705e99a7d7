//! An attempt, its completions, and the records that they leave.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::store::backend::{Draft, Expect, RecordId, Reply, Stored, note};
use crate::store::shared::Shared;
use crate::store::telemetry::{self, Measured};
use crate::store::{Error, EventKind, Owner, State, Store};

/// One try at owning a record. Spans are in milliseconds.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub id: RecordId,
    pub owner: Owner,
    pub fingerprint: [u8; 16],
    /// The first bytes of the same call's other fingerprint, for `also_matches`. Six are enough to tell
    /// two calls with one key apart, and keep an attempt small.
    pub alias: [u8; 6],
    /// Whether a fingerprint other than its own is of the same call.
    pub also_matches: fn(&Attempt, &[u8; 16]) -> bool,
    pub lease: i64,
    pub retain: Option<i64>,
    /// How each of its notes begins; see [`note::label`].
    pub label: String,
    /// A lock's record expires with its lease, or `retain` after it. It is released however the attempt ends.
    pub is_lock: bool,
    /// The unknown record that this attempt takes over. A release puts it back, since a run that
    /// did nothing says nothing about the one before it.
    pub displaced: Option<Box<Stored>>,
}

/// How an attempt ended.
pub(crate) enum Completion {
    /// Nothing happened, so no record is left.
    Released,
    Recorded {
        state: State,
        value: Vec<u8>,
        note: String,
    },
}

impl Completion {
    /// Done, with the encoded result or the reason why there is none.
    #[inline]
    pub(crate) fn done(value: Result<Vec<u8>, Error>) -> Completion {
        match value {
            Ok(value) => Completion::Recorded {
                state: State::Done,
                value,
                note: String::new(),
            },
            Err(error) => Completion::noted(State::Done, &error),
        }
    }

    pub(crate) fn unknown(cause: impl Display) -> Completion {
        Completion::noted(State::Unknown, &cause)
    }

    /// Done on the word of an operator or of `recover`, which `remark` names.
    pub(crate) fn done_by(remark: &str, value: Vec<u8>) -> Completion {
        let (state, note) = (State::Done, remark.into());
        Completion::Recorded { state, value, note }
    }

    fn noted(state: State, cause: &dyn Display) -> Completion {
        let (value, note) = (Vec::new(), note::remark(cause));
        Completion::Recorded { state, value, note }
    }
}

impl Attempt {
    /// With no fingerprint, and a record that is kept for good.
    #[inline]
    pub(crate) fn new(id: RecordId, owner: Owner, lease: i64) -> Attempt {
        Attempt {
            id,
            owner,
            fingerprint: [0; 16],
            alias: [0; 6],
            also_matches: |_, _| false,
            lease,
            retain: None,
            label: String::new(),
            is_lock: false,
            displaced: None,
        }
    }

    /// Whether the record is of a call with the same arguments.
    #[inline]
    pub(crate) fn matches(&self, record: &Stored) -> bool {
        self.fingerprint == record.fingerprint || (self.also_matches)(self, &record.fingerprint)
    }

    #[inline]
    pub(crate) fn running(&self) -> Draft<'_> {
        // A record that is taken over keeps its format, and so its fingerprint.
        let displaced = self.displaced.as_ref();
        Draft {
            state: State::Running,
            owner: self.owner,
            fingerprint: displaced.map_or(self.fingerprint, |record| record.fingerprint),
            lease: self.lease,
            expires_in: self.is_lock.then(|| self.lease + self.retain.unwrap_or(0)),
            retain: self.retain,
            value: &[],
            note: &self.label,
        }
    }

    /// The record that `completion` leaves, if any. Only one that is done expires.
    #[inline]
    pub(crate) fn ended<'a>(&'a self, completion: &'a Completion) -> Option<Draft<'a>> {
        let Completion::Recorded { state, value, note } = completion else {
            return None;
        };
        Some(Draft {
            state: *state,
            lease: 0,
            expires_in: self.retain.filter(|_| *state == State::Done),
            value,
            note: if note.is_empty() { &self.label } else { note },
            ..self.running()
        })
    }

    /// Counts a completion, reports it if repeats cannot replay it, and makes it ready to be written.
    #[inline]
    pub(crate) fn conclude(&self, store: &Store, completion: Completion) -> Completion {
        let Completion::Recorded { state, value, note } = &completion else {
            telemetry::count(&self.id, "not_done");
            return completion;
        };
        telemetry::count(&self.id, state.as_str());
        if *state != State::Done {
            store.report(EventKind::OutcomeUnknown, &self.id, note);
        } else if value.is_empty() && !note.is_empty() {
            store.report(EventKind::ResultNotStored, &self.id, note);
        }
        self.labelled(completion)
    }

    #[inline]
    pub(crate) fn labelled(&self, mut completion: Completion) -> Completion {
        if let Completion::Recorded { note, .. } = &mut completion
            && !note.is_empty()
        {
            note.insert_str(0, &self.label);
        }
        completion
    }

    /// The claims of persisted results are left out: they soon expire, and need no operator.
    pub(super) fn report(&self, shared: &Arc<Shared>, kind: EventKind, cause: impl ToString) {
        if !self.id.is_cached() {
            shared.report(kind, &self.id, cause);
        }
    }

    pub(in crate::store) fn lease_span(&self) -> Duration {
        Duration::from_millis(self.lease.unsigned_abs())
    }

    pub(in crate::store) fn release(&self, backend: Measured<'_>) -> Reply<bool> {
        let Some(record) = &self.displaced else {
            return backend.remove(&self.id, self.held());
        };
        let restored = Draft {
            state: record.state,
            owner: record.owner,
            lease: 0,
            retain: record.retain,
            value: &record.value,
            note: &record.note,
            ..self.running()
        };
        backend.replace(&self.id, self.held(), &restored)
    }

    #[inline]
    pub(crate) fn held(&self) -> Expect {
        Expect::held_by(self.owner)
    }
}
