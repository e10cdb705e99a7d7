//! A database as text: SQL, or Redis commands with their bytes in percent-encoding.
//!
//! Each time is written as `NOW+n`, in milliseconds from the dump, so a fixture never expires.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use redis::{Commands, Connection};

use crate::database::{Database, Kind};

const SQLITE_SCHEMA: &str = "SELECT sql || ';' FROM sqlite_master WHERE sql NOT NULL";
const POSTGRES_SCHEMA: &str = "
    SELECT format('CREATE TABLE %I (%s, %s);', relname,
        (SELECT string_agg(concat(attname, ' ', format_type(atttypid, atttypmod),
                CASE WHEN attnotnull THEN ' NOT NULL' END), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0),
        (SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = t.oid AND contype = 'p'))
    FROM pg_class t WHERE relkind = 'r' AND relname LIKE 'memo%' ORDER BY relname;
    SELECT indexdef || ';' FROM pg_indexes
    WHERE tablename LIKE 'memo%' AND indexname NOT LIKE '%pkey' ORDER BY indexname";
const TIMES: [&str; 2] = ["started_at", "lease_until"];

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

pub fn dump(database: &Database) -> String {
    let lines = match database.kind {
        Kind::Sqlite => sql(database, SQLITE_SCHEMA, "quote"),
        Kind::Postgres => sql(database, POSTGRES_SCHEMA, "quote_nullable"),
        Kind::Redis => commands(&mut database.redis()),
    };
    lines.join("\n") + "\n"
}

pub fn load(database: &Database, dump: &str) {
    let now = now();
    if database.kind != Kind::Redis {
        return database.execute(&format!(
            "BEGIN; {} COMMIT",
            dump.replace("NOW+", &format!("{now}+"))
        ));
    }
    let mut commands = redis::pipe();
    for line in dump.lines() {
        let word = |word: &str| match word.strip_prefix("NOW+") {
            Some(offset) => (now + offset.parse::<i64>().unwrap()).to_string().into(),
            None => decode(word),
        };
        let mut command = redis::Cmd::new();
        command.arg(line.split(' ').map(word).collect::<Vec<_>>());
        commands.add_command(command);
    }
    commands.exec(&mut database.redis()).unwrap();
}

fn sql(database: &Database, schema: &str, quote: &str) -> Vec<String> {
    let now = now();
    let plain = |column| format!("{quote}({column})");
    let time = |column| format!("coalesce('NOW+' || ({column} - {now}), 'NULL')");
    let head = ["id", "format", "state", "owner", "fingerprint"].map(plain);
    let times = [TIMES[0], TIMES[1], "expires_at"].map(time);
    let rest = ["retain", "note", "value"].map(plain);
    let rows = |table, columns: &[String]| {
        let values = columns.join(" || ',' || ");
        let insert = format!("'INSERT INTO {table} VALUES (' || {values} || ');'");
        database.select(&format!("SELECT {insert} FROM {table} ORDER BY id"))
    };
    let records = rows("memo_records", &[&head[..], &times, &rest].concat());
    let counter = rows("memo_counter", &["id", "value"].map(plain));
    [database.select(schema), records, counter].concat()
}

fn commands(redis: &mut Connection) -> Vec<String> {
    let (now, mut lines) = (now(), Vec::new());
    let mut keys: Vec<Vec<u8>> = redis.keys("*").unwrap();
    keys.sort();
    for key in &keys {
        let name = encode(key);
        let kind: String = redis::cmd("TYPE").arg(key).query(redis).unwrap();
        match kind.as_str() {
            "string" => lines.push(format!("SET {name} {}", redis.get::<_, u64>(key).unwrap())),
            "set" => {
                let members: Vec<Vec<u8>> = redis.smembers(key).unwrap();
                lines.extend(
                    members
                        .iter()
                        .map(|member| format!("SADD {name} {}", encode(member))),
                );
            }
            _ => {
                let fields: BTreeMap<String, Vec<u8>> = redis.hgetall(key).unwrap();
                let fields = fields.iter().map(|(field, value)| match encode(value) {
                    time if TIMES.contains(&field.as_str()) => {
                        format!(" {field} NOW+{}", time.parse::<i64>().unwrap() - now)
                    }
                    value => format!(" {field} {value}"),
                });
                lines.push(format!("HSET {name}{}", String::from_iter(fields)));
            }
        }
        if let left @ 0.. = redis.pttl::<_, i64>(key).unwrap() {
            lines.push(format!("PEXPIRE {name} {left}"));
        }
    }
    lines
}

/// A lone `%` stands for no bytes.
fn encode(bytes: &[u8]) -> String {
    let encode = |&byte: &u8| match byte.is_ascii_alphanumeric() || b":-_".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    match bytes {
        [] => "%".into(),
        _ => bytes.iter().map(encode).collect(),
    }
}

fn decode(word: &str) -> Vec<u8> {
    let mut pieces = word.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for (hex, rest) in pieces.filter_map(|piece| piece.split_at_checked(2)) {
        bytes.push(u8::from_str_radix(hex, 16).unwrap());
        bytes.extend(rest.as_bytes());
    }
    bytes
}
