//! A call in two steps: claim the key, then run the body. The attribute's closures for the first are
//! gone before the body takes the arguments.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::fmt::Debug;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::policy::ClaimPolicy;
use super::replay::{completion, count_refusal, replay};
use super::replayable::Codec;
use super::{Call, Error, Recovery};
use crate::store::backend::{RecordId, Stored};
use crate::store::background::block_on;
use crate::store::codec::RoundTrip;
use crate::store::lease::Lease;
use crate::store::telemetry::Span;

impl Call {
    /// Runs `body` unless the key has been used, and otherwise gives the first result.
    ///
    /// `retry_if` picks the errors which prove that nothing happened; they free the key. Any other
    /// error, or a panic, leaves the outcome unknown, with the error's `Debug` text as the cause.
    ///
    /// A result's `Debug` text shows whether serde gives it back unchanged. If not, it is left out,
    /// and repeats get [`Error::ResultUnavailable`].
    #[inline]
    pub fn run<T, E>(
        self,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        let mut run = Run::new(self, RoundTrip::BY_DEBUG);
        match run.claim()? {
            Some(value) => Ok(value),
            None => run.finish(retry_if, body),
        }
    }

    /// [`Call::run`] for an async body, on any runtime. Dropping the future while the body runs
    /// leaves the outcome unknown; before that it frees the key, and after it the result is kept.
    pub async fn run_async<T, E, F>(
        self,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        let mut run = Run::new(self, RoundTrip::BY_DEBUG);
        match run.claim_async().await? {
            Some(value) => Ok(value),
            None => run.finish_async(retry_if, body).await,
        }
    }
}

pub struct Run<T, C> {
    /// `None` for a call without a key.
    lease: Result<Option<Lease>, Error>,
    policy: ClaimPolicy,
    codec: C,
    result: PhantomData<fn() -> T>,
}

impl<T, C: Codec<T>> Run<T, C> {
    #[inline(always)]
    pub fn new(call: Call, codec: C) -> Self {
        let lease = |attempt| Lease::new(call.store, attempt);
        Run {
            lease: call.attempt.map(|attempt| attempt.map(lease)),
            policy: call.policy,
            codec,
            result: PhantomData,
        }
    }

    #[inline]
    pub fn claim(&mut self) -> Result<Option<T>, Error> {
        block_on(self.claim_async())
    }

    /// Gives the first result, or `None` if the body is to run.
    #[inline]
    pub async fn claim_async(&mut self) -> Result<Option<T>, Error> {
        let Some(lease) = self.lease.as_mut().map_err(|error| error.clone())? else {
            return Ok(None);
        };
        let found = self.policy.claim(lease).await;
        answer(lease, found, &self.codec)
    }

    pub fn recover<'k>(
        &mut self,
        key: &'k mut String,
        recover: impl FnOnce(&'k str) -> Recovery<T>,
    ) -> Result<Option<T>, Error> {
        block_on(self.recover_async(key, recover))
    }

    /// [`Run::claim_async`] with `recover`. The key is lent from the caller's buffer, so that a plain
    /// closure can return a future that borrows it.
    pub async fn recover_async<'k, F: IntoFuture<Output = Recovery<T>>>(
        &mut self,
        key: &'k mut String,
        recover: impl FnOnce(&'k str) -> F,
    ) -> Result<Option<T>, Error> {
        let Some(lease) = self.lease.as_mut().map_err(|error| error.clone())? else {
            return Ok(None);
        };
        let codec = &self.codec;
        let ask = |id: RecordId| async move {
            key.push_str(id.key());
            recover(key).await.map(|value| codec.encode(&value))
        };
        let found = self.policy.claim_or_recover(lease, ask).await;
        answer(lease, found, codec)
    }

    #[inline]
    pub fn finish<E: Debug>(
        &mut self,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let Ok(Some(lease)) = &mut self.lease else {
            return body();
        };
        let result = Span::new(&lease.attempt.id).in_scope(body);
        block_on(lease.end(completion(&result, &self.codec, retry_if)));
        result
    }

    pub async fn finish_async<E: Debug, F: Future<Output = Result<T, E>>>(
        &mut self,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> F,
    ) -> Result<T, E> {
        let Ok(Some(lease)) = &mut self.lease else {
            return body().await;
        };
        let result = Span::new(&lease.attempt.id).instrument(body()).await;
        lease.end(completion(&result, &self.codec, retry_if)).await;
        result
    }
}

#[inline(always)]
fn answer<T>(
    lease: &Lease,
    found: Result<Option<Stored>, Error>,
    codec: &impl Codec<T>,
) -> Result<Option<T>, Error> {
    match count_refusal(&lease.attempt.id, found)? {
        Some(record) => replay(&lease.attempt, &record, codec).map(Some),
        None => Ok(None),
    }
}
