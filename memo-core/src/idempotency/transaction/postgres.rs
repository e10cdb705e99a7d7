//! Joining a `sqlx` PostgreSQL transaction.

use std::fmt::Debug;
use std::pin::Pin;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{PgConnection, PgTransaction};

use super::savepoint::Savepoint;
use super::{claim_failure, done, require_recorded};
use crate::idempotency::replayable::Codec;
use crate::idempotency::terms::replay;
use crate::idempotency::tickets::Ticket;
use crate::idempotency::{Call, Error};
use crate::store::backend::{Draft, Insertion, RecordId, Stored, millis};
use crate::store::codec::Likeness;
use crate::store::lease::{Attempt, Ending};
use crate::store::postgres::{Protocol, Session, statements};
use crate::store::{ErrorKind, Store};

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl Call {
    /// Runs `body` unless the key has been used, with the record in the caller's `sqlx` PostgreSQL
    /// transaction: both commit or neither does. An error or panic of the body, or dropping it,
    /// undoes its writes and none of the caller's.
    ///
    /// The store must be open on the same database.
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
        let codec = Likeness::BY_DEBUG;
        let (claim, savepoint) = match start(self, &codec, transaction).await? {
            Start::Replay(value) => return Ok(value),
            Start::Claimed(claim, savepoint) => (claim, savepoint),
        };
        let mut savepoint = savepoint.nest().await?;
        let result = body(savepoint.transaction()).await;
        finish(claim, codec, savepoint, result).await
    }
}

/// The body takes the savepoint, which dereferences to the caller's argument, and hands it back. An
/// async closure could borrow it, but then the compiler could not prove the call `Send`.
pub async fn run_in_savepoint<'c, C, T, E, F>(
    call: Call,
    codec: impl Codec<T>,
    transaction: &'c mut C,
    body: impl FnOnce(Savepoint<&'c mut C>) -> F,
) -> Result<T, E>
where
    C: AsMut<PgConnection>,
    F: Future<Output = (Savepoint<&'c mut C>, Result<T, E>)>,
    E: From<Error>,
{
    let (claim, savepoint) = match start(call, &codec, transaction).await? {
        Start::Replay(value) => return Ok(value),
        Start::Claimed(claim, savepoint) => (claim, savepoint),
    };
    let (savepoint, result) = body(savepoint).await;
    finish(claim, codec, savepoint, result).await
}

enum Start<T, C: AsMut<PgConnection>> {
    Replay(T),
    Claimed(Claim, Savepoint<C>),
}

struct Claim {
    store: Store,
    attempt: Attempt,
    protocol: Protocol,
}

async fn start<T, C: AsMut<PgConnection>>(
    call: Call,
    codec: &impl Codec<T>,
    transaction: C,
) -> Result<Start<T, C>, Error> {
    let (store, mut attempt) = (call.store, call.attempt?);
    let ticket = call.terms.check_ticket(&store, &mut attempt)?;
    let mut savepoint = Savepoint::begin(transaction).await?;
    let connection = savepoint.connection();
    let protocol = Protocol::of(connection).await;
    let protocol = protocol.map_err(Error::in_transaction)?;
    let session = Session {
        connection,
        protocol,
        schema: store.postgres_schema(),
    };
    let found = claim(session, &attempt, ticket.as_deref(), call.terms.max_wait).await;
    if let Some(found) = found.transpose() {
        savepoint.roll_back().await;
        return Ok(Start::Replay(replay(&attempt, &found?, codec)?));
    }
    let claim = Claim {
        store,
        attempt,
        protocol,
    };
    Ok(Start::Claimed(claim, savepoint))
}

async fn claim(
    mut session: Session<'_>,
    attempt: &Attempt,
    ticket: Option<&Ticket>,
    max_wait: Duration,
) -> Result<Option<Stored>, Error> {
    let found = insert(&mut session, &attempt.id, &attempt.running(), max_wait).await?;
    if let (None, Some(ticket)) = (&found, ticket) {
        ticket.admit(insert(&mut session, &ticket.id, &ticket.stub()?, max_wait).await?)?;
    }
    Ok(found)
}

async fn insert(
    session: &mut Session<'_>,
    id: &RecordId,
    draft: &Draft<'_>,
    max_wait: Duration,
) -> Result<Option<Stored>, Error> {
    // Zero would mean no limit.
    let max_wait = millis(max_wait).clamp(1, i32::MAX.into());
    loop {
        match statements::claim(session, id, draft, max_wait).await {
            Ok(Insertion::Inserted) => return Ok(None),
            Ok(Insertion::Exists(record)) => return Ok(Some(record)),
            Ok(Insertion::Contended) => {}
            Err(error) if error.kind() == ErrorKind::Busy => return Err(Error::InProgress),
            Err(error) => return Err(claim_failure(error)),
        }
    }
}

async fn finish<T, E: From<Error>>(
    claim: Claim,
    codec: impl Codec<T>,
    savepoint: Savepoint<impl AsMut<PgConnection>>,
    result: Result<T, E>,
) -> Result<T, E> {
    let ending = result
        .as_ref()
        .ok()
        .map(|value| done(&claim.store, &claim.attempt, codec.encode(value)));
    match ending {
        Some(ending) => record(claim, savepoint, ending).await?,
        None => savepoint.roll_back().await,
    }
    result
}

async fn record(
    claim: Claim,
    mut savepoint: Savepoint<impl AsMut<PgConnection>>,
    ending: Ending,
) -> Result<(), Error> {
    let attempt = &claim.attempt;
    if let Some(draft) = attempt.ended(&ending) {
        let mut session = Session {
            connection: savepoint.connection(),
            protocol: claim.protocol,
            schema: claim.store.postgres_schema(),
        };
        let replaced = statements::replace(&mut session, &attempt.id, attempt.held(), &draft);
        require_recorded(replaced.await)?;
    }
    savepoint.release().await?;
    claim.store.purge_if_due();
    Ok(())
}
