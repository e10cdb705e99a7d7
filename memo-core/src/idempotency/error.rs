//! Why an idempotent call gave no result.

use std::fmt;

use crate::store;

/// Why an idempotent call gave no result. In every case, this call had no effect; an earlier one
/// with the same key may have had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The first call with this key was still running after `max_wait`, or is running with other
    /// arguments. Try again later.
    InProgress,
    /// This key was used before, by a call that is done, with other arguments or, if it is a
    /// ticket, for another operation.
    Mismatch,
    /// An earlier call with this key may or may not have taken effect. Repeats get this error until
    /// someone resolves the record; see [`Records`](crate::store::Records).
    OutcomeUnknown,
    /// An earlier call with this key succeeded, but its result could not be stored or no longer
    /// decodes.
    ResultUnavailable(String),
    /// The key, scope or name is empty or too long.
    InvalidKey(String),
    /// The arguments do not serialise, the lease is zero, or the tickets' settings are unsafe.
    InvalidCall(String),
    /// The key is not a ticket that was issued for this scope.
    InvalidTicket,
    /// The ticket has expired, and there is no record of it to replay.
    TicketExpired,
    /// The job has been finished or abandoned, so none of its steps runs.
    JobEnded,
    /// The caller's transaction met another. Roll it back and run all of it again.
    RetryTransaction(store::Error),
    /// The store is down, full or unfit, or the record cannot be read.
    Store(store::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::InProgress => f.write_str("a call with this key is still in progress"),
            Error::Mismatch => f.write_str("this key was used before with other arguments"),
            Error::OutcomeUnknown => f.write_str(
                "an earlier call with this key may have taken effect; its record must be resolved",
            ),
            Error::ResultUnavailable(cause) => write!(
                f,
                "an earlier call with this key succeeded, but its result is unavailable: {cause}"
            ),
            Error::InvalidKey(cause) | Error::InvalidCall(cause) => f.write_str(cause),
            Error::InvalidTicket => f.write_str("the key is not a ticket issued for this caller"),
            Error::TicketExpired => f.write_str("the ticket has expired"),
            Error::JobEnded => f.write_str("the job has been finished or abandoned"),
            Error::RetryTransaction(cause) => write!(f, "retry the transaction: {cause}"),
            Error::Store(cause) => write!(f, "the store failed: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Error {
        Error::Store(error)
    }
}

impl Error {
    /// What metrics call this refusal.
    pub(crate) fn outcome(&self) -> &'static str {
        match self {
            Error::InProgress => "in_progress",
            Error::Mismatch => "mismatch",
            Error::OutcomeUnknown => "unresolved",
            Error::ResultUnavailable(_) => "result_unavailable",
            Error::InvalidKey(_) | Error::InvalidCall(_) => "invalid",
            Error::InvalidTicket | Error::TicketExpired => "ticket_refused",
            Error::JobEnded => "job_ended",
            Error::RetryTransaction(_) => "retry_transaction",
            Error::Store(_) => "store_error",
        }
    }

    #[cold]
    pub(crate) fn invalid_key(error: store::Error) -> Error {
        Error::InvalidKey(error.to_string())
    }

    #[inline]
    pub(crate) fn invalid_call(error: store::Error) -> Error {
        Error::InvalidCall(error.to_string())
    }

    #[inline]
    pub(crate) fn result_unavailable(error: store::Error) -> Error {
        Error::ResultUnavailable(error.to_string())
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(super) fn in_transaction(error: store::Error) -> Error {
        match error.kind() {
            store::ErrorKind::Busy | store::ErrorKind::Conflict => Error::RetryTransaction(error),
            _ => Error::Store(error),
        }
    }
}
