//! Calls whose record is written in the caller's transaction.
//!
//! The claim, the body's writes and the result share a savepoint. Nobody else sees the record until
//! it is done and committed, so there is no lease and no unknown outcome.

#[cfg(feature = "postgres")]
pub(super) mod postgres;
#[cfg(feature = "postgres")]
mod savepoint;
#[cfg(feature = "sqlite")]
pub(super) mod sqlite;

use super::Error;
use crate::store::lease::{Attempt, Ending};
use crate::store::{self, ErrorKind, Store};

/// The ending for a body that succeeded.
fn done(store: &Store, attempt: &Attempt, value: Result<Vec<u8>, store::Error>) -> Ending {
    let ending = Ending::done(value);
    store.announce(&attempt.id, &ending);
    ending
}

fn require_recorded(replaced: Result<bool, store::Error>) -> Result<(), Error> {
    let message = "the function rolled back or removed its own record";
    match replaced.map_err(Error::in_transaction)? {
        true => Ok(()),
        false => Err(store::Error::new(ErrorKind::Other, message).into()),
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
