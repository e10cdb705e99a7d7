//! The backend behind `redis://`. A record is a hash, and an operation is a script on one key.
//!
//! A set for each job lists the keys of its steps. It is written first and cleared last, so it may
//! name a key that is gone but never misses one.

mod server;

use std::sync::Arc;

use redis::{Cmd, FromRedisValue, Value};
use url::Url;

use self::server::{SCRIPT, Server};
use super::backend::{
    self, Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored,
};
use super::id::group_of;
use super::{Error, Owner};

const KEY_PREFIX: &[u8] = b"memo:";
const GROUP_PREFIX: &[u8] = b"memo-group:";
const COUNTER_KEY: &str = "memo-counter";

pub(super) struct Redis(Arc<Server>);

impl Redis {
    pub(super) async fn open(url: Url, assume_durable: bool) -> Result<Redis, Error> {
        let server = Arc::new(Server::new(url, assume_durable)?);
        let connect = async move { server.link().await.map(|_| Redis(server)) };
        Reply::spawn(connect).await
    }

    fn start<T: Send + 'static>(
        &self,
        command: Cmd,
        interpret: fn(Value) -> Result<T, Error>,
    ) -> Reply<T> {
        let server = Arc::clone(&self.0);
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
        let (server, may_be_lost) = (Arc::clone(&self.0), id.is_cached());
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
        self.start(script("get", id, None, None), read)
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        // Every byte is escaped, so none is a wildcard.
        let literal = KEY_PREFIX.iter().chain(&scan.prefix);
        let pattern: Vec<_> = literal.flat_map(|&b| [b'\\', b]).chain([b'*']).collect();
        let mut command = Cmd::new();
        match group_of(&scan.prefix) {
            Some(group) => command.arg("SSCAN").arg(group_key(group)),
            None => command.arg("SCAN"),
        };
        command.arg(scan.cursor.as_deref().unwrap_or(b"0"));
        command
            .arg("MATCH")
            .arg(pattern)
            .arg("COUNT")
            .arg(scan.size);
        let (server, unfinished_only) = (Arc::clone(&self.0), scan.unfinished_only);
        Reply::spawn(async move {
            let link = server.link().await?;
            let (cursor, keys): (Vec<u8>, Vec<Vec<u8>>) = server.run(&link, &command).await?;
            let mut heads = redis::pipe();
            for key in &keys {
                heads.add_command(script("head", &id(key), None, None));
            }
            let mut records = Vec::new();
            for (key, head) in keys.iter().zip(server.run_all(&link, &heads).await?) {
                let is_wanted = |r: &Stored| !(unfinished_only && r.state == backend::State::Done);
                records.extend(read(head)?.filter(is_wanted).map(|head| (id(key), head)));
            }
            let next = (cursor != b"0").then_some(cursor);
            Ok(Batch { records, next })
        })
    }

    fn purge(&self, _: usize) -> Reply<usize> {
        Reply::ready(Ok(0))
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let (server, group) = (Arc::clone(&self.0), group_key(group));
        Reply::spawn(async move {
            let link = server.link().await?;
            let mut pick = redis::cmd("SRANDMEMBER");
            let keys: Vec<Vec<u8>> = server.run(&link, pick.arg(&group).arg(limit)).await?;
            if !keys.is_empty() {
                let mut removals = redis::pipe();
                for key in &keys {
                    removals.add_command(script("clear", &id(key), None, None));
                }
                server.run_all::<Value>(&link, &removals).await?;
                let mut unlist = redis::cmd("SREM");
                server
                    .run::<Value>(&link, unlist.arg(&group).arg(&keys))
                    .await?;
            }
            Ok(keys.len())
        })
    }

    fn next_number(&self) -> Reply<u64> {
        let mut command = redis::cmd("INCR");
        command.arg(COUNTER_KEY);
        self.start(command, parse)
    }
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
        None => command.arg("").arg(""),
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
        started_at: parse(next())?,
        lease_until: parse(next())?,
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

fn sixteen_bytes(value: Value) -> Result<[u8; 16], Error> {
    let bytes: Vec<u8> = parse(value)?;
    bytes.as_slice().try_into().map_err(backend::damaged)
}
