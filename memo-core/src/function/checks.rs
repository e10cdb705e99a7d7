//! Checks on a function's types, worded for its author.
//!
//! One mistake should give one error. So each check's result type is inferred from the impl that
//! passes, and each trait has a second impl that never applies, which stops the compiler from
//! assuming the first. After a failure the type is unknown, and nothing that uses it is reported.
//! The checked type comes first among the arguments, so that it is known when an impl is chosen.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::marker::PhantomData;

use super::returns::Returns;
use crate::cache::outcome::{Fallible, Keeping, Outcome, SharedOutcome};
use crate::key::query::{Part, Shaped};
use crate::key::shape::Shape;

/// Nothing implements this.
pub trait Unimplemented {}
pub enum Unchecked {}

#[diagnostic::on_unimplemented(
    message = "`{T}` cannot be part of a memoized function's key",
    label = "needs `Clone + Eq + Hash + Send + Sync + 'static`",
    note = "derive these traits or add them as bounds, name a reference in `within(...)` to share results among the calls that get it, compute the key with `key = ...`, or leave out an argument that does not affect the result with `skip(...)`"
)]
pub trait KeyArgument<'a, T: ?Sized, Checked> {
    fn check(value: &'a T) -> Checked;
}

#[diagnostic::on_unimplemented(
    message = "`self` is part of a memoized method's key, and `{T}` cannot be",
    label = "needs `Clone + Eq + Hash + Send + Sync + 'static`",
    note = "derive these traits, share results during one outermost call with `within(self)`, give each instance a `memo_core::Cache` with `cache = self.field`, or name what tells instances apart with `key = (self.id, ...)`"
)]
pub trait KeyReceiver<'a, T: ?Sized, Checked> {
    fn check(value: &'a T) -> Checked;
}

#[diagnostic::on_unimplemented(
    message = "a memoized function cannot return `{R}`",
    label = "a kept value needs `Clone + Send + Sync + 'static`",
    note = "derive `Clone` or add the bounds, return it in an `Arc`, or use `thread_local` if it is not `Send`; under `error_ttl` the error needs the same traits"
)]
pub trait SharedReturn<R, Checked> {
    fn check(self) -> Checked;
}

#[diagnostic::on_unimplemented(
    message = "a memoized function cannot return `{R}`",
    label = "a kept value needs `Clone + 'static`",
    note = "derive `Clone` or add the bounds, or return it in an `Rc`; under `error_ttl` the error needs `Clone + Send + Sync + 'static`"
)]
pub trait LocalReturn<R, Checked> {
    fn check(self) -> Checked;
}

#[diagnostic::on_unimplemented(
    message = "this option is about errors, and the function does not return a `Result`",
    label = "remove the option, or return a `Result`"
)]
pub trait ReturnsResult<O, Checked> {
    fn check(outcome: O) -> Checked;
}

#[diagnostic::do_not_recommend]
impl<O> ReturnsResult<O, O> for Fallible {
    #[inline]
    fn check(outcome: O) -> O {
        outcome
    }
}

#[diagnostic::on_unimplemented(
    message = "a kept value outlives the call, so it cannot borrow",
    label = "return an owned value, an `Arc`, or this type with `'static` for its lifetime"
)]
pub trait MayBorrow {}

#[diagnostic::do_not_recommend]
impl MayBorrow for Fallible {}

#[inline]
pub fn only_an_error_borrows<O: MayBorrow>(outcome: O) -> O {
    outcome
}

macro_rules! key_checks {
    ($($Trait:ident)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<'a, T: ?Sized, S> $Trait<'a, T, Part<'a, T, Shaped<S>>> for S
        where
            S: Shape<T, Stored: Send + Sync + 'static>,
        {
            #[inline]
            fn check(value: &'a T) -> Part<'a, T, Shaped<S>> {
                Part::new(value)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<T: ?Sized, S: Unimplemented> $Trait<'_, T, Unchecked> for S {
            fn check(_: &T) -> Unchecked {
                unreachable!("nothing implements `Unimplemented`")
            }
        }
    )*};
}
key_checks!(KeyArgument KeyReceiver);

macro_rules! return_checks {
    ($($Trait:ident: $Outcome:ident),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<R, O: $Outcome<R>> $Trait<R, Keeping<R, O>> for O {
            #[inline]
            fn check(self) -> Keeping<R, O> {
                Keeping::new(self)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<R, O: Unimplemented> $Trait<R, Unchecked> for O {
            fn check(self) -> Unchecked {
                unreachable!("nothing implements `Unimplemented`")
            }
        }
    )*};
}
return_checks!(SharedReturn: SharedOutcome, LocalReturn: Outcome);

#[inline]
pub fn argument<'a, S: KeyArgument<'a, T, Q>, T: ?Sized, Q>(value: &'a T, _: PhantomData<S>) -> Q {
    S::check(value)
}

#[inline]
pub fn receiver<'a, S: KeyReceiver<'a, T, Q>, T: ?Sized, Q>(value: &'a T, _: PhantomData<S>) -> Q {
    S::check(value)
}

#[inline]
pub fn shared_return<O: SharedReturn<R, C>, R, C>(_: &Returns<R>, outcome: O) -> C {
    outcome.check()
}

#[inline]
pub fn local_return<O: LocalReturn<R, C>, R, C>(_: &Returns<R>, outcome: O) -> C {
    outcome.check()
}

#[inline]
pub fn needs_result<F: ReturnsResult<O, C>, O, C>(_: F, outcome: O) -> C {
    F::check(outcome)
}

#[diagnostic::on_unimplemented(
    message = "a batch may run its body more than once, and `{Self}` cannot be cloned for each run",
    label = "needs `Clone`",
    note = "derive `Clone`, or pass it by reference"
)]
pub trait ForEachRun {
    fn copy(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> ForEachRun for T {
    #[inline]
    fn copy(&self) -> T {
        self.clone()
    }
}

#[inline]
pub fn for_each_run<T: ForEachRun>(argument: &T) -> T {
    argument.copy()
}
