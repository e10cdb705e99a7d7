//! What a result leaves in its record, and what a repeat gets from it.

use std::fmt::Debug;

use super::Error;
use super::replayable::Codec;
use crate::store::backend::{RecordId, Stored};
use crate::store::lease::{Attempt, Completion};
use crate::store::{State, telemetry};

/// What a call gets when it finds a record in its way.
#[inline]
pub(super) fn replay<T>(
    attempt: &Attempt,
    record: &Stored,
    codec: &impl Codec<T>,
) -> Result<T, Error> {
    let answer = require_result(attempt, record).and_then(|()| decode(&record.value, codec));
    count_refusal(&attempt.id, answer).inspect(|_| telemetry::count(&attempt.id, "replayed"))
}

#[inline(always)]
pub(super) fn count_refusal<T>(id: &RecordId, answer: Result<T, Error>) -> Result<T, Error> {
    answer.inspect_err(|error| telemetry::count(id, error.outcome()))
}

#[inline]
pub(crate) fn require_result(attempt: &Attempt, record: &Stored) -> Result<(), Error> {
    // Money may have moved, and `Mismatch` invites a new key, so only a record that is done says it.
    match (record.current_state(), attempt.matches(record)) {
        (State::Running, _) => Err(Error::InProgress),
        // Only a failed HTTP request is unknown and still has an answer.
        (State::Unknown, true) if !record.value.is_empty() => Ok(()),
        (State::Unknown, _) => Err(Error::OutcomeUnknown),
        (State::Done, false) => Err(Error::Mismatch),
        (State::Done, true) if record.value.is_empty() => {
            Err(Error::ResultUnavailable(record.remark().into()))
        }
        (State::Done, true) => Ok(()),
    }
}

#[inline]
pub(super) fn decode<T>(value: &[u8], codec: &impl Codec<T>) -> Result<T, Error> {
    codec.decode(value).map_err(Error::result_unavailable)
}

#[inline]
pub(super) fn completion<T, E: Debug>(
    result: &Result<T, E>,
    codec: &impl Codec<T>,
    retry_if: impl FnOnce(&E) -> bool,
) -> Completion {
    match result {
        Ok(value) => Completion::done(codec.encode(value)),
        Err(error) if retry_if(error) => Completion::Released,
        Err(error) => Completion::unknown(format_args!("the function failed: {error:?}")),
    }
}
