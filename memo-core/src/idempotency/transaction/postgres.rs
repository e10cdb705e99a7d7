//! Joining a `sqlx` PostgreSQL transaction.

use std::fmt::Debug;
use std::pin::Pin;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{Connection, PgConnection, PgTransaction};

use super::{claim_failure, done, require_recorded};
use crate::idempotency::replayable::Codec;
use crate::idempotency::terms::replay;
use crate::idempotency::tickets::Ticket;
use crate::idempotency::{Call, Error};
use crate::store::backend::{Draft, Insertion, RecordId, Stored, millis};
use crate::store::codec::Likeness;
use crate::store::lease::{Attempt, Ending};
use crate::store::postgres::statements::{self, failure};
use crate::store::{ErrorKind, Store};

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl Call {
    /// Runs `body` unless the key has been used, with the record in the caller's `sqlx` PostgreSQL
    /// transaction: both commit or neither does, and an error, panic or dropped future undoes the
    /// body's writes. The store must be open on the same database.
    ///
    /// ```no_run
    /// use memo_core::{idempotency::Call, store::Store};
    ///
    /// # async fn order(pool: sqlx::PgPool) -> Result<(), sqlx::error::BoxDynError> {
    /// let store = Store::builder().postgres_pool(pool.clone()).await?;
    /// let mut tx = pool.begin().await?;
    /// let order: i64 = Call::new(&store, "order", "request-1")
    ///     .run_in_async(&mut tx, |tx| Box::pin(async move {
    ///         let insert = sqlx::query_scalar("INSERT INTO orders VALUES ('ramen') RETURNING id");
    ///         Ok::<_, sqlx::error::BoxDynError>(insert.fetch_one(&mut **tx).await?)
    ///     }))
    ///     .await?;
    /// tx.commit().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn run_in_async<'c, T, E, F>(
        self,
        transaction: &'c mut PgConnection,
        body: F,
    ) -> Result<T, E>
    where
        F: for<'t> FnOnce(&'t mut PgTransaction<'c>) -> BoxFuture<'t, Result<T, E>>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error>,
    {
        let lend = |mut savepoint| async move {
            let result = body(&mut savepoint).await;
            (savepoint, result)
        };
        run_in_savepoint(self, Likeness::BY_DEBUG, transaction, lend).await
    }
}

/// The body takes the savepoint and hands it back. An async closure could borrow it, but then the
/// compiler could not prove the call `Send`.
pub async fn run_in_savepoint<'c, T, E, F>(
    call: Call,
    codec: impl Codec<T>,
    transaction: &'c mut PgConnection,
    body: impl FnOnce(PgTransaction<'c>) -> F,
) -> Result<T, E>
where
    F: Future<Output = (PgTransaction<'c>, Result<T, E>)>,
    E: From<Error>,
{
    let mut attempt = call.attempt?;
    let ticket = call.terms.check_ticket(&call.store, &mut attempt)?;
    // Dropping this queues its rollback ahead of whatever the caller sends next.
    let mut savepoint = transaction.begin().await.map_err(sql_error)?;
    let found = claim(
        &mut savepoint,
        &attempt,
        ticket.as_deref(),
        call.terms.max_wait,
    );
    if let Some(found) = found.await.transpose() {
        roll_back(savepoint).await;
        return Ok(replay(&attempt, &found?, &codec)?);
    }
    let (savepoint, result) = body(savepoint).await;
    let ending = result
        .as_ref()
        .ok()
        .map(|value| done(&call.store, &attempt, codec.encode(value)));
    match ending {
        Some(ending) => record(savepoint, &call.store, &attempt, ending).await?,
        None => roll_back(savepoint).await,
    }
    result
}

/// Now and not with the caller's next statement, since duplicates are waiting on the row.
async fn roll_back(savepoint: PgTransaction<'_>) {
    // If this fails the connection is lost, and the caller's commit fails too.
    let _ = savepoint.rollback().await;
}

async fn claim(
    connection: &mut PgConnection,
    attempt: &Attempt,
    ticket: Option<&Ticket>,
    max_wait: Duration,
) -> Result<Option<Stored>, Error> {
    // Zero would mean no limit.
    let max_wait = millis(max_wait).clamp(1, i32::MAX.into());
    let callers_timeout = swap_lock_timeout(connection, &max_wait.to_string()).await?;
    if let Some(record) = insert(connection, &attempt.id, &attempt.running()).await? {
        // The rollback that follows puts the timeout back.
        return Ok(Some(record));
    }
    if let Some(ticket) = ticket {
        ticket.admit(insert(connection, &ticket.id, &ticket.stub()?).await?)?;
    }
    swap_lock_timeout(connection, &callers_timeout).await?;
    Ok(None)
}

async fn insert(
    connection: &mut PgConnection,
    id: &RecordId,
    draft: &Draft<'_>,
) -> Result<Option<Stored>, Error> {
    loop {
        match statements::insert(connection, id, draft).await {
            Ok(Insertion::Inserted) => return Ok(None),
            Ok(Insertion::Exists(record)) => return Ok(Some(record)),
            Ok(Insertion::Contended) => {}
            Err(error) if error.kind() == ErrorKind::Busy => return Err(Error::InProgress),
            Err(error) => return Err(claim_failure(error)),
        }
    }
}

async fn swap_lock_timeout(connection: &mut PgConnection, timeout: &str) -> Result<String, Error> {
    const SQL: &str =
        "SELECT current_setting('lock_timeout'), set_config('lock_timeout', $1, true)";
    let previous = sqlx::query_scalar(SQL).bind(timeout).fetch_one(connection);
    previous.await.map_err(sql_error)
}

async fn record(
    mut savepoint: PgTransaction<'_>,
    store: &Store,
    attempt: &Attempt,
    ending: Ending,
) -> Result<(), Error> {
    if let Some(draft) = attempt.ended(&ending) {
        let replaced = statements::replace(&mut savepoint, &attempt.id, attempt.held(), &draft);
        require_recorded(replaced.await)?;
    }
    savepoint.commit().await.map_err(sql_error)?;
    store.purge_if_due();
    Ok(())
}

fn sql_error(error: sqlx::Error) -> Error {
    Error::in_transaction(failure(error))
}
