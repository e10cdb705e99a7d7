//! Asking the system that holds an effect what became of it.

use std::fmt::{self, Debug};
use std::future::{Ready, ready};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::run::Run;
use super::{Call, Error};
use crate::store::background::block_on;
use crate::store::codec::Likeness;

/// What became of a call whose outcome is unknown; the answer of `recover`.
///
/// ```
/// use std::collections::HashMap;
/// use memo_core::idempotency::Recovery;
/// use memo_core::{idempotent, store::Store};
///
/// type Error = Box<dyn std::error::Error>;
///
/// #[idempotent(name = "charge", store = store, key = order, skip(gateway), retry_if = |_| false,
///              recover = |order| gateway.get(order).copied().map_or(Recovery::Unknown, Recovery::Done))]
/// fn charge(store: &Store, gateway: &mut HashMap<String, u32>, order: &str) -> Result<u32, Error> {
///     gateway.insert(order.into(), 7);
///     Err("the gateway's reply was lost".into())
/// }
///
/// let (store, mut gateway) = (Store::open("memory://")?, HashMap::new());
/// assert!(charge(&store, &mut gateway, "order-1").is_err());
/// assert_eq!(charge(&store, &mut gateway, "order-1")?, 7);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery<T> {
    /// It took effect. This value is recorded, and is what repeats get.
    Done(T),
    /// It had no effect and can no longer have one, so the body runs. A request that may still be on
    /// its way is not that.
    NotDone,
    /// There is no telling, or the system did not answer. The next repeat asks again.
    Unknown,
}

impl<T> Recovery<T> {
    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Recovery<U> {
        match self {
            Recovery::Done(value) => Recovery::Done(convert(value)),
            Recovery::NotDone => Recovery::NotDone,
            Recovery::Unknown => Recovery::Unknown,
        }
    }
}

/// Lets a `recover` that has nothing to wait for stand where a future is expected.
impl<T> IntoFuture for Recovery<T> {
    type Output = Recovery<T>;
    type IntoFuture = Ready<Recovery<T>>;

    fn into_future(self) -> Self::IntoFuture {
        ready(self)
    }
}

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
        let (mut run, mut key) = (Run::new(self.call, Likeness::BY_DEBUG), String::new());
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
