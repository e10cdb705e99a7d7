//! Joining a `rusqlite` transaction.

use std::ops::Deref;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::{Driver, Savepoint, claim_failure};
use crate::idempotency::Error;
use crate::store::backend::{Draft, Expect, Insertion, RecordId, Stored};
use crate::store::lease::poll_interval;
use crate::store::sqlite::statements::{self, execute, failure};
use crate::store::{self, ErrorKind, Store};

/// Purged by the caller, who holds the write lock anyway; a second writer would get in its way.
const PURGED_PER_CALL: usize = 4;

/// A `rusqlite` transaction, savepoint or connection, or a type that holds one, which a call can join.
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
pub struct SqliteSavepoint<R: Deref<Target: SqliteTransaction>> {
    transaction: R,
    is_open: bool,
}

#[diagnostic::do_not_recommend]
impl<R: Deref<Target: SqliteTransaction>> Driver<Connection> for R {
    type Savepoint = SqliteSavepoint<R>;

    async fn begin(self) -> Result<SqliteSavepoint<R>, Error> {
        execute(self.connection(), "SAVEPOINT memo", &[]).map_err(Error::in_transaction)?;
        Ok(SqliteSavepoint {
            transaction: self,
            is_open: true,
        })
    }
}

impl<R: Deref<Target: SqliteTransaction>> Savepoint for SqliteSavepoint<R> {
    type Holder = R;

    fn holder(&mut self) -> &mut R {
        &mut self.transaction
    }

    async fn claim(
        &mut self,
        _: &Store,
        id: &RecordId,
        draft: &Draft<'_>,
        max_wait: Duration,
    ) -> Result<Option<Stored>, Error> {
        claim(self.transaction.connection(), id, draft, max_wait).map_err(claim_failure)
    }

    async fn replace(
        &mut self,
        _: &Store,
        id: &RecordId,
        expect: Expect,
        draft: &Draft<'_>,
    ) -> Result<bool, store::Error> {
        let connection = self.transaction.connection();
        let is_replaced = statements::replace(connection, id, expect, draft)?;
        statements::purge(connection, PURGED_PER_CALL)?;
        Ok(is_replaced)
    }

    async fn release(mut self) -> Result<(), Error> {
        let released = execute(self.transaction.connection(), "RELEASE memo", &[]);
        released.map_err(Error::in_transaction)?;
        self.is_open = false;
        Ok(())
    }

    async fn roll_back(self) {
        drop(self);
    }

    /// Left to the drop, a failure here would end the caller's transaction without a word.
    async fn discard(self) -> Result<(), Error> {
        self.release().await
    }
}

impl<R: Deref<Target: SqliteTransaction>> Drop for SqliteSavepoint<R> {
    fn drop(&mut self) {
        let connection = self.transaction.connection();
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
