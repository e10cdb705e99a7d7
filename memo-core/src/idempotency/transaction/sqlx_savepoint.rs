//! A PostgreSQL savepoint that can be dropped at any await.
//!
//! sqlx's own cannot. Dropped while it begins, it rolls back two levels. Dropped while it is released,
//! it rolls back to a savepoint that is gone, which aborts the transaction. And it never releases a
//! savepoint that it has rolled back to, though each costs the server a lock.
//!
//! A drop can send nothing but sqlx's rollback of its innermost level. So the rule here is that at
//! every await, each level that sqlx counts has a savepoint of its name on the server.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use futures_lite::future::poll_once;
use sqlx::postgres::PgTransactionManager as Manager;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgTransaction, Row, SqlStr};
use sqlx_core::transaction::{
    TransactionManager, begin_ansi_transaction_sql, commit_ansi_transaction_sql,
};

use crate::idempotency::Error;
use crate::store::postgres::failure;

/// A level above the caller's on the connection that `C` holds: a savepoint, or a transaction if the
/// caller has none. Dropping it queues its rollback ahead of whatever the caller sends next.
pub struct Level<C: AsMut<PgConnection>> {
    /// `None` once [`Level::nest`] has taken it.
    holder: Option<C>,
    callers_depth: usize,
}

/// A `sqlx` transaction whose level is ended by the [`Level`] that holds it. It owns nothing.
pub(super) struct Nested<'c>(ManuallyDrop<PgTransaction<'c>>);

impl<C: AsMut<PgConnection>> Level<C> {
    pub(super) async fn begin(mut holder: C) -> Result<Self, Error> {
        let connection = holder.as_mut();
        let callers_depth = Manager::get_transaction_depth(connection);
        if callers_depth == 0 {
            refuse_untracked_transaction(connection).await?;
        }
        // Unlike `Connection::begin`, it rolls back only its own level if it is dropped.
        Manager::begin(connection, None).await.map_err(sql_error)?;
        Ok(Level {
            holder: Some(holder),
            callers_depth,
        })
    }

    pub(super) fn connection(&mut self) -> &mut PgConnection {
        (**self).as_mut()
    }

    /// Now and not with the caller's next statement, since duplicates are waiting on the row.
    pub(super) async fn roll_back(mut self) {
        let callers_depth = self.callers_depth;
        let connection = self.connection();
        let is_open = Manager::get_transaction_depth(connection) > callers_depth;
        unwind(connection, callers_depth);
        // A refusal answers a statement that the body dropped. After any other failure the
        // connection is lost, and the caller's commit fails too.
        while let Err(sqlx::Error::Database(_)) = connection.flush().await {}
        if is_open && callers_depth > 0 {
            let _ = connection.execute(release_sql(callers_depth)).await;
        }
    }

    /// Keeps the writes. If this is dropped, they all stay or all go.
    pub(super) async fn release(mut self) -> Result<(), Error> {
        let callers_depth = self.callers_depth;
        let connection = self.connection();
        let savepoints = callers_depth.max(1)..Manager::get_transaction_depth(connection);
        if !savepoints.is_empty() {
            // Empty savepoints take over the names, so sqlx's rollbacks undo nothing.
            let mut sql = format!(
                "{}; SAVEPOINT memo_kept",
                release_sql(savepoints.start).as_str()
            );
            for level in savepoints.clone() {
                sql.extend(["; ", begin_ansi_transaction_sql(level).as_str()]);
            }
            // One poll sends it, and it shares a round trip with the rollbacks.
            let sent = poll_once(connection.execute(AssertSqlSafe(sql))).await;
            sent.transpose().map_err(sql_error)?;
            unwind(connection, savepoints.start);
            let release = connection.execute("RELEASE memo_kept");
            release.await.map_err(sql_error)?;
        }
        if callers_depth == 0 {
            Manager::commit(connection).await.map_err(sql_error)?;
        }
        Ok(())
    }
}

impl<'c> Level<&'c mut PgConnection> {
    /// Adds a level that is a `sqlx` transaction. If this fails or is dropped, that transaction's
    /// two rollbacks end its own level and this one.
    pub(super) async fn nest(mut self) -> Result<Level<Nested<'c>>, Error> {
        let connection = self.holder.take().expect("a savepoint is nested once");
        let transaction = connection.begin().await.map_err(sql_error)?;
        Ok(Level {
            holder: Some(Nested(ManuallyDrop::new(transaction))),
            callers_depth: self.callers_depth,
        })
    }
}

impl<'c> Level<Nested<'c>> {
    pub(super) fn transaction(&mut self) -> &mut PgTransaction<'c> {
        &mut self.0
    }
}

impl AsMut<PgConnection> for Nested<'_> {
    fn as_mut(&mut self) -> &mut PgConnection {
        &mut self.0
    }
}

impl<C: AsMut<PgConnection>> Deref for Level<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.holder.as_ref().expect("only `nest` takes the holder")
    }
}

impl<C: AsMut<PgConnection>> DerefMut for Level<C> {
    fn deref_mut(&mut self) -> &mut C {
        self.holder.as_mut().expect("only `nest` takes the holder")
    }
}

impl<C: AsMut<PgConnection>> Drop for Level<C> {
    fn drop(&mut self) {
        if let Some(holder) = &mut self.holder {
            unwind(holder.as_mut(), self.callers_depth);
        }
    }
}

/// After a `BEGIN` that sqlx has not counted, ending our level would end the caller's transaction.
async fn refuse_untracked_transaction(connection: &mut PgConnection) -> Result<(), Error> {
    let query = sqlx::raw_sql("SELECT statement_timestamp() = transaction_timestamp()");
    let is_first = query
        .fetch_one(connection)
        .await
        .and_then(|row| row.try_get(0));
    let message = "the transaction was opened by a BEGIN statement; open it with sqlx's `begin`";
    match is_first.map_err(sql_error)? {
        true => Ok(()),
        false => Err(Error::InvalidCall(message.into())),
    }
}

/// Queues a rollback of each level above `depth`.
fn unwind(connection: &mut PgConnection, depth: usize) {
    while Manager::get_transaction_depth(connection) > depth {
        Manager::start_rollback(connection);
    }
}

/// The statement that releases the savepoint which began at `depth`.
fn release_sql(depth: usize) -> SqlStr {
    commit_ansi_transaction_sql(depth + 1)
}

fn sql_error(error: sqlx::Error) -> Error {
    Error::in_transaction(failure(error))
}
