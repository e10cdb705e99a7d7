//! Joining a `rusqlite` transaction.

use std::fmt::Debug;
use std::ops::Deref;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{claim_failure, done, require_recorded};
use crate::idempotency::replayable::Codec;
use crate::idempotency::terms::replay;
use crate::idempotency::{Call, Error};
use crate::store::backend::{Draft, Insertion, RecordId, Stored};
use crate::store::codec::Likeness;
use crate::store::lease::poll_interval;
use crate::store::sqlite::statements::{self, execute, failure};
use crate::store::{self, ErrorKind};

/// Purged by the caller, who holds the write lock anyway; a second writer would get in its way.
const PURGED_PER_CALL: usize = 4;

/// A `rusqlite` transaction, savepoint or connection, for [`Call::run_in`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a rusqlite transaction",
    note = "a plain function joins a rusqlite transaction, and an async one a sqlx PostgreSQL one"
)]
pub trait SqliteTransaction {
    /// The connection that the transaction is on.
    fn connection(&self) -> &Connection;
}

macro_rules! transactions {
    ($($type:ty),*) => {$(
        impl SqliteTransaction for $type {
            fn connection(&self) -> &Connection {
                self
            }
        }
    )*};
}

transactions!(
    Connection,
    rusqlite::Transaction<'_>,
    rusqlite::Savepoint<'_>
);

/// Rolls back when dropped, as in a panic.
struct Savepoint<R: Deref<Target: SqliteTransaction>> {
    transaction: R,
    is_open: bool,
}

impl Call {
    /// Runs `body` unless the key has been used, with the record in the caller's `rusqlite`
    /// transaction: both commit or neither does, and an error or panic undoes the body's writes.
    /// The store must be open on the same file.
    ///
    /// ```
    /// use memo_core::{idempotency::Call, store::Store};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db").display().to_string();
    /// let store = Store::open(format!("sqlite://{path}"))?;
    /// let mut shop = rusqlite::Connection::open(&path)?;
    /// shop.execute("CREATE TABLE orders (meal TEXT)", [])?;
    /// for _ in 0..2 {
    ///     let tx = shop.transaction()?;
    ///     let order = Call::new(&store, "order", "request-1").run_in(&tx, |tx| {
    ///         tx.execute("INSERT INTO orders VALUES ('ramen')", [])?;
    ///         Ok::<_, Box<dyn std::error::Error>>(tx.last_insert_rowid())
    ///     })?;
    ///     tx.commit()?;
    ///     assert_eq!(order, 1);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_in<R, T, E>(
        self,
        transaction: R,
        body: impl FnOnce(&mut R) -> Result<T, E>,
    ) -> Result<T, E>
    where
        R: Deref<Target: SqliteTransaction>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error>,
    {
        run_in(self, Likeness::BY_DEBUG, transaction, body)
    }
}

/// [`Call::run_in`], with what the attribute knows of the result's type.
pub fn run_in<R, T, E>(
    call: Call,
    codec: impl Codec<T>,
    transaction: R,
    body: impl FnOnce(&mut R) -> Result<T, E>,
) -> Result<T, E>
where
    R: Deref<Target: SqliteTransaction>,
    E: From<Error>,
{
    let mut attempt = call.attempt?;
    let ticket = call.terms.check_ticket(&call.store, &mut attempt)?;
    let mut savepoint = Savepoint::begin(transaction)?;
    let insert = |id, draft| {
        claim(savepoint.connection(), id, &draft, call.terms.max_wait).map_err(claim_failure)
    };
    if let Some(record) = insert(&attempt.id, attempt.running())? {
        // Left to the drop, a failure here would end the caller's transaction without a word.
        savepoint.release()?;
        return Ok(replay(&attempt, &record, &codec)?);
    }
    if let Some(ticket) = &ticket {
        ticket.admit(insert(&ticket.id, ticket.stub()?)?)?;
    }
    let value = body(&mut savepoint.transaction)?;
    let connection = savepoint.connection();
    if let Some(draft) = attempt.ended(&done(&call.store, &attempt, codec.encode(&value))) {
        let replaced = statements::replace(connection, &attempt.id, attempt.held(), &draft);
        require_recorded(replaced)?;
    }
    statements::purge(connection, PURGED_PER_CALL).map_err(Error::in_transaction)?;
    savepoint.release()?;
    Ok(value)
}

impl<R: Deref<Target: SqliteTransaction>> Savepoint<R> {
    fn begin(transaction: R) -> Result<Self, Error> {
        execute(transaction.connection(), "SAVEPOINT memo", &[]).map_err(Error::in_transaction)?;
        Ok(Savepoint {
            transaction,
            is_open: true,
        })
    }

    fn connection(&self) -> &Connection {
        self.transaction.connection()
    }

    fn release(mut self) -> Result<(), Error> {
        execute(self.connection(), "RELEASE memo", &[]).map_err(Error::in_transaction)?;
        self.is_open = false;
        Ok(())
    }
}

impl<R: Deref<Target: SqliteTransaction>> Drop for Savepoint<R> {
    fn drop(&mut self) {
        let connection = self.connection();
        if self.is_open
            && connection
                .execute_batch("ROLLBACK TO memo; RELEASE memo")
                .is_err()
        {
            // Half a call must never commit, even if that costs the caller's transaction.
            let _ = connection.execute_batch("ROLLBACK");
        }
    }
}

/// Waits for the write lock for `max_wait`, whatever the connection's own timeout is.
fn claim(
    connection: &Connection,
    id: &RecordId,
    draft: &Draft<'_>,
    max_wait: Duration,
) -> Result<Option<Stored>, store::Error> {
    let timeout = connection.pragma_query_value(None, "busy_timeout", |row| row.get::<_, u32>(0));
    let timeout = Duration::from_millis(timeout.map_err(failure)?.into());
    // Zero may mean a handler of the caller's own, which setting a timeout would remove.
    let set_timeout = |span| match timeout {
        Duration::ZERO => Ok(()),
        _ => connection.busy_timeout(span).map_err(failure),
    };
    set_timeout(Duration::ZERO)?;
    let start = Instant::now();
    let found = loop {
        match statements::insert(connection, id, draft) {
            Ok(Insertion::Inserted) => break Ok(None),
            Ok(Insertion::Exists(record)) => break Ok(Some(record)),
            Ok(Insertion::Contended) => {}
            Err(error) if error.kind() == ErrorKind::Busy => {
                let Some(left) = max_wait.checked_sub(start.elapsed()) else {
                    break Err(error);
                };
                std::thread::sleep(poll_interval(start.elapsed() / 4).min(left));
            }
            Err(error) => break Err(error),
        }
    };
    set_timeout(timeout)?;
    found
}
