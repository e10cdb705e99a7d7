//! Finds out whether a type took in all of a stored value.
//!
//! Serde passes over a field that it does not know, so a field that a release has renamed would
//! come back as `None` or its default. What the type then writes shows that something is gone.

use super::Fault;
use super::de::Decoder;
use super::tag;

/// The parts of an encoded value, in no order, since equal hash maps have none in common.
#[derive(Default)]
struct Parts<'a> {
    /// The keys whose values are not `None`.
    keys: Vec<&'a [u8]>,
    scalars: Vec<&'a [u8]>,
}

/// Refuses `stored` if `again` lacks both a key and a scalar of it. An alias changes only a key,
/// and a wider type only a scalar.
pub(super) fn check(stored: &[u8], again: &[u8]) -> Result<(), Fault> {
    if stored == again {
        return Ok(());
    }
    let (stored, again) = (Parts::of(stored)?, Parts::of(again)?);
    let lost_key = first_missing(&stored.keys, &again.keys);
    match lost_key.filter(|_| first_missing(&stored.scalars, &again.scalars).is_some()) {
        None => Ok(()),
        Some(key) => Err(Fault::new(format_args!(
            "it has a field {:?} that the type now lacks; if that was renamed, give it a serde alias",
            super::decode_own::<&str>(key).unwrap_or_default()
        ))),
    }
}

/// Both are sorted, and a part that is there twice must be found twice.
fn first_missing<'a>(wanted: &[&'a [u8]], present: &[&[u8]]) -> Option<&'a [u8]> {
    let mut present = present.iter();
    let is_missing = |part: &&[u8]| present.find(|other| *other >= part) != Some(part);
    wanted.iter().copied().find(is_missing)
}

impl<'a> Parts<'a> {
    fn of(bytes: &'a [u8]) -> Result<Parts<'a>, Fault> {
        let mut parts = Parts::default();
        parts.add(&mut Decoder::new(bytes))?;
        parts.keys.sort_unstable();
        parts.scalars.sort_unstable();
        Ok(parts)
    }

    fn add(&mut self, decoder: &mut Decoder<'a>) -> Result<(), Fault> {
        if decoder.skip(tag::SOME) {
            self.add(decoder)?;
        } else if decoder.skip(tag::SEQUENCE) {
            while !decoder.skip(tag::END) {
                self.add(decoder)?;
            }
        } else if decoder.skip(tag::MAP) {
            while !decoder.skip(tag::END) {
                let key = decoder.next_encoded()?;
                if !decoder.skip(tag::NONE) {
                    self.keys.push(key);
                    self.add(decoder)?;
                }
            }
        } else {
            self.scalars.push(decoder.next_encoded()?);
        }
        Ok(())
    }
}
