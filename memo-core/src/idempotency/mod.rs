//! Calls that take effect once per key: [`#[idempotent]`](idempotent), or a [`Call`] by hand.
//! [`Tickets`] are keys that the server hands out, and a [`Job`] resumes where it stopped.

mod call;
mod error;
mod job;
mod key;
pub(crate) mod policy;
mod recovering;
mod recovery;
pub(crate) mod replay;
mod replayable;
mod run;
mod tickets;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod transaction;

pub use self::call::Call;
pub use self::error::Error;
pub use self::job::Job;
pub use self::key::CallKey;
pub use self::recovering::Recovering;
pub use self::recovery::Recovery;
pub use self::tickets::Tickets;
#[cfg(feature = "postgres")]
pub use self::transaction::postgres::Transaction;
#[cfg(feature = "sqlite")]
pub use self::transaction::rusqlite::SqliteTransaction;

/// A repeat of a call gets the first result, and the body does not run again.
///
/// ```
/// use memo_core::{idempotency, idempotent, store::Store};
///
/// #[derive(Debug, PartialEq)]
/// enum PayError {
///     NoFunds,
///     Idempotency(idempotency::Error),
/// }
///
/// impl From<idempotency::Error> for PayError {
///     fn from(error: idempotency::Error) -> Self {
///         PayError::Idempotency(error)
///     }
/// }
///
/// #[idempotent(name = "payout", store = store, key = transaction_id, skip(balance),
///              retry_if = |e| matches!(e, PayError::NoFunds))]
/// fn payout(store: &Store, balance: &mut u64, transaction_id: &str, cents: u64) -> Result<u64, PayError> {
///     *balance = balance.checked_sub(cents).ok_or(PayError::NoFunds)?;
///     Ok(*balance)
/// }
///
/// let store = Store::open("memory://")?;
/// let mut balance = 500;
/// assert_eq!(payout(&store, &mut balance, "tx-1", 200), Ok(300));
/// assert_eq!(payout(&store, &mut balance, "tx-1", 200), Ok(300));
/// assert_eq!(balance, 300);
/// # Ok::<(), memo_core::store::Error>(())
/// ```
///
/// It goes on functions and methods, plain or async, that return `Result<T, E>`, where
/// `T: Serialize + DeserializeOwned` has `PartialEq` or `Debug`, and
/// `E: From<idempotency::Error> + Debug`.
///
/// | option | meaning |
/// |---|---|
/// | `name = "..."` | required: names the records, so that renaming the function forgets none |
/// | `store = EXPR` | required: the [`Store`](crate::store::Store) |
/// | `key = EXPR` | required: the caller's key, of any type with `Display`, or an `Option` of one: with `None` the body just runs |
/// | `scope = EXPR` | whose key it is, of any type with `Display` |
/// | `retry_if = \|error\| EXPR` | required without `transaction`: the errors which prove that nothing happened |
/// | `transaction = ARGUMENT` | commit the record with a transaction of `rusqlite`, of `sqlx`, or of any PostgreSQL driver that has `Transaction` |
/// | `skip(a, b)` | leave arguments out of the fingerprint |
/// | `fingerprint = EXPR` | compare a repeat by this `Serialize` value, in place of the arguments |
/// | `retain = D`, `retain = forever` | how long after completion a repeat is recognised (24 hours) |
/// | `lease = D` | how long after its process dies a call turns unknown (30 seconds) |
/// | `max_wait = D` | how long a repeat waits for a running call (10 seconds) |
/// | `label = EXPR` | tells an operator what the call was for, in up to 1 KiB of text |
/// | `on_replay = \|value\| ...` | sees, and may change, a result that the body did not just produce |
/// | `recover = \|key\| ...` | asks what became of an unknown call, and gives a [`Recovery`] or, if async, a future of one |
/// | `rerun_unknown` | run again after an unknown outcome |
/// | `tickets = EXPR` | the key must be a ticket from these [`Tickets`] |
/// | `crate = PATH` | the path of this crate, if it is renamed |
///
/// `D` is a string such as `"90s"` or `"1h 30m"`, or a `Duration`. Expressions see the arguments.
///
/// A repeat whose arguments differ gets [`Error::Mismatch`]. All arguments count, and need
/// `Serialize`, except the transaction, those in `skip(...)`, and those that are or hold the
/// store and the tickets: `self` in `store = self.store`. They count by name, and one that is
/// `None` counts as absent, so a release can reorder them or add an optional one.
///
/// A result that serde would change, as by a `#[serde(skip)]` field, is not stored, and repeats get
/// [`Error::ResultUnavailable`]. The type's `PartialEq` decides, or else its `Debug` text.
pub use memo_macros::idempotent;

/// What the attribute's expansion calls. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use super::replayable::replayable;
    pub use super::run::Run;
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub use super::transaction::run::TransactionStart;
    pub use crate::store::codec::{Probe, comparable};

    /// Gives a `retry_if` closure its parameter's type, which an `.await` hides from inference.
    #[inline]
    pub fn retry_if<T, E, F: FnOnce(&E) -> bool>(_: Option<Result<T, E>>, retry_if: F) -> F {
        retry_if
    }

    #[inline]
    pub fn refuse<T, E: From<super::Error>>(
        _: Option<Result<T, E>>,
        error: super::Error,
    ) -> Result<T, E> {
        Err(error.into())
    }

    #[inline]
    pub fn on_replay<T>(mut value: T, hook: impl FnOnce(&mut T)) -> T {
        hook(&mut value);
        value
    }
}
