//! Calls whose record is written in the caller's transaction.
//!
//! The claim, the body's writes and the result share a savepoint. Nobody else sees the record until
//! it is done and committed, so there is no lease and no unknown outcome.
#![allow(
    missing_docs,
    async_fn_in_trait,
    reason = "public for the macro's output alone"
)]

#[cfg(feature = "diesel")]
mod diesel;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
pub(super) mod run;
#[cfg(feature = "sqlite")]
pub(super) mod rusqlite;
#[cfg(feature = "postgres")]
mod sqlx;
#[cfg(feature = "postgres")]
mod sqlx_savepoint;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

use std::pin::Pin;
use std::time::Duration;

use super::Error;
use crate::store::backend::{Draft, Expect, RecordId, Stored};
use crate::store::{self, ErrorKind, Store};

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A reference to a transaction that a call can join. `Marker` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "an idempotent call cannot join `{Self}`",
    label = "not a reference to a transaction of a known driver",
    note = "turn on the feature `sqlite`, `postgres` (for sqlx), `tokio-postgres` or `diesel`, \
            or implement `idempotency::Transaction` for another PostgreSQL driver"
)]
pub trait Driver<Marker>: Sized {
    type Savepoint: Savepoint<Holder = Self>;

    async fn begin(self) -> Result<Self::Savepoint, Error>;
}

/// Dropping it undoes its writes, or else keeps the transaction from committing.
pub trait Savepoint: Sized {
    type Holder;

    fn holder(&mut self) -> &mut Self::Holder;

    /// Inserts the draft, or returns the record that is in the way.
    async fn claim(
        &mut self,
        store: &Store,
        id: &RecordId,
        draft: &Draft<'_>,
        max_wait: Duration,
    ) -> Result<Option<Stored>, Error>;

    async fn replace(
        &mut self,
        store: &Store,
        id: &RecordId,
        expect: Expect,
        draft: &Draft<'_>,
    ) -> Result<bool, store::Error>;

    async fn release(self) -> Result<(), Error>;

    async fn roll_back(self);

    /// Ends one in which nothing was written.
    async fn discard(self) -> Result<(), Error> {
        self.roll_back().await;
        Ok(())
    }
}

/// Explains the likeliest reason why a claim fails outright.
fn claim_failure(error: store::Error) -> Error {
    if error.kind() != ErrorKind::Other || !error.to_string().contains("memo_records") {
        return Error::in_transaction(error);
    }
    let message = format_args!("{error}; is the store on the transaction's database?");
    store::Error::new(ErrorKind::Other, message).into()
}
