//! The stored form of values, and fingerprints of arguments.
//!
//! A record must replay exactly what was returned, and the common formats each lose something:
//! NaN, `Some(None)`, `u128`, or the names of fields. This one describes itself and keeps all of
//! serde's data model. A value is one byte below [`format::tag::UINT`], which is that number, or a tag and
//! what the tag says.

mod blob;
mod canonical;
mod de;
mod fault;
pub(crate) mod fingerprint;
mod format;
mod loss;
#[cfg(test)]
mod properties;
mod round_trip;
mod ser;
#[cfg(test)]
mod tests;
mod window;

use serde::de::Deserialize;
use serde::ser::Serialize;

pub(crate) use self::blob::Blob;
use self::canonical::Canonical;
use self::fault::Fault;
pub use self::round_trip::{Probe, RoundTrip, comparable};
use self::ser::{Encoder, check_size};
use super::{Error, ErrorKind};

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
    let (value, observed) = read(bytes).map_err(undecodable)?;
    if observed.call_for_check() {
        loss::check(bytes, &encode(&value)?, &observed).map_err(undecodable)?;
    }
    Ok(value)
}

#[inline]
fn read<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<(T, de::Observations<'de>), Fault> {
    let mut decoder = de::Decoder::new(bytes);
    let value = T::deserialize(&mut decoder)?;
    decoder.finish().map(|()| (value, decoder.observed))
}

#[cold]
fn undecodable(fault: Fault) -> Error {
    fault.into_error(ErrorKind::Unreadable, "cannot decode the result")
}
