//! Tells a `Result` from other return types, through any alias, and names what is kept of it.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::marker::PhantomData;

use crate::cache::outcome::{Fallible, Plain, SharesErrors};

/// Stands for the return type `R`. Inherent items win over those of [`NotAResult`].
pub struct Returns<R>(pub PhantomData<fn(R) -> R>);

impl<T, E> Returns<Result<T, E>> {
    pub const MEMO_IS_RESULT: bool = true;

    #[inline]
    pub fn memo_outcome(&self) -> Fallible {
        Fallible
    }
}

/// The return type of a function that takes a reference. An error with an elided lifetime would
/// borrow from that, and so does not match.
impl<T, E: Clone + Send + Sync + 'static> Returns<fn(&()) -> Result<T, E>> {
    #[inline]
    pub fn memo_share(&self, _: Fallible) -> SharesErrors<false> {
        SharesErrors
    }

    #[inline]
    pub fn memo_keep(&self, _: Fallible) -> SharesErrors<true> {
        SharesErrors
    }
}

pub trait NotAResult {
    const MEMO_IS_RESULT: bool = false;

    #[inline]
    fn memo_outcome(&self) -> Plain {
        Plain
    }

    #[inline]
    fn memo_share<O>(&self, outcome: O) -> O {
        outcome
    }

    #[inline]
    fn memo_keep<O>(&self, outcome: O) -> O {
        outcome
    }
}

impl<R> NotAResult for Returns<R> {}

/// The type that a handle takes and gives for a function that returns `Self`.
#[diagnostic::on_unimplemented(
    message = "`handle` takes `{Self}` for a `Result`, by its name",
    label = "give the type an alias whose name does not end in `Result`"
)]
pub trait HandleValue<const IS_RESULT: bool> {
    type Value;
}

impl<R> HandleValue<false> for R {
    type Value = R;
}

impl<T, E> HandleValue<true> for Result<T, E> {
    type Value = T;
}
