//! The backend behind `redis://`. A record is a hash, and a write is a script on one key.
//! Reads and clearing use plain commands, because starting a script costs more than their work.
//!
//! A set for each job lists the keys of its steps. It is written first and cleared last, so it may
//! name a key that is gone but never misses one.

mod durability;
mod server;

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, InfoDict, Pipeline, Value};
use url::Url;

use self::server::{Link, SCRIPT, Server};
use super::backend::{
    self, Backend, Batch, Draft, Expect, FORMAT, Insertion, RecordId, Reply, Scan, Stored,
};
use super::id::group_of;
use super::{Error, Owner, State};

const KEY_PREFIX: &[u8] = b"memo:";
const GROUP_PREFIX: &[u8] = b"memo-group:";
const COUNTER_KEY: &str = "memo-counter";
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

pub(super) struct Redis {
    server: Arc<Server>,
    capacity: Option<u64>,
}

impl Redis {
    pub(super) async fn open(url: Url, assume_durable: bool) -> Result<Redis, Error> {
        let server = Arc::new(Server::new(url, assume_durable)?);
        Reply::spawn(async move {
            let link = server.link().await?;
            // Some hosts hide it.
            let memory = server.run(&link, &durability::info_request()).await.ok();
            let capacity = memory.and_then(|memory: InfoDict| {
                let refuses_writes = memory.get::<String>("maxmemory_policy")? == "noeviction";
                memory
                    .get("maxmemory")
                    .filter(|&bytes| refuses_writes && bytes > 0)
            });
            Ok(Redis { server, capacity })
        })
        .await
    }

    fn start<T: Send + 'static>(
        &self,
        command: Cmd,
        interpret: fn(Value) -> Result<T, Error>,
    ) -> Reply<T> {
        let server = Arc::clone(&self.server);
        Reply::spawn(async move { interpret(server.run(&server.link().await?, &command).await?) })
    }
}

impl Backend for Redis {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        let command = script("insert", id, None, Some(draft));
        let listing = id.group().map(|group| {
            let mut listing = redis::pipe();
            listing
                .cmd("SADD")
                .arg(group_key(group))
                .arg(key(id))
                .ignore();
            listing
        });
        let (server, may_be_lost) = (Arc::clone(&self.server), id.is_cached());
        Reply::spawn(async move {
            let link = server.link().await?;
            if !may_be_lost {
                server.require_durable(&link).await?;
            }
            let found = read(match listing {
                None => server.run(&link, &command).await?,
                Some(mut both) => server
                    .run_all(&link, both.add_command(command))
                    .await?
                    .remove(0),
            })?;
            Ok(found.map_or(Insertion::Inserted, Insertion::Exists))
        })
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        self.start(script("replace", id, Some(expect), Some(draft)), parse)
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        self.start(script("remove", id, Some(expect), None), parse)
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let (server, mut both) = (Arc::clone(&self.server), Pipeline::with_capacity(2));
        both.cmd("TIME")
            .cmd("HMGET")
            .arg(key(id))
            .arg(&HEAD)
            .arg("value");
        Reply::spawn(async move {
            let mut answers = server
                .run_all::<Value>(&server.link().await?, &both)
                .await?
                .into_iter();
            let mut next = || answers.next().unwrap_or(Value::Nil);
            let now = millis_of(parse(next())?);
            read_fields(next().into_sequence().unwrap_or_default(), now)
        })
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let cursor = scan.cursor.as_deref().unwrap_or(b"0");
        let mut command = Cmd::new();
        match group_of(&scan.prefix) {
            Some(group) => command.arg("SSCAN").arg(group_key(group)).arg(cursor),
            None => command
                .arg("SCAN")
                .arg(cursor)
                .arg("MATCH")
                .arg(pattern(&scan.prefix)),
        };
        command.arg("COUNT").arg(scan.size);
        let (server, scan) = (Arc::clone(&self.server), scan.clone());
        Reply::spawn(async move {
            let link = server.link().await?;
            let (cursor, mut keys): (Vec<u8>, Vec<Vec<u8>>) = server.run(&link, &command).await?;
            let prefix = [KEY_PREFIX, &scan.prefix].concat();
            keys.retain(|key| key.starts_with(&prefix));
            if scan.unfinished_only {
                let states = server.run_all(&link, &fields_of(&keys, &HEAD[..2])).await?;
                let done = [number(State::Done as i16)];
                let is_done = |head: &[Value]| has_known_format(head) && head.ends_with(&done);
                keys = select(keys, &states, |head| !is_done(head));
            }
            let records = heads(&server, &link, &keys).await?;
            let next = (cursor != b"0").then_some(cursor);
            Ok(Batch { records, next })
        })
    }

    fn purge(&self, _: usize) -> Reply<usize> {
        Reply::ready(Ok(0))
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let (server, group) = (Arc::clone(&self.server), group_key(group));
        Reply::spawn(async move {
            let link = server.link().await?;
            let mut pick = redis::cmd("SRANDMEMBER");
            let keys: Vec<Vec<u8>> = server.run(&link, pick.arg(&group).arg(limit)).await?;
            if keys.is_empty() {
                return Ok(0);
            }
            let (count, mut unlist) = (keys.len(), redis::cmd("SREM"));
            unlist.arg(&group).arg(&keys);
            let formats = server.run_all(&link, &fields_of(&keys, &HEAD[..1])).await?;
            let mut removals = redis::pipe();
            for key in select(keys, &formats, has_known_format) {
                removals.cmd("DEL").arg(key);
            }
            server.run_all::<Value>(&link, &removals).await?;
            server.run::<Value>(&link, &unlist).await?;
            Ok(count)
        })
    }

    fn capacity(&self) -> Option<u64> {
        self.capacity
    }

    fn epoch(&self) -> u128 {
        *self.server.epoch.lock()
    }

    fn next_number(&self) -> Reply<u64> {
        let mut command = redis::cmd("INCR");
        command.arg(COUNTER_KEY);
        self.start(command, parse)
    }
}

