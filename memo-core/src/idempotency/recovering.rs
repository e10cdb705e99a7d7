//! A call that asks what became of an unknown outcome before it gives up.

use std::fmt::{self, Debug};
use std::future::ready;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::run::Run;
use super::{Call, Error, Recovery};
use crate::store::background::block_on;
use crate::store::codec::RoundTrip;

/// A [`Call`] that has been given its [`recover`](Call::recover), and is ready to run.
#[must_use = "a call does nothing until it is run"]
pub struct Recovering<R> {
    call: Call,
    recover: R,
}

impl Call {
    /// When a repeat with the same arguments meets an unknown record, asks `recover` what became of
    /// the key. One caller asks at a time. This is the last of a call's settings.
    ///
    /// ```
    /// use memo_core::idempotency::{Call, Recovery};
    /// use memo_core::store::Store;
    ///
    /// let store = Store::open("memory://")?;
    /// let charge = || {
    ///     Call::new(&store, "charge", "order-1")
    ///         .recover(|_order| Recovery::Done(7))
    ///         .run(|_| false, || Err::<u32, Box<dyn std::error::Error>>("timed out".into()))
    /// };
    /// assert!(charge().is_err());
    /// assert_eq!(charge()?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn recover<T>(
        self,
        recover: impl FnOnce(&str) -> Recovery<T>,
    ) -> Recovering<impl AsyncFnOnce(&str) -> Recovery<T>> {
        self.recover_async(async |key: &str| recover(key))
    }

    /// [`Call::recover`] for an async closure.
    pub fn recover_async<T, R: AsyncFnOnce(&str) -> Recovery<T>>(
        self,
        recover: R,
    ) -> Recovering<R> {
        let call = self;
        Recovering { call, recover }
    }
}

impl<R> Recovering<R> {
    /// See [`Call::run`].
    pub fn run<T, E>(
        self,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E>
    where
        R: AsyncFnOnce(&str) -> Recovery<T>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        block_on(self.run_async(retry_if, || ready(body())))
    }

    /// See [`Call::run_async`].
    pub async fn run_async<T, E, F>(
        self,
        retry_if: impl FnOnce(&E) -> bool,
        body: impl FnOnce() -> F,
    ) -> Result<T, E>
    where
        R: AsyncFnOnce(&str) -> Recovery<T>,
        F: Future<Output = Result<T, E>>,
        T: Serialize + DeserializeOwned + Debug,
        E: From<Error> + Debug,
    {
        let (mut run, mut key) = (Run::new(self.call, RoundTrip::BY_DEBUG), String::new());
        let recover = self.recover;
        match run.recover_async(&mut key, |key| recover(key)).await? {
            Some(value) => Ok(value),
            None => run.finish_async(retry_if, body).await,
        }
    }
}

impl<R> Debug for Recovering<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recovering").field(&self.call).finish()
    }
}
