//! Finds out whether a type took in all of a stored value.
//!
//! Serde passes over a field that it does not know, so a field that a release has renamed would
//! come back as `None` or its default. What the type then writes shows that something is gone.

use std::hash::BuildHasher;

use serde::Deserialize;

use super::de::{Decoder, Observations};
use super::fault::Fault;
use super::format::tag;

/// An entry of a map or struct, other than `None`.
struct Field<'a> {
    depth: usize,
    name: &'a [u8],
    /// A digest of its value without the names in it, and in any order.
    content: u64,
}

/// Refuses `stored` if a field of it is not in `again`, by its name or by an alias.
pub(super) fn check(stored: &[u8], again: &[u8], observed: &Observations<'_>) -> Result<(), Fault> {
    if stored == again {
        return Ok(());
    }
    let by_name = |field: &Field<'_>| (field.depth, hash(field.name));
    let (lost, gained) = without_pairs(fields(stored)?, fields(again)?, by_name);
    let ignored = lost
        .iter()
        .find(|field| observed.ignored.contains(&field.name));
    let ignored = ignored.map(|field| field.name);
    let (lost, _) = without_pairs(lost, gained, |field| (field.depth, field.content));
    match ignored.or(lost.first().map(|field| field.name)) {
        None => Ok(()),
        Some(name) => Err(Fault::new(format_args!(
            "it has a field {:?} that the type now lacks; keep the field, or if it was renamed, \
             give it a serde alias",
            <&str>::deserialize(&mut Decoder::new(name)).unwrap_or_default()
        ))),
    }
}

/// What is left of each list when the fields that have a partner in the other are taken out.
fn without_pairs<'a>(
    mut ours: Vec<Field<'a>>,
    mut theirs: Vec<Field<'a>>,
    key: impl Fn(&Field<'a>) -> (usize, u64),
) -> (Vec<Field<'a>>, Vec<Field<'a>>) {
    ours.sort_by_cached_key(&key);
    theirs.sort_by_cached_key(&key);
    let (mut theirs, mut only_theirs) = (theirs.into_iter().peekable(), Vec::new());
    ours.retain(|field| {
        let smaller = std::iter::from_fn(|| theirs.next_if(|other| key(other) < key(field)));
        only_theirs.extend(smaller);
        theirs.next_if(|other| key(other) == key(field)).is_none()
    });
    only_theirs.extend(theirs);
    (ours, only_theirs)
}

fn hash(part: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(part)
}

fn fields(bytes: &[u8]) -> Result<Vec<Field<'_>>, Fault> {
    let mut fields = Vec::new();
    walk(&mut Decoder::new(bytes), 0, &mut fields).map(|_| fields)
}

/// Collects the fields of the next value, and gives the digest of its content.
fn walk<'a>(
    decoder: &mut Decoder<'a>,
    depth: usize,
    into: &mut Vec<Field<'a>>,
) -> Result<u64, Fault> {
    let mut sum = 0_u64;
    if decoder.skip(tag::SOME) {
        Ok(hash((tag::SOME, walk(decoder, depth, into)?)))
    } else if decoder.skip(tag::SEQUENCE) {
        while !decoder.skip(tag::END) {
            sum = sum.wrapping_add(walk(decoder, depth, into)?);
        }
        Ok(hash((tag::SEQUENCE, sum)))
    } else if decoder.skip(tag::MAP) {
        while !decoder.skip(tag::END) {
            let name = decoder.next_encoded()?;
            if !decoder.skip(tag::NONE) {
                let content = walk(decoder, depth + 1, into)?;
                into.push(Field {
                    depth,
                    name,
                    content,
                });
                sum = sum.wrapping_add(content);
            }
        }
        Ok(hash((tag::MAP, sum)))
    } else {
        decoder.next_encoded().map(hash)
    }
}
