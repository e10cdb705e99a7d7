//! The store's errors, from sqlx's and PostgreSQL's.

use sqlx::Row;
use sqlx::postgres::PgRow;

use crate::store::{Error, ErrorKind, backend};

pub(super) fn column<'r, T>(row: &'r PgRow, index: usize) -> Result<T, Error>
where
    T: sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    row.try_get(index).map_err(backend::damaged)
}

pub(crate) fn failure(error: sqlx::Error) -> Error {
    let Some(refusal) = error.as_database_error() else {
        let kind = match error {
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) => ErrorKind::NoReply,
            sqlx::Error::PoolTimedOut => ErrorKind::Busy,
            _ => ErrorKind::Other,
        };
        return Error::new(kind, error).context("PostgreSQL");
    };
    Error::from_sqlstate(refusal.code().as_deref(), refusal.message())
}

impl Error {
    /// Makes an error from PostgreSQL's five-character code, if the driver has one, for a
    /// [`Transaction`](crate::idempotency::Transaction) of your own.
    pub fn from_sqlstate(code: Option<&str>, message: impl std::fmt::Display) -> Error {
        let kind = match code.unwrap_or_default() {
            // Serialization failure or deadlock.
            "40001" | "40P01" => ErrorKind::Conflict,
            // Lock timeout or statement timeout.
            "55P03" | "57014" => ErrorKind::Busy,
            "53100" => ErrorKind::Full,
            // Starting up, too many connections, or read-only since a failover.
            "57P03" | "53300" | "25006" => ErrorKind::Unreachable,
            // The session was ended, perhaps just after its commit.
            code if code.starts_with("57P") || code.starts_with("08") => ErrorKind::NoReply,
            _ => ErrorKind::Other,
        };
        Error::new(kind, message).context("PostgreSQL")
    }
}
