//! Joining a `sqlx` PostgreSQL transaction.

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{PgConnection, PgTransaction};

use super::run::{Claimed, TransactionStart};
use super::sqlx_savepoint::Level;
use super::{BoxFuture, Driver, Savepoint, postgres};
use crate::idempotency::{Call, Error};
use crate::store::backend::{Draft, Expect, RecordId, Stored};
use crate::store::codec::RoundTrip;
use crate::store::postgres::{Protocol, Session, transaction};
use crate::store::{self, Store};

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
        let start = TransactionStart::new_async(self, RoundTrip::BY_DEBUG, transaction);
        let Claimed { savepoint, claim } = match start.await? {
            TransactionStart::Replay(value) => return Ok(value),
            TransactionStart::Claimed(claimed) => claimed,
        };
        let savepoint = Sqlx {
            level: savepoint.level.nest().await?,
            protocol: savepoint.protocol,
        };
        let mut claimed = Claimed { savepoint, claim };
        let span = claimed.span();
        let result = span
            .instrument(body(claimed.savepoint.level.transaction()))
            .await;
        claimed.finish(result).await
    }
}

pub struct Sqlx<C: AsMut<PgConnection>> {
    level: Level<C>,
    protocol: Protocol,
}

#[diagnostic::do_not_recommend]
impl<C: AsMut<PgConnection>> Driver<PgConnection> for &mut C {
    type Savepoint = Sqlx<Self>;

    async fn begin(self) -> Result<Sqlx<Self>, Error> {
        let mut level = Level::begin(self).await?;
        let protocol = Protocol::of(level.connection()).await;
        let protocol = protocol.map_err(Error::in_transaction)?;
        Ok(Sqlx { level, protocol })
    }
}

impl<C: AsMut<PgConnection>> Sqlx<C> {
    fn session<'a>(&'a mut self, store: &'a Store) -> Session<'a> {
        Session {
            connection: self.level.connection(),
            protocol: self.protocol,
            schema: store.postgres_schema(),
        }
    }
}

impl<C: AsMut<PgConnection>> Savepoint for Sqlx<C> {
    type Holder = C;

    fn holder(&mut self) -> &mut C {
        &mut self.level
    }

    async fn claim(
        &mut self,
        store: &Store,
        id: &RecordId,
        draft: &Draft<'_>,
        max_wait: Duration,
    ) -> Result<Option<Stored>, Error> {
        postgres::claim(&mut self.session(store), id, draft, max_wait).await
    }

    async fn replace(
        &mut self,
        store: &Store,
        id: &RecordId,
        expect: Expect,
        draft: &Draft<'_>,
    ) -> Result<bool, store::Error> {
        store.purge_if_due();
        transaction::replace(&mut self.session(store), id, expect, draft).await
    }

    async fn release(self) -> Result<(), Error> {
        self.level.release().await
    }

    async fn roll_back(self) {
        self.level.roll_back().await;
    }
}
