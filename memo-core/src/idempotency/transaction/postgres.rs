//! Joining a PostgreSQL transaction of any driver that can run SQL.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use super::{Driver, Savepoint, claim_failure};
use crate::idempotency::Error;
use crate::store::backend::{Draft, Expect, Insertion, RecordId, Stored, millis};
use crate::store::postgres::transaction::{self, Connection};
use crate::store::postgres::{Schema, Statement};
use crate::store::{self, ErrorKind, Store};

/// A reference to an open PostgreSQL transaction, which `transaction =` can then take.
///
/// The features `tokio-postgres` and `diesel` implement it for those drivers. For another, implement
/// it for `&T` or `&mut T`, whichever its queries need. If the type is from another crate, give a
/// type of your own as `Marker`. A blocking driver's methods simply never await.
///
#[cfg_attr(feature = "tokio-postgres", doc = "```")]
#[cfg_attr(not(feature = "tokio-postgres"), doc = "```ignore")]
/// use memo_core::{idempotency::Transaction, store::Error};
///
/// struct UnitOfWork<'a>(tokio_postgres::Transaction<'a>);
///
/// impl Transaction for &UnitOfWork<'_> {
///     async fn execute_batch(&mut self, sql: &str) -> Result<(), Error> {
///         self.0.batch_execute(sql).await.map_err(failure)
///     }
///
///     async fn query_bytes(&mut self, sql: &str) -> Result<Option<Vec<u8>>, Error> {
///         let rows = self.0.query_typed(sql, &[]).await.map_err(failure)?;
///         rows.first().map(|row| row.try_get(0).map_err(failure)).transpose()
///     }
/// }
///
/// fn failure(error: tokio_postgres::Error) -> Error {
///     Error::from_sqlstate(error.code().map(|code| code.code()), &error)
/// }
/// ```
///
/// When a call panics or is dropped, its rollback is given to `execute_batch`, which is polled once.
/// If that does not send it, the transaction's commit fails, so half a call never commits.
pub trait Transaction<Marker = ()> {
    /// Runs statements that are separated by semicolons, and have no parameters or rows.
    async fn execute_batch(&mut self, sql: &str) -> Result<(), store::Error>;

    /// Runs one statement that has no parameters. If it gives a row, returns its first column, which
    /// is a `bytea`. No text is sent twice, so there is no point in keeping it prepared.
    async fn query_bytes(&mut self, sql: &str) -> Result<Option<Vec<u8>>, store::Error>;
}

/// The query of a cursor that is open while a call is unfinished. A commit runs it, and fails with
/// this text.
const GUARD: &str = "SELECT ('memo: an idempotent call was dropped before it finished' \
    || left(clock_timestamp()::text, 0))::int";

pub struct Guarded<R: Transaction<M>, M> {
    transaction: R,
    /// Of the savepoint and its cursor, until the statement that ends them has been started. One that
    /// was left behind must not be taken for an enclosing call's.
    name: Option<String>,
    marker: PhantomData<fn() -> M>,
}

#[diagnostic::do_not_recommend]
impl<R: Transaction<M>, M> Driver<PhantomData<M>> for R {
    type Savepoint = Guarded<R, M>;

    async fn begin(self) -> Result<Guarded<R, M>, Error> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = format!("memo_{}", COUNT.fetch_add(1, Relaxed));
        let sql = format!("SAVEPOINT {name}; DECLARE {name} CURSOR WITH HOLD FOR {GUARD}");
        let mut savepoint = Guarded {
            transaction: self,
            name: Some(name),
            marker: PhantomData,
        };
        let begun = savepoint.transaction.execute_batch(&sql).await;
        begun.map_err(Error::in_transaction)?;
        Ok(savepoint)
    }
}

impl<R: Transaction<M>, M> Guarded<R, M> {
    fn rollback_sql(&mut self) -> Option<String> {
        let name = self.name.take()?;
        Some(format!("ROLLBACK TO {name}; RELEASE {name}"))
    }

    fn on<'a>(&'a mut self, store: &'a Store) -> AsText<'a, R, M> {
        AsText(self, store.postgres_schema())
    }
}

impl<R: Transaction<M>, M> Savepoint for Guarded<R, M> {
    type Holder = R;

    fn holder(&mut self) -> &mut R {
        &mut self.transaction
    }

    async fn claim(
        &mut self,
        store: &Store,
        id: &RecordId,
        draft: &Draft<'_>,
        max_wait: Duration,
    ) -> Result<Option<Stored>, Error> {
        claim(&mut self.on(store), id, draft, max_wait).await
    }

    async fn replace(
        &mut self,
        store: &Store,
        id: &RecordId,
        expect: Expect,
        draft: &Draft<'_>,
    ) -> Result<bool, store::Error> {
        store.purge_if_due();
        transaction::replace(&mut self.on(store), id, expect, draft).await
    }

    async fn release(mut self) -> Result<(), Error> {
        let name = self.name.take().expect("a savepoint ends once");
        let sql = format!("CLOSE {name}; RELEASE {name}");
        let released = self.transaction.execute_batch(&sql).await;
        released.map_err(Error::in_transaction)
    }

    async fn roll_back(mut self) {
        if let Some(sql) = self.rollback_sql() {
            // If it fails, so does the commit.
            let _ = self.transaction.execute_batch(&sql).await;
        }
    }
}

impl<R: Transaction<M>, M> Drop for Guarded<R, M> {
    fn drop(&mut self) {
        if let Some(sql) = self.rollback_sql() {
            let rollback = pin!(self.transaction.execute_batch(&sql));
            // A Tokio task that has used up its budget would not even start it.
            let rollback = pin!(tokio::task::coop::unconstrained(rollback));
            let _ = rollback.poll(&mut Context::from_waker(Waker::noop()));
        }
    }
}

struct AsText<'a, R: Transaction<M>, M>(&'a mut Guarded<R, M>, &'a Schema);

impl<R: Transaction<M>, M> Connection for AsText<'_, R, M> {
    fn schema(&self) -> &Schema {
        self.1
    }

    async fn query(&mut self, statement: Statement<'_>) -> Result<Option<Vec<u8>>, store::Error> {
        let mut sql = String::new();
        statement.write_with_literals(&mut sql);
        self.0.transaction.query_bytes(&self.1.qualify(&sql)).await
    }
}

/// [`Savepoint::claim`] on any PostgreSQL connection.
pub(super) async fn claim(
    connection: &mut impl Connection,
    id: &RecordId,
    draft: &Draft<'_>,
    max_wait: Duration,
) -> Result<Option<Stored>, Error> {
    // Zero would mean no limit.
    let max_wait = millis(max_wait).clamp(1, i32::MAX.into());
    loop {
        match transaction::claim(connection, id, draft, max_wait).await {
            Ok(Insertion::Inserted) => return Ok(None),
            Ok(Insertion::Exists(record)) => return Ok(Some(record)),
            Ok(Insertion::Contended) => {}
            Err(error) if error.kind() == ErrorKind::Busy => return Err(Error::InProgress),
            Err(error) => return Err(claim_failure(error)),
        }
    }
}