/// Reads records without their values.
async fn heads(
    server: &Server,
    link: &Arc<Link>,
    keys: &[Vec<u8>],
) -> Result<Vec<(RecordId, Stored)>, Error> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let now = millis_of(server.run(link, &redis::cmd("TIME")).await?);
    let heads: Vec<Vec<Value>> = server.run_all(link, &fields_of(keys, &HEAD)).await?;
    let mut records = Vec::with_capacity(keys.len());
    for (key, head) in keys.iter().zip(heads) {
        records.extend(read_fields(head, now)?.map(|head| (id(key), head)));
    }
    Ok(records)
}

/// The answer to `TIME`, which goes before a read so that no lease seems to run out before it has.
fn millis_of((seconds, micros): (i64, i64)) -> i64 {
    seconds * 1000 + micros / 1000
}

/// The record in an answer to `HMGET` of [`HEAD`], and perhaps of the value.
fn read_fields(mut fields: Vec<Value>, now: i64) -> Result<Option<Stored>, Error> {
    if fields.iter().all(|field| *field == Value::Nil) {
        return Ok(None);
    }
    fields.resize(HEAD.len() + 1, Value::BulkString(Vec::new()));
    fields.push(Value::Int(now));
    read(Value::Array(fields))
}

fn fields_of(keys: &[Vec<u8>], fields: &[&str]) -> Pipeline {
    let mut reads = Pipeline::with_capacity(keys.len());
    for key in keys {
        reads.cmd("HMGET").arg(key).arg(fields);
    }
    reads
}

/// The keys whose answers to [`fields_of`] are wanted.
fn select(
    keys: Vec<Vec<u8>>,
    fields: &[Vec<Value>],
    is_wanted: impl Fn(&[Value]) -> bool,
) -> Vec<Vec<u8>> {
    let wanted = keys
        .into_iter()
        .zip(fields)
        .filter(|(_, fields)| is_wanted(fields));
    wanted.map(|(key, _)| key).collect()
}

fn has_known_format(head: &[Value]) -> bool {
    (1..=FORMAT).any(|format| head.first() == Some(&number(format)))
}

fn number(number: i16) -> Value {
    Value::BulkString(number.to_string().into())
}

/// Every byte is escaped, so none is a wildcard.
fn pattern(prefix: &[u8]) -> Vec<u8> {
    let literal = KEY_PREFIX.iter().chain(prefix);
    literal.flat_map(|&b| [b'\\', b]).chain([b'*']).collect()
}

fn key(id: &RecordId) -> Vec<u8> {
    [KEY_PREFIX, id.as_bytes()].concat()
}

fn id(key: &[u8]) -> RecordId {
    RecordId::from_bytes(key.strip_prefix(KEY_PREFIX).unwrap_or(key).to_vec())
}

fn group_key(group: &[u8]) -> Vec<u8> {
    [GROUP_PREFIX, group].concat()
}

fn script(operation: &str, id: &RecordId, expect: Option<Expect>, draft: Option<&Draft>) -> Cmd {
    let key = key(id);
    let mut command = Cmd::with_capacity(16, 256 + key.len());
    command.arg("EVALSHA").arg(SCRIPT.get_hash()).arg(1);
    command.arg(key).arg(operation);
    match expect {
        Some(expect) => command.arg(&expect.owner.0[..]).arg(expect.state as i16),
        None => command.arg(id.format()).arg(""),
    };
    if let Some(draft) = draft {
        command.arg(draft.state as i16).arg(&draft.owner.0[..]);
        command.arg(&draft.fingerprint[..]).arg(draft.lease);
        for span in [draft.expires_in, draft.retain] {
            match span {
                Some(span) => command.arg(span),
                None => command.arg(""),
            };
        }
        command.arg(draft.note).arg(draft.value);
    }
    command
}

/// The record in a script's answer, which is a number if there was none.
fn read(answer: Value) -> Result<Option<Stored>, Error> {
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

fn parse<T: FromRedisValue>(value: Value) -> Result<T, Error> {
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
