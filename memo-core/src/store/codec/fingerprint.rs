//! Digests of a call's arguments, by which a repeat is compared with the first call.
//!
//! The hash need not resist attack: a collision only gets a caller the first result of their own
//! key in place of an error.

use std::cell::Cell;

use serde::Serialize;

use super::canonical::{Canonical, Form};
use super::format::tag;
use super::ser::{Encoder, Output, Written};
use crate::store::{Error, ErrorKind};

pub(crate) type Digest = [u8; 16];

/// The digest that a new record gets, and the one that a record of format 1 has for the same call.
pub(crate) struct Digests {
    pub current: Digest,
    pub of_format_1: Digest,
}

impl Digests {
    /// The bits are inverted so that a new record never passes for one of format 1.
    #[inline]
    fn new(lenient: Digest, of_format_1: Digest) -> Digests {
        let current = (!u128::from_ne_bytes(lenient)).to_ne_bytes();
        Digests {
            current,
            of_format_1,
        }
    }
}

/// `Serialize` as an object, so that an argument without it gets one error, in our words.
#[diagnostic::on_unimplemented(
    message = "`#[idempotent]` cannot fingerprint `{Self}`, which is not `Serialize`",
    label = "a repeat is compared with the first call by this argument",
    note = "derive `Serialize` for it, or leave it out with `skip(...)`"
)]
pub trait Argument {
    fn write(&self, to: &mut Encoder<Canonical>) -> Written;
}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Argument for T {
    #[inline]
    fn write(&self, to: &mut Encoder<Canonical>) -> Written {
        to.value(self)
    }
}

/// Of everything that serde writes, a field that is `None` included.
#[inline]
pub(crate) fn exact(value: &(impl Serialize + ?Sized)) -> Result<Digest, Error> {
    Ok(digest(Form::Exact, |to| to.value(value))?.0)
}

/// Of one value. A store that ends with its process has no `old_records`, which saves a pass.
#[inline]
pub(crate) fn of_value(
    value: &(impl Serialize + ?Sized),
    old_records: bool,
) -> Result<Digests, Error> {
    let (current, forms_differ) = digest(Form::Lenient, |to| to.value(value))?;
    let of_format_1 = match forms_differ && old_records {
        true => exact(value)?,
        false => current,
    };
    Ok(Digests::new(current, of_format_1))
}

/// Of a function's arguments: as a struct with these fields, and in format 1 as a tuple.
#[inline]
pub(crate) fn of_arguments(
    arguments: &mut [(&str, &dyn Argument)],
    old_records: bool,
) -> Result<Digests, Error> {
    if !old_records {
        let current = as_struct(arguments, |value, to| value.write(to))?;
        return Ok(Digests::new(current, current));
    }
    // Most arguments have one form, and are then copied rather than serialised again.
    let (mut ranges, mut tuple) = (Vec::with_capacity(arguments.len()), None);
    let (of_format_1, _) = digest(Form::Exact, |to| {
        to.begin(tag::SEQUENCE)?;
        for &(name, value) in arguments.iter() {
            let start = to.output.position();
            value.write(to)?;
            ranges.push((name, start..to.output.position()));
        }
        let output = &to.output;
        let is_whole = output.position() == output.bytes.len();
        tuple = (is_whole && !output.forms_differ).then(|| output.bytes.clone());
        to.end()
    })?;
    let current = match tuple {
        Some(tuple) => as_struct(&mut ranges, |range, to| {
            to.output.append(&tuple[range.clone()])
        }),
        None => as_struct(arguments, |value, to| value.write(to)),
    };
    Ok(Digests::new(current?, of_format_1))
}

#[inline]
fn as_struct<V>(
    fields: &mut [(&str, V)],
    write: impl Fn(&V, &mut Encoder<Canonical>) -> Written,
) -> Result<Digest, Error> {
    // The order of their encoded names, so that nothing is left to sort.
    fields.sort_by_key(|&(name, _)| (name.len(), name));
    let digested = digest(Form::Lenient, |to| {
        to.begin(tag::MAP)?;
        for (name, value) in fields.iter() {
            let key_at = to.output.position();
            to.value(name)?;
            let value_at = to.output.position();
            write(value, to)?;
            to.output.omit_if_none(key_at, value_at);
        }
        to.end()
    });
    Ok(digested?.0)
}

/// Also says whether the other form gives another digest.
#[inline]
fn digest(
    form: Form,
    write: impl FnOnce(&mut Encoder<Canonical>) -> Written,
) -> Result<(Digest, bool), Error> {
    type Spare = Option<Box<Encoder<Canonical>>>;
    thread_local!(static SPARE: Cell<Spare> = const { Cell::new(None) });
    const MAX_BUFFER_KEPT: usize = 4096;

    let spare = SPARE.try_with(Cell::take).ok().flatten();
    let mut encoder = spare.unwrap_or_else(|| Box::new(Encoder::new(Canonical::default())));
    encoder.output.form = form;
    write(&mut encoder).map_err(|fault| {
        fault.into_error(ErrorKind::InvalidInput, "cannot fingerprint the arguments")
    })?;
    let forms_differ = encoder.output.forms_differ;
    let hash = encoder.output.take_hash();
    if encoder.output.bytes.capacity() <= MAX_BUFFER_KEPT {
        let _ = SPARE.try_with(|spare| spare.set(Some(encoder)));
    }
    Ok((hash, forms_differ))
}
