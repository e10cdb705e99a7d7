//! The commands on one record, and reading their answers.

use redis::{Cmd, FromRedisValue, Value};

use super::script::RECORD;
use crate::store::backend::{self, Draft, Expect, FORMAT, Stored};
use crate::store::{Error, Owner, State};

/// The fields that come before the value in the script's answer.
const HEAD: [&str; 8] = [
    "format",
    "state",
    "owner",
    "fingerprint",
    "started_at",
    "lease_until",
    "retain",
    "note",
];

/// How much of a record to read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Head,
    Whole,
}

/// With `touch`, a record that exists is written again, so that replicas can be waited for.
pub(super) fn insert(key: &[u8], format: i16, touch: bool, draft: &Draft) -> Cmd {
    let mut command = RECORD.call(&[key]);
    command.arg("insert").arg(format).arg(touch);
    with_draft(command, draft)
}

pub(super) fn replace(key: &[u8], expect: Expect, draft: &Draft) -> Cmd {
    with_draft(expecting("replace", key, expect), draft)
}

pub(super) fn remove(key: &[u8], expect: Expect) -> Cmd {
    expecting("remove", key, expect)
}

fn expecting(operation: &str, key: &[u8], expect: Expect) -> Cmd {
    let mut command = RECORD.call(&[key]);
    command
        .arg(operation)
        .arg(&expect.owner.0[..])
        .arg(expect.state as i16);
    command
}

fn with_draft(mut command: Cmd, draft: &Draft) -> Cmd {
    command.arg(draft.state as i16).arg(&draft.owner.0[..]);
    command.arg(&draft.fingerprint[..]).arg(draft.lease);
    for span in [draft.expires_in, draft.retain] {
        match span {
            Some(span) => command.arg(span),
            None => command.arg(""),
        };
    }
    command.arg(draft.note).arg(draft.value);
    command
}

/// One command that gives a record with the time, for [`read`].
pub(super) fn get(key: &[u8], extent: Extent) -> Cmd {
    let mut command = RECORD.call(&[key]);
    command.arg(if extent == Extent::Head {
        "head"
    } else {
        "get"
    });
    command
}

/// Quicker than [`get`], for [`read_fields`].
pub(super) fn get_fields(key: &[u8], extent: Extent) -> Cmd {
    let mut command = Cmd::with_capacity(11, 96 + key.len());
    command.arg("HMGET").arg(key).arg(&HEAD);
    command.arg((extent == Extent::Whole).then_some("value"));
    command
}

/// For [`is_done`] and [`has_known_format`].
pub(super) fn get_state(key: &[u8]) -> Cmd {
    let mut command = redis::cmd("HMGET");
    command.arg(key).arg(&HEAD[..2]);
    command
}

pub(super) fn is_done(state: &Value) -> bool {
    has_known_format(state) && field_is(state, 1, State::Done as i16)
}

pub(super) fn has_known_format(state: &Value) -> bool {
    (1..=FORMAT).any(|format| field_is(state, 0, format))
}

fn field_is(fields: &Value, index: usize, digit: i16) -> bool {
    let field = fields.as_sequence().and_then(|fields| fields.get(index));
    matches!(field, Some(Value::BulkString(text)) if **text == [b'0' + digit as u8])
}

pub(super) fn millis_of(time: Value) -> Result<i64, Error> {
    let (seconds, micros): (i64, i64) = parse(time)?;
    Ok(seconds * 1000 + micros / 1000)
}

pub(super) fn read_fields(fields: Value, now: i64) -> Result<Option<Stored>, Error> {
    let mut fields = fields.into_sequence().unwrap_or_default();
    if fields.iter().all(|field| *field == Value::Nil) {
        return Ok(None);
    }
    fields.resize(HEAD.len() + 1, Value::BulkString(Vec::new()));
    fields.push(Value::Int(now));
    read(Value::Array(fields))
}

/// The record in a script's answer, which is a number if there was none.
pub(super) fn read(answer: Value) -> Result<Option<Stored>, Error> {
    let Value::Array(fields) = answer else {
        return Ok(None);
    };
    let mut fields = fields.into_iter();
    let mut next = || fields.next().unwrap_or(Value::Nil);
    backend::check_format(parse(next())?)?;
    Ok(Some(Stored {
        state: parse::<i16>(next())?.try_into()?,
        owner: Owner(sixteen_bytes(next())?),
        fingerprint: sixteen_bytes(next())?,
        started_at: time(next())?,
        lease_until: time(next())?,
        retain: match next() {
            Value::BulkString(text) if text.is_empty() => None,
            span => Some(parse(span)?),
        },
        note: parse(next())?,
        value: parse(next())?,
        read_at: parse(next())?,
    }))
}

pub(super) fn parse<T: FromRedisValue>(value: Value) -> Result<T, Error> {
    T::from_redis_value(value).map_err(backend::damaged)
}

/// Redis 7.2.0 to 7.2.4 have written round times as `1.799e+12`. A float holds any time exactly.
fn time(value: Value) -> Result<i64, Error> {
    match parse::<f64>(value)? {
        time if time.fract() == 0.0 => Ok(time as i64),
        other => Err(backend::damaged(format_args!("{other} is not a time"))),
    }
}

fn sixteen_bytes(value: Value) -> Result<[u8; 16], Error> {
    let bytes: Vec<u8> = parse(value)?;
    bytes.as_slice().try_into().map_err(backend::damaged)
}
