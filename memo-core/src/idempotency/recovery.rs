//! Asking the system that holds an effect what became of it.

use std::future::{Ready, ready};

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
