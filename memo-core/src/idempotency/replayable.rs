//! A result's serde impls, checked in one place and in words for the function's author.
//!
//! The calls in an expansion ask for a [`Codec`], whose type is inferred from the check. If that
//! fails the type is unknown, and nothing that uses it is reported.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::Error;
use crate::store::codec::{self, RoundTrip};

/// Turns a result into bytes and back.
pub trait Codec<T> {
    fn encode(&self, value: &T) -> Result<Vec<u8>, Error>;
    fn decode(&self, bytes: &[u8]) -> Result<T, Error>;
}

impl<T: Serialize + DeserializeOwned> Codec<T> for RoundTrip<T> {
    #[inline]
    fn encode(&self, value: &T) -> Result<Vec<u8>, Error> {
        RoundTrip::encode(self, value)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T, Error> {
        codec::decode(bytes)
    }
}

#[diagnostic::on_unimplemented(
    message = "`#[idempotent]` cannot store `{Self}` to give it to a repeat",
    label = "the `Ok` type needs `Serialize` and `Deserialize`, and cannot borrow",
    note = "derive both with serde, or return the plain data and wrap it in the caller, as with `.map(Json)`"
)]
pub trait Replayable<Checked>: Sized {
    fn check(round_trip: RoundTrip<Self>) -> Checked;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Replayable<RoundTrip<T>> for T {
    #[inline]
    fn check(round_trip: RoundTrip<T>) -> RoundTrip<T> {
        round_trip
    }
}

/// Nothing implements this. The impl below only stops the compiler from assuming the one above.
pub trait Never {}

#[diagnostic::do_not_recommend]
impl<T: Never> Replayable<()> for T {
    fn check(_: RoundTrip<T>) {}
}

#[inline]
pub fn replayable<T: Replayable<C>, C>(round_trip: RoundTrip<T>) -> C {
    T::check(round_trip)
}
