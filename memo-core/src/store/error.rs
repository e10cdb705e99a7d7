//! Why a store could not do what was asked.

use std::fmt;

/// A failure of a store. Its message names the cause and never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The URL is malformed or has an unknown scheme.
    InvalidUrl,
    /// The URL's scheme needs a Cargo feature that is off.
    MissingFeature,
    /// A name, key, token or value is empty, too large or malformed.
    InvalidInput,
    /// The request did not reach the store, so nothing was written.
    Unreachable,
    /// The request was sent and no answer came, so it may have been applied.
    NoReply,
    /// Another writer was in the way for too long, and nothing was written.
    Busy,
    /// The transaction clashed with another, and can only succeed if it starts again.
    Conflict,
    /// The store has no room. No record is evicted to make some.
    Full,
    /// The server is set up in a way that would lose records.
    NotDurable,
    /// The file is not a database, or a record is damaged or of a newer format.
    Unreadable,
    /// The record is no longer the unknown attempt that was listed.
    Changed,
    /// The lock is no longer this holder's: it was released, or its lease ran out.
    LockLost,
    /// Anything else that the backend refused, such as a wrong password.
    Other,
}

impl Error {
    /// Makes an error, for a backend of your own. The kind decides whether it is retried.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        let message = message.to_string().into();
        Error { kind, message }
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn context(self, context: impl fmt::Display) -> Error {
        Error::new(self.kind, format_args!("{context}: {self}"))
    }

    /// Whether a moment's wait or a new connection may be all that is needed.
    pub(super) fn is_transient(&self) -> bool {
        use ErrorKind::{Busy, Conflict, NoReply, Unreachable};
        matches!(self.kind, Unreachable | NoReply | Busy | Conflict)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
