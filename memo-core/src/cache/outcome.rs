//! What part of a function's result is kept, and how a result is made from what was kept.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::sync::Arc;

/// How a call got its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It was in memory.
    Hit,
    /// This call ran the body.
    Computed,
    /// This call waited for another that was running the body.
    Joined,
    /// It came from the store behind `persist`.
    Stored,
    /// The body failed, and the last good value took the error's place.
    Stale,
}

/// An error that is kept under `error_ttl`, or passed to waiters. One word wide, so that slots for values grow little.
#[derive(Clone)]
pub struct SharedError(Arc<ErasedError>);

struct ErasedError(Box<dyn Any + Send + Sync>);

/// Takes an error's place for a key that a batch has left out.
pub(super) struct Absence;

impl SharedError {
    pub(super) fn new(error: impl Any + Send + Sync) -> Self {
        Self(Arc::new(ErasedError(Box::new(error))))
    }

    pub(super) fn is(&self, error_type: Option<TypeId>) -> bool {
        Some(Any::type_id(&*self.0.0)) == error_type
    }
}

pub enum Answer<V> {
    Value(V),
    Error(SharedError),
}

/// Relates a function's result `R` to the values in its cache.
pub trait Outcome<R> {
    type Value: Clone + 'static;

    /// `None` for an error.
    fn value<'a>(&self, result: &'a R) -> Option<&'a Self::Value>;
    fn wrap(&self, value: Self::Value) -> R;

    /// Whether it keeps errors for the cache's `error_ttl`.
    fn keeps_errors(&self) -> bool {
        false
    }
    /// The type of the errors that this caller shares and accepts, if any.
    fn error_type(&self) -> Option<TypeId> {
        None
    }
    fn share_error(&self, _result: &R) -> Option<SharedError> {
        None
    }
    fn wrap_error(&self, _error: &SharedError) -> Option<R> {
        None
    }
}

/// An [`Outcome`] whose values may cross threads.
pub trait SharedOutcome<R>: Outcome<R, Value: Send + Sync> {}
impl<R, O: Outcome<R, Value: Send + Sync>> SharedOutcome<R> for O {}

/// The result for what the engine has found: a value that it has copied, or else this error.
pub(super) fn deliver<R, O: Outcome<R>>(
    outcome: &O,
    value: Option<O::Value>,
    error: Option<SharedError>,
) -> R {
    let result = match (value, &error) {
        (Some(value), _) => return outcome.wrap(value),
        (None, Some(error)) => outcome.wrap_error(error),
        (None, None) => None,
    };
    match result {
        Some(result) => result,
        None => unreachable!("the error's type was checked"),
    }
}

/// Keeps the whole result.
pub struct Plain;

impl<V: Clone + 'static> Outcome<V> for Plain {
    type Value = V;

    #[inline]
    fn value<'a>(&self, result: &'a V) -> Option<&'a V> {
        Some(result)
    }
    #[inline]
    fn wrap(&self, value: V) -> V {
        value
    }
}

/// Keeps the `Ok` of a `Result`.
pub struct Fallible;

impl<V: Clone + 'static, E> Outcome<Result<V, E>> for Fallible {
    type Value = V;

    #[inline]
    fn value<'a>(&self, result: &'a Result<V, E>) -> Option<&'a V> {
        result.as_ref().ok()
    }
    #[inline]
    fn wrap(&self, value: V) -> Result<V, E> {
        Ok(value)
    }
}

/// Keeps the `Ok` of a `Result`, and gives waiters its `Err`. If `KEEPS`, it keeps that for the
/// cache's `error_ttl`.
pub struct SharesErrors<const KEEPS: bool>;

impl<const KEEPS: bool, V: Clone + 'static, E: Clone + Send + Sync + 'static> Outcome<Result<V, E>>
    for SharesErrors<KEEPS>
{
    type Value = V;

    #[inline]
    fn value<'a>(&self, result: &'a Result<V, E>) -> Option<&'a V> {
        result.as_ref().ok()
    }
    #[inline]
    fn wrap(&self, value: V) -> Result<V, E> {
        Ok(value)
    }
    fn keeps_errors(&self) -> bool {
        KEEPS
    }
    fn error_type(&self) -> Option<TypeId> {
        Some(TypeId::of::<E>())
    }
    fn share_error(&self, result: &Result<V, E>) -> Option<SharedError> {
        Some(SharedError::new(result.as_ref().err()?.clone()))
    }
    fn wrap_error(&self, error: &SharedError) -> Option<Result<V, E>> {
        error.0.0.downcast_ref().cloned().map(Err)
    }
}

/// A memoized function's outcome: `O`, tied to the return type.
pub struct Keeping<R, O> {
    outcome: O,
    result: PhantomData<fn(R) -> R>,
}

impl<R, O> Keeping<R, O> {
    #[inline]
    pub(crate) fn new(outcome: O) -> Self {
        Self {
            outcome,
            result: PhantomData,
        }
    }
}

impl<R, O: Outcome<R>> Outcome<R> for Keeping<R, O> {
    type Value = O::Value;

    #[inline]
    fn value<'a>(&self, result: &'a R) -> Option<&'a O::Value> {
        self.outcome.value(result)
    }
    #[inline]
    fn wrap(&self, value: O::Value) -> R {
        self.outcome.wrap(value)
    }
    fn keeps_errors(&self) -> bool {
        self.outcome.keeps_errors()
    }
    fn error_type(&self) -> Option<TypeId> {
        self.outcome.error_type()
    }
    fn share_error(&self, result: &R) -> Option<SharedError> {
        self.outcome.share_error(result)
    }
    fn wrap_error(&self, error: &SharedError) -> Option<R> {
        self.outcome.wrap_error(error)
    }
}
