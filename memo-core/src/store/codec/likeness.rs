//! Keeps a result that serde would change from being stored.
//!
//! A `#[serde(skip)]` field comes back as its default, and an untagged enum as its first variant
//! that fits. So a result is decoded once before it is stored, and compared with the original.

use std::fmt::{self, Debug, Write};
use std::mem::discriminant;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Error, ErrorKind};

/// What a type offers for comparing its values, beside serde.
pub struct Likeness<T> {
    equal: Option<fn(&T, &T) -> bool>,
    debug: Option<fn(&T) -> &dyn Debug>,
}

impl<T> Likeness<T> {
    /// All that generic code can know.
    pub(crate) const SERDE_ONLY: Self = Likeness {
        equal: None,
        debug: None,
    };
}

impl<T: Serialize + DeserializeOwned> Likeness<T> {
    /// Encodes `first`, unless a replay would be another value.
    #[inline]
    pub(crate) fn encode(&self, first: &T) -> Result<Vec<u8>, Error> {
        let bytes = super::encode(first)?;
        match super::decode(&bytes) {
            Ok(replay) if !self.are_alike(first, &bytes, &replay) => Err(would_change::<T>()),
            // What does not decode gives repeats an error, until a release mends the type.
            _ => Ok(bytes),
        }
    }

    #[inline]
    fn are_alike(&self, first: &T, bytes: &[u8], replay: &T) -> bool {
        match self.equal {
            Some(equal) if equal(first, replay) => return true,
            // A value with a NaN in it equals nothing, so it is compared in the other ways.
            Some(equal) if equal(first, first) => return false,
            _ => {}
        }
        let same_text = |debug: fn(&T) -> &dyn Debug| {
            Tally::of_text(debug(first)) == Tally::of_text(debug(replay))
        };
        let same_bytes = |again: Vec<u8>| again == bytes || Tally::of(&again) == Tally::of(bytes);
        discriminant(first) == discriminant(replay)
            && super::encode(replay).is_ok_and(same_bytes)
            && self.debug.is_none_or(same_text)
    }
}

#[cold]
fn would_change<T>() -> Error {
    let message = format!(
        "this `{}` would be replayed as another value; look for a field that serde skips or \
         rounds, or an untagged enum",
        std::any::type_name::<T>()
    );
    Error::new(ErrorKind::InvalidInput, message)
}

/// How often each byte occurs. It leaves out their order, which differs between equal hash maps.
#[derive(PartialEq)]
struct Tally([usize; 256]);

impl Tally {
    fn of(bytes: &[u8]) -> Tally {
        let mut tally = Tally([0; 256]);
        tally.add(bytes);
        tally
    }

    fn of_text(value: &dyn Debug) -> Option<Tally> {
        let mut tally = Tally::of(&[]);
        write!(tally, "{value:?}").ok().map(|()| tally)
    }

    fn add(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&at| self.0[usize::from(at)] += 1);
    }
}

impl Write for Tally {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.add(text.as_bytes());
        Ok(())
    }
}

/// Finds a `Likeness` where the type is known, as `Probe::of(..).equal().debug()`. A method whose
/// bound the type lacks is passed over for the one on the `Deref` target.
pub struct Probe<T>(Lacking<T>);

/// The methods of a [`Probe`] that add nothing.
pub struct Lacking<T>(Likeness<T>);

impl<T> Probe<T> {
    /// Takes the type out of a `Result`, whatever its alias.
    #[inline]
    pub fn of<E>(_: Option<Result<T, E>>) -> Self {
        Probe(Lacking(Likeness::SERDE_ONLY))
    }
}

impl<T: PartialEq> Probe<T> {
    /// Adds the type's equality.
    #[inline]
    pub fn equal(&self) -> Self {
        let equal = Some(T::eq as _);
        Probe(Lacking(Likeness { equal, ..self.0.0 }))
    }
}

impl<T: Debug> Probe<T> {
    /// Adds the type's `Debug` text.
    #[inline]
    pub fn debug(&self) -> Likeness<T> {
        Likeness {
            debug: Some(|value| value),
            ..self.0.0
        }
    }
}

impl<T> Lacking<T> {
    #[inline]
    pub fn equal(&self) -> Probe<T> {
        Probe(Lacking(Likeness { ..self.0 }))
    }

    #[inline]
    pub fn debug(&self) -> Likeness<T> {
        Likeness { ..self.0 }
    }
}

impl<T> Deref for Probe<T> {
    type Target = Lacking<T>;

    #[inline]
    fn deref(&self) -> &Lacking<T> {
        &self.0
    }
}
