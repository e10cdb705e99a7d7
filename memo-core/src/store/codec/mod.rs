//! The stored form of values, and fingerprints of arguments.
//!
//! A record must replay exactly what was returned, and the common formats each lose something:
//! NaN, `Some(None)`, `u128`, or the names of fields. This one describes itself and keeps all of
//! serde's data model. A value is one byte below [`tag::UINT`], which is that number, or a tag and
//! what the tag says.

mod blob;
mod de;
mod likeness;
#[cfg(test)]
mod properties;
mod ser;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::fmt::{self, Display};

use serde::de::Deserialize;
use serde::ser::{Serialize, SerializeTuple, Serializer};

pub(crate) use self::blob::Blob;
pub use self::likeness::{Likeness, Probe};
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

/// Never empty, so an empty value can mean that there is none.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>, Error> {
    let mut encoder = ser::Encoder::<false>::new(Vec::with_capacity(128));
    value
        .serialize(&mut encoder)
        .and_then(|()| encoder.check_size(0))
        .map_err(|fault| fault.into_error(ErrorKind::InvalidInput, "cannot encode the result"))?;
    Ok(encoder.bytes)
}

/// Appends a form that is the same for equal keys in every process, whatever order their maps
/// and sets are in.
pub(crate) fn append_canonical(bytes: Vec<u8>, key: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut encoder = ser::Encoder::<true>::new(bytes);
    encoder.cleans_paths = true;
    let within_limit = |encoder: &ser::Encoder<true>| match encoder.bytes.len() {
        ..=MAX_VALUE_BYTES => Ok(()),
        _ => Err(Fault::new("it is larger than 16 MiB")),
    };
    encoder
        .value(key)
        .and_then(|()| within_limit(&encoder))
        .map_err(|fault| fault.into_error(ErrorKind::InvalidInput, "cannot encode the key"))?;
    Ok(encoder.bytes)
}

#[inline]
pub(crate) fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let mut decoder = de::Decoder::new(bytes);
    T::deserialize(&mut decoder)
        .and_then(|value| decoder.finish().map(|()| value))
        .map_err(|fault| fault.into_error(ErrorKind::Unreadable, "cannot decode the result"))
}

/// The same in every process for equal arguments, whatever order their maps and sets are in.
///
/// The hash need not resist attack: a collision only gets a caller the first result of their own
/// key in place of an error.
#[inline]
pub(crate) fn fingerprint(arguments: &(impl Serialize + ?Sized)) -> Result<[u8; 16], Error> {
    digest(|encoder| arguments.serialize(encoder))
}

/// The fingerprint that a tuple of the arguments has.
#[inline]
pub(crate) fn fingerprint_each(arguments: &[&dyn Argument]) -> Result<[u8; 16], Error> {
    digest(|encoder| {
        let mut tuple = encoder.serialize_tuple(arguments.len())?;
        arguments
            .iter()
            .try_for_each(|argument| argument.append_to(&mut tuple))?;
        tuple.end()
    })
}

/// `Serialize` as an object, so that an argument without it gets one error, in our words.
#[diagnostic::on_unimplemented(
    message = "`#[idempotent]` cannot fingerprint `{Self}`, which is not `Serialize`",
    label = "a repeat is compared with the first call by this argument",
    note = "derive `Serialize` for it, or leave it out with `skip(...)`"
)]
pub trait Argument {
    fn append_to(&self, tuple: &mut ser::Items<'_, true>) -> Result<(), Fault>;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Argument for T {
    #[inline]
    fn append_to(&self, tuple: &mut ser::Items<'_, true>) -> Result<(), Fault> {
        tuple.serialize_element(self)
    }
}

#[inline]
fn digest(
    write: impl FnOnce(&mut ser::Encoder<true>) -> Result<(), Fault>,
) -> Result<[u8; 16], Error> {
    thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    const MAX_BUFFER_KEPT: usize = 4096;

    let mut encoder = ser::Encoder::<true>::new(BUFFER.try_with(Cell::take).unwrap_or_default());
    write(&mut encoder).map_err(|fault| {
        fault.into_error(ErrorKind::InvalidInput, "cannot fingerprint the arguments")
    })?;
    let mut bytes = encoder.bytes;
    let hash = twox_hash::XxHash3_128::oneshot(&bytes);
    if bytes.capacity() <= MAX_BUFFER_KEPT {
        bytes.clear();
        let _ = BUFFER.try_with(|buffer| buffer.set(bytes));
    }
    Ok(hash.to_be_bytes())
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
