//! Waiting until the replicas have a write.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis::{Pipeline, Value};

use super::record::parse;
use crate::store::{Error, ErrorKind};

const WAIT_MILLIS: u64 = 1000;

/// A write that the primary has applied.
pub(super) struct AppliedWrite {
    pub answer: Value,
    pub replicated: Result<(), Error>,
}

impl AppliedWrite {
    /// Where no replica is waited for.
    pub(super) fn unreplicated(answer: Value) -> AppliedWrite {
        let replicated = Ok(());
        AppliedWrite { answer, replicated }
    }

    /// For a write that the caller is about to rely on.
    pub(super) fn confirmed(self) -> Result<Value, Error> {
        self.replicated.map(|()| self.answer)
    }
}

pub(super) struct Replication {
    required: usize,
    /// How many were keeping up at the survey. Waiting for more would only delay the answer.
    available: usize,
    has_fallen_short: AtomicBool,
}

impl Replication {
    pub(super) fn new(required: usize, available: usize) -> Replication {
        Replication {
            required,
            available,
            has_fallen_short: AtomicBool::new(available < required),
        }
    }

    pub(super) fn has_fallen_short(&self) -> bool {
        self.has_fallen_short.load(Relaxed)
    }

    pub(super) fn require_available(&self) -> Result<(), Error> {
        self.require(self.available, ErrorKind::NotDurable, "are keeping up")
    }

    fn require(&self, count: usize, kind: ErrorKind, what: &str) -> Result<(), Error> {
        let required = self.required;
        if count >= required {
            return Ok(());
        }
        self.has_fallen_short.store(true, Relaxed);
        let message = format_args!(
            "Redis: only {count} of {required} replicas {what}, so a failover could lose the \
             record; bring them back, or say how many must have it with ?replicas=N"
        );
        Err(Error::new(kind, message))
    }

    /// `WAIT` answers for what its own connection wrote, so it goes in one pipeline with the writes.
    pub(super) fn add_wait(&self, writes: &mut Pipeline) {
        let count = self.required.min(self.available);
        writes.cmd("WAIT").arg(count).arg(WAIT_MILLIS);
    }

    /// Judges the answer to `WAIT`. Whatever went wrong, the primary has the writes.
    pub(super) fn confirm(&self, answer: Result<Value, Error>) -> Result<(), Error> {
        match answer.and_then(parse) {
            Ok(count) => self.require(count, ErrorKind::NoReply, "confirmed the write"),
            Err(error) => Err(Error::new(ErrorKind::NoReply, error).context("WAIT failed")),
        }
    }
}
