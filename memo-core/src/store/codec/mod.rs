//! The stored form of values, and fingerprints of arguments.
//!
//! A record must replay exactly what was returned, and the common formats each lose something:
//! NaN, `Some(None)`, `u128`, or the names of fields. This one describes itself and keeps all of
//! serde's data model. A value is one byte below [`tag::UINT`], which is that number, or a tag and
//! what the tag says.

mod blob;
mod canonical;
mod de;
pub(crate) mod fingerprint;
mod likeness;
mod loss;
#[cfg(test)]
mod properties;
mod ser;
#[cfg(test)]
mod tests;
mod window;

use std::fmt::{self, Display};

use serde::de::Deserialize;
use serde::ser::Serialize;

pub(crate) use self::blob::Blob;
use self::canonical::Canonical;
pub use self::likeness::{Likeness, Probe, comparable};
use self::ser::{Encoder, check_size};
use super::{Error, ErrorKind};

const MAX_VALUE_BYTES: usize = 16 << 20;
/// Keeps a deep or damaged value from overflowing the stack.
const MAX_DEPTH: usize = 128;

/// Part of the stored format: a tag never changes its meaning. Numbers and lengths are LEB128.
mod tag {
    pub const UINT: u8 = 0xF0;
    /// Followed by `-1 - n`.
    pub const NEGATIVE: u8 = 0xF1;
    /// Followed by the bits, little-endian, as is `F64`.
    pub const F32: u8 = 0xF2;
    pub const F64: u8 = 0xF3;
    pub const FALSE: u8 = 0xF4;
    pub const TRUE: u8 = 0xF5;
    pub const UNIT: u8 = 0xF6;
    pub const NONE: u8 = 0xF7;
    pub const SOME: u8 = 0xF8;
    /// Followed by a length and the bytes, as is `BYTES`. Also a `char` or a unit variant's name.
    pub const TEXT: u8 = 0xF9;
    pub const BYTES: u8 = 0xFA;
    /// Followed by values up to `END`.
    pub const SEQUENCE: u8 = 0xFB;
    /// Followed by keys and values up to `END`. Also a struct, or a variant's name and contents.
    pub const MAP: u8 = 0xFC;
    pub const END: u8 = 0xFD;
}

/// Whether a type is one of these, or a reference to one.
macro_rules! is_one_of {
    ($T:ty: $($type:ty),*) => {{
        let id = typeid::of::<$T>();
        $(id == typeid::of::<$type>() || id == typeid::of::<&$type>())||*
    }};
}
use is_one_of;

/// Never empty, so an empty value can mean that there is none.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>, Error> {
    let mut encoder = Encoder::new(Vec::with_capacity(128));
    encoder
        .value(value)
        .and_then(|()| check_size(encoder.output.len()))
        .map_err(|fault| fault.into_error(ErrorKind::InvalidInput, "cannot encode the result"))?;
    Ok(encoder.output)
}

/// Appends a form that is the same for equal keys in every process, whatever order their maps
/// and sets are in.
pub(crate) fn append_canonical(bytes: Vec<u8>, key: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut encoder = Encoder::new(Canonical::default());
    encoder.output.bytes = bytes;
    encoder
        .value(key)
        .and_then(|()| check_size(encoder.output.bytes.len()))
        .map_err(|fault| fault.into_error(ErrorKind::InvalidInput, "cannot encode the key"))?;
    Ok(encoder.output.bytes)
}

/// For the types of this crate, whose fields never change.
#[inline]
pub(crate) fn decode_own<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    read(bytes).map(|(value, _)| value).map_err(undecodable)
}

/// For a user's type, which may have changed since the value was stored.
#[inline]
pub(crate) fn decode<'de, T: Serialize + Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let (value, signs) = read(bytes).map_err(undecodable)?;
    if signs.call_for_check() {
        loss::check(bytes, &encode(&value)?, &signs).map_err(undecodable)?;
    }
    Ok(value)
}

#[inline]
fn read<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<(T, loss::Signs<'de>), Fault> {
    let mut decoder = de::Decoder::new(bytes);
    let value = T::deserialize(&mut decoder)?;
    decoder.finish().map(|()| (value, decoder.signs))
}

#[cold]
fn undecodable(fault: Fault) -> Error {
    fault.into_error(ErrorKind::Unreadable, "cannot decode the result")
}

#[derive(Debug)]
pub struct Fault(Box<str>);

impl Fault {
    #[cold]
    fn new(message: impl Display) -> Fault {
        Fault(message.to_string().into())
    }

    #[cold]
    fn into_error(self, kind: ErrorKind, context: &str) -> Error {
        Error::new(kind, self).context(context)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    fn custom<T: Display>(message: T) -> Fault {
        Fault::new(message)
    }
}

impl serde::de::Error for Fault {
    fn custom<T: Display>(message: T) -> Fault {
        Fault::new(message)
    }
}

#[inline]
fn descend(depth: &mut usize) -> Result<(), Fault> {
    *depth += 1;
    match *depth {
        ..=MAX_DEPTH => Ok(()),
        _ => Err(Fault::new("it is nested more than 128 levels deep")),
    }
}
