//! Keeps a result that serde would change from being stored.
//!
//! A `#[serde(skip)]` field comes back as its default, and an untagged enum as its first variant
//! that fits. So a result is decoded once before it is stored, and compared with the original.

use std::fmt::{self, Debug, Write};
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::mem::discriminant;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::is_one_of;
use crate::store::{Error, ErrorKind};

/// What a type offers for comparing its values, beside serde.
pub struct RoundTrip<T> {
    equal: Option<fn(&T, &T) -> bool>,
    debug: Option<fn(&T) -> &dyn Debug>,
}

impl<T: Debug> RoundTrip<T> {
    /// For generic code, which can ask for only one trait. More types have this one than have
    /// `PartialEq`, and it sees through a NaN.
    pub(crate) const BY_DEBUG: Self = RoundTrip {
        equal: None,
        debug: Some(|value| value),
    };
}

impl<T: Serialize + DeserializeOwned> RoundTrip<T> {
    /// Encodes `first`, unless a replay would be an error or another value.
    #[inline]
    pub(crate) fn encode(&self, first: &T) -> Result<Vec<u8>, Error> {
        let bytes = super::encode(first)?;
        // The format keeps these exactly.
        if is_one_of!(T: (), bool, u32, u64, usize, i32, i64, f64, String, Vec<u8>) {
            return Ok(bytes);
        }
        match super::decode(&bytes) {
            Ok(replay) if self.is_unchanged(first, &bytes, &replay) => Ok(bytes),
            Ok(_) => Err(refusal::<T>(
                "would be replayed as another value; look for a field that serde skips or \
                 rounds, or an untagged enum",
            )),
            Err(error) => Err(refusal::<T>(format_args!(
                "is written but not read back: {error}"
            ))),
        }
    }

    #[inline]
    fn is_unchanged(&self, first: &T, bytes: &[u8], replay: &T) -> bool {
        match self.equal {
            Some(equal) if equal(first, replay) => return true,
            // A value with a NaN in it equals nothing, so it is compared in the other ways.
            Some(equal) if equal(first, first) => return false,
            _ => {}
        }
        let same_bytes = |again: Vec<u8>| again == bytes || histogram(&again) == histogram(bytes);
        let same_text = self.debug.is_some_and(|debug| {
            TextDigest::of(debug(first))
                .is_some_and(|text| Some(text) == TextDigest::of(debug(replay)))
        });
        same_text
            && discriminant(first) == discriminant(replay)
            && super::encode(replay).is_ok_and(same_bytes)
    }
}

#[cold]
fn refusal<T>(cause: impl fmt::Display) -> Error {
    let message = format_args!("this `{}` {cause}", std::any::type_name::<T>());
    Error::new(ErrorKind::InvalidInput, message)
}

/// How often each byte occurs. It leaves out their order, which differs between equal hash maps.
fn histogram(bytes: &[u8]) -> [usize; 256] {
    let mut counts = [0; 256];
    bytes
        .iter()
        .for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}

/// The sum of the hashes of the pieces that a text is written in, so again without their order.
#[derive(PartialEq)]
struct TextDigest(u64);

impl TextDigest {
    fn of(value: &dyn Debug) -> Option<TextDigest> {
        let mut pieces = TextDigest(0);
        write!(pieces, "{value:?}").ok().map(|()| pieces)
    }
}

impl Write for TextDigest {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let hash = foldhash::quality::FixedState::default().hash_one(piece);
        self.0 = self.0.wrapping_add(hash);
        Ok(())
    }
}

/// Finds a known type's `RoundTrip`, as `comparable(Probe::of(..).equal().debug().serde())`. A
/// method whose bound the type lacks is passed over for the one on the `Deref` target.
pub struct Probe<T, Found = Neither>(Lacking<T, Found>);

/// The methods of a [`Probe`] that add nothing.
pub struct Lacking<T, Found>(RoundTrip<T>, PhantomData<Found>);

/// What a [`Probe`] has found of `PartialEq` and `Debug`.
pub struct Either;
pub struct Neither;

impl<T, Found> Probe<T, Found> {
    #[inline]
    fn new(round_trip: RoundTrip<T>) -> Self {
        Probe(Lacking(round_trip, PhantomData))
    }
}

impl<T> Probe<T> {
    /// Takes the type out of a `Result`, whatever its alias.
    #[inline]
    pub fn of<E>(_: Option<Result<T, E>>) -> Self {
        let (equal, debug) = (None, None);
        Probe::new(RoundTrip { equal, debug })
    }
}

impl<T: PartialEq> Probe<T> {
    /// Adds the type's equality.
    #[inline]
    pub fn equal(&self) -> Probe<T, Either> {
        let equal = Some(T::eq as _);
        Probe::new(RoundTrip { equal, ..self.0.0 })
    }
}

impl<T: Debug, Found> Probe<T, Found> {
    /// Adds the type's `Debug` text.
    #[inline]
    pub fn debug(&self) -> Probe<T, Either> {
        let equal = self.0.0.equal;
        Probe::new(RoundTrip {
            equal,
            ..RoundTrip::BY_DEBUG
        })
    }
}

impl<T: Serialize + DeserializeOwned, Found> Probe<T, Found> {
    /// Keeps what was found.
    #[inline]
    pub fn serde(&self) -> Self {
        self.0.equal()
    }
}

impl<T, Found> Lacking<T, Found> {
    /// A type without serde has an error of its own, and one is enough.
    #[inline]
    pub fn serde(&self) -> Probe<T, Either> {
        Probe::new(RoundTrip { ..self.0 })
    }

    #[inline]
    pub fn equal(&self) -> Probe<T, Found> {
        Probe::new(RoundTrip { ..self.0 })
    }

    #[inline]
    pub fn debug(&self) -> Probe<T, Found> {
        self.equal()
    }
}

impl<T, Found> Deref for Probe<T, Found> {
    type Target = Lacking<T, Found>;

    #[inline]
    fn deref(&self) -> &Lacking<T, Found> {
        &self.0
    }
}

#[diagnostic::on_unimplemented(
    message = "cannot check that `{Self}` comes back from a store unchanged",
    label = "needs `PartialEq` or `Debug`",
    note = "derive one of them, or add it as a bound: serde alone does not show a skipped field or an untagged variant"
)]
pub trait Comparable<Found> {}

#[diagnostic::do_not_recommend]
impl<T> Comparable<Either> for T {}

/// Refuses a type in which the probe found nothing.
#[inline]
pub fn comparable<T: Comparable<Found>, Found>(probe: Probe<T, Found>) -> RoundTrip<T> {
    probe.0.0
}
