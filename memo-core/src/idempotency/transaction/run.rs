//! A call in a transaction, on any driver: claim the key, run the body, record its result.

use std::fmt::Debug;
use std::ops::ControlFlow::{self, Break, Continue};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BoxFuture, Driver, Savepoint};
use crate::idempotency::policy::ClaimPolicy;
use crate::idempotency::replay::{count_refusal, replay};
use crate::idempotency::replayable::Codec;
use crate::idempotency::tickets::Ticket;
use crate::idempotency::{Call, Error};
use crate::store::backend::Stored;
use crate::store::background::block_on;
use crate::store::codec::RoundTrip;
use crate::store::lease::{Attempt, Completion};
use crate::store::telemetry::Span;
use crate::store::{self, ErrorKind, Store};

impl Call {
    /// Runs `body` unless the key has been used, with the record in the caller's transaction: both
    /// commit or neither does, and an error or panic undoes the body's writes. The store must be
    /// open on the same database.
    ///
    /// It takes a reference to a `rusqlite` transaction, or to one of a blocking PostgreSQL driver.
    ///
    #[cfg_attr(feature = "sqlite", doc = "```")]
    #[cfg_attr(not(feature = "sqlite"), doc = "```ignore")]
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
    pub fn run_in<R: Driver<M>, T, E, M>(
        self,
        transaction: R,
        body: impl FnOnce(&mut R) -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error>,
    {
        match TransactionStart::new(self, RoundTrip::BY_DEBUG, transaction)? {
            TransactionStart::Replay(value) => Ok(value),
            TransactionStart::Claimed(claimed) => claimed.run(body),
        }
    }

    /// [`Call::run_in`] for an async body and driver, such as `tokio-postgres`. The body is
    /// `|tx| Box::pin(async move { ... })`, since with an async closure the call would not be `Send`.
    pub async fn run_in_transaction<R: Driver<M>, T, E, M>(
        self,
        transaction: R,
        body: impl FnOnce(&mut R) -> BoxFuture<'_, Result<T, E>>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error>,
    {
        let mut claimed =
            match TransactionStart::new_async(self, RoundTrip::BY_DEBUG, transaction).await? {
                TransactionStart::Replay(value) => return Ok(value),
                TransactionStart::Claimed(claimed) => claimed,
            };
        let result = claimed.span().instrument(body(claimed.holder())).await;
        claimed.finish(result).await
    }
}

pub enum TransactionStart<T, S, C> {
    Replay(T),
    Claimed(Claimed<S, C>),
}

/// A call whose body is to run.
pub struct Claimed<S, C> {
    pub(super) savepoint: S,
    pub(super) claim: Claim<C>,
}

pub(super) struct Claim<C> {
    store: Store,
    /// `None` for a call without a key, which has only the savepoint.
    attempt: Option<Attempt>,
    codec: C,
}

impl<T, S: Savepoint, C: Codec<T>> TransactionStart<T, S, C> {
    pub fn new<M>(
        call: Call,
        codec: C,
        transaction: impl Driver<M, Savepoint = S>,
    ) -> Result<Self, Error> {
        block_on(TransactionStart::new_async(call, codec, transaction))
    }

    pub async fn new_async<M>(
        call: Call,
        codec: C,
        transaction: impl Driver<M, Savepoint = S>,
    ) -> Result<Self, Error> {
        let (store, policy, mut attempt) = (call.store, call.policy, call.attempt?);
        let savepoint = match &mut attempt {
            None => transaction.begin().await?,
            Some(attempt) => {
                let found = claim(&store, &policy, attempt, transaction).await;
                match count_refusal(&attempt.id, found)? {
                    Continue(savepoint) => savepoint,
                    Break(record) => {
                        return replay(attempt, &record, &codec).map(TransactionStart::Replay);
                    }
                }
            }
        };
        let claim = Claim {
            store,
            attempt,
            codec,
        };
        Ok(TransactionStart::Claimed(Claimed { savepoint, claim }))
    }
}

/// The savepoint that holds the claim, or the record that is in the way.
async fn claim<S: Savepoint, M>(
    store: &Store,
    policy: &ClaimPolicy,
    attempt: &mut Attempt,
    transaction: impl Driver<M, Savepoint = S>,
) -> Result<ControlFlow<Stored, S>, Error> {
    let ticket = policy.check_ticket(store, attempt)?;
    let mut savepoint = transaction.begin().await?;
    match insert(&mut savepoint, store, policy, attempt, ticket.as_deref()).await {
        Ok(None) => Ok(Continue(savepoint)),
        Ok(Some(record)) => savepoint.discard().await.map(|()| Break(record)),
        Err(error) => {
            savepoint.roll_back().await;
            Err(error)
        }
    }
}

async fn insert(
    savepoint: &mut impl Savepoint,
    store: &Store,
    &ClaimPolicy { max_wait, .. }: &ClaimPolicy,
    attempt: &Attempt,
    ticket: Option<&Ticket>,
) -> Result<Option<Stored>, Error> {
    let draft = attempt.running();
    let found = savepoint
        .claim(store, &attempt.id, &draft, max_wait)
        .await?;
    if let (None, Some(ticket)) = (&found, ticket) {
        let redemption = ticket.redemption()?;
        ticket.admit(
            savepoint
                .claim(store, &ticket.id, &redemption, max_wait)
                .await?,
        )?;
    }
    Ok(found)
}

impl<S: Savepoint, C> Claimed<S, C> {
    pub fn holder(&mut self) -> &mut S::Holder {
        self.savepoint.holder()
    }

    pub fn span(&self) -> Span {
        let attempt = self.claim.attempt.as_ref();
        attempt.map_or_else(Span::none, |attempt| Span::new(&attempt.id))
    }

    pub fn run<T, E: From<Error>>(
        mut self,
        body: impl FnOnce(&mut S::Holder) -> Result<T, E>,
    ) -> Result<T, E>
    where
        C: Codec<T>,
    {
        let result = self.span().in_scope(|| body(self.holder()));
        block_on(self.finish(result))
    }

    pub async fn finish<T, E: From<Error>>(self, result: Result<T, E>) -> Result<T, E>
    where
        C: Codec<T>,
    {
        let Claimed {
            mut savepoint,
            claim,
        } = self;
        let Claim {
            store,
            attempt,
            codec,
        } = claim;
        if let Some(attempt) = attempt {
            let completion = match &result {
                Ok(value) => Completion::done(codec.encode(value)),
                Err(_) => Completion::Released,
            };
            let completion = attempt.conclude(&store, completion);
            if let Some(draft) = attempt.ended(&completion) {
                let replaced = savepoint.replace(&store, &attempt.id, attempt.held(), &draft);
                require_recorded(replaced.await)?;
            }
        }
        match result.is_ok() {
            true => savepoint.release().await?,
            false => savepoint.roll_back().await,
        }
        result
    }
}

fn require_recorded(replaced: Result<bool, store::Error>) -> Result<(), Error> {
    let message = "the function rolled back or removed its own record";
    match replaced.map_err(Error::in_transaction)? {
        true => Ok(()),
        false => Err(store::Error::new(ErrorKind::Other, message).into()),
    }
}
