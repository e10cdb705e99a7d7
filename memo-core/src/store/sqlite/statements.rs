//! The backend's operations in SQLite's SQL, for the store's connection and a caller's alike.

use rusqlite::types::Null;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, ToSql, ffi, params};

use crate::store::backend::{
    self, Batch, Draft, Expect, Insertion, RecordId, Scan, Stored, system_time,
};
use crate::store::{Error, ErrorKind, Owner};

pub(super) const SCHEMA: &str = "
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS memo_records (
        id BLOB NOT NULL UNIQUE,
        format INTEGER NOT NULL,
        state INTEGER NOT NULL,
        owner BLOB NOT NULL,
        fingerprint BLOB NOT NULL,
        started_at INTEGER NOT NULL,
        lease_until INTEGER NOT NULL,
        expires_at INTEGER,
        retain INTEGER,
        note TEXT NOT NULL,
        value BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS memo_records_expiry ON memo_records (expires_at)
        WHERE expires_at IS NOT NULL;
    CREATE INDEX IF NOT EXISTS memo_records_unfinished ON memo_records (id) WHERE state <> 1;
    CREATE TABLE IF NOT EXISTS memo_counter (id INTEGER PRIMARY KEY, value INTEGER NOT NULL);
    COMMIT;";

const MAX_RESERVED_ROWS: usize = 1024;

// In every statement ?1 is the time. A record of a newer format never counts as expired.
macro_rules! expired {
    () => {
        "(format IN (1, 2) AND expires_at IS NOT NULL AND expires_at <= ?1)"
    };
}

macro_rules! select {
    ($last_column:literal, $filter:literal) => {
        concat!(
            "SELECT format, state, owner, fingerprint, started_at, lease_until, retain, note, ",
            $last_column,
            " FROM memo_records WHERE NOT ",
            expired!(),
            $filter
        )
    };
}

macro_rules! expected {
    () => {
        concat!(
            " WHERE id = ?2 AND format IN (1, 2) AND owner = ?3
                AND (state = ?4 OR (?4 = 2 AND state = 0 AND lease_until <= ?1))
                AND NOT ",
            expired!()
        )
    };
}

/// Writes before it reads: a deferred transaction that has read cannot wait for the write lock.
pub(crate) fn insert(
    connection: &Connection,
    id: &RecordId,
    draft: &Draft<'_>,
) -> Result<Insertion, Error> {
    const SQL: &str = concat!(
        "INSERT INTO memo_records (id, format, started_at,
            state, owner, fingerprint, lease_until, expires_at, retain, note, value)
        VALUES (?2, ?3, ?1, ?5, ?6, ?7, ?1 + ?8, ?1 + ?9, ?10, ?11, ?12)
        ON CONFLICT (id) DO UPDATE SET format = ?3, started_at = ?1, state = ?5, owner = ?6,
            fingerprint = ?7, lease_until = ?1 + ?8, expires_at = ?1 + ?9, retain = ?10,
            note = ?11, value = ?12
        WHERE ",
        expired!()
    );
    if write(connection, SQL, id, [&id.format(), &Null], draft)? {
        return Ok(Insertion::Inserted);
    }
    Ok(get(connection, id)?.map_or(Insertion::Contended, Insertion::Exists))
}

pub(crate) fn replace(
    connection: &Connection,
    id: &RecordId,
    expect: Expect,
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    const SQL: &str = concat!(
        "UPDATE memo_records SET state = ?5, owner = ?6, fingerprint = ?7,
            lease_until = ?1 + ?8, expires_at = ?1 + ?9, retain = ?10, note = ?11, value = ?12",
        expected!()
    );
    let Expect { owner, state } = expect;
    write(connection, SQL, id, [&owner.0, &(state as i16)], draft)
}

fn write(
    connection: &Connection,
    sql: &str,
    id: &RecordId,
    [third, fourth]: [&dyn ToSql; 2],
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    let values = params![
        system_time(),
        id.as_bytes(),
        third,
        fourth,
        draft.state as i16,
        draft.owner.0,
        draft.fingerprint,
        draft.lease,
        draft.expires_in,
        draft.retain,
        draft.note,
        draft.value,
    ];
    Ok(execute(connection, sql, values)? == 1)
}

pub(super) fn remove(
    connection: &Connection,
    id: &RecordId,
    expect: Expect,
) -> Result<bool, Error> {
    const SQL: &str = concat!("DELETE FROM memo_records", expected!());
    let values = params![
        system_time(),
        id.as_bytes(),
        expect.owner.0,
        expect.state as i16
    ];
    Ok(execute(connection, SQL, values)? == 1)
}

pub(super) fn get(connection: &Connection, id: &RecordId) -> Result<Option<Stored>, Error> {
    let now = system_time();
    let mut statement = prepare(connection, select!("value", " AND id = ?2"))?;
    let found = statement.query_row(params![now, id.as_bytes()], |row| Ok(read(row, now)));
    found.optional().map_err(failure)?.transpose()
}

/// In the table's own order, which reads each page once. `+` keeps the index of ids out of it.
pub(super) fn read_ahead(
    connection: &Connection,
    id: &RecordId,
    prefix: &[u8],
    limit: usize,
    max_bytes: usize,
) -> Result<Vec<(RecordId, Stored)>, Error> {
    const SQL: &str = select!(
        "value, id",
        " AND rowid > (SELECT rowid FROM memo_records WHERE id = ?2)
        AND rowid <= (SELECT rowid FROM memo_records WHERE id = ?2) + ?5
        AND +id > ?3 AND +id < ?4 AND length(value) <= ?6"
    );
    let (now, end) = (system_time(), backend::end_of_prefix(prefix));
    let values = params![
        now,
        id.as_bytes(),
        prefix,
        end,
        limit as i64,
        max_bytes as i64
    ];
    read_all(connection, SQL, values, now, limit.min(MAX_RESERVED_ROWS))
}

pub(super) fn scan(connection: &Connection, scan: &Scan) -> Result<Batch, Error> {
    let sql = match scan.unfinished_only {
        true => select!(
            "x'', id",
            " AND state <> 1 AND id > ?2 AND id < ?3 ORDER BY id LIMIT ?4"
        ),
        false => select!("x'', id", " AND id > ?2 AND id < ?3 ORDER BY id LIMIT ?4"),
    };
    let (now, (after, before)) = (system_time(), scan.range());
    let values = params![now, after, before, scan.size as i64];
    Ok(scan.batch(read_all(connection, sql, values, now, 0)?))
}

fn read_all(
    connection: &Connection,
    sql: &str,
    values: &[&dyn ToSql],
    now: i64,
    expected: usize,
) -> Result<Vec<(RecordId, Stored)>, Error> {
    let mut statement = prepare(connection, sql)?;
    let rows = statement.query(values);
    let (mut rows, mut records) = (rows.map_err(failure)?, Vec::with_capacity(expected));
    while let Some(row) = rows.next().map_err(failure)? {
        records.push((RecordId::from_bytes(column(row, 9)?), read(row, now)?));
    }
    Ok(records)
}

/// The first count reads only an index, and the second only what is waiting to be purged.
pub(super) fn count(connection: &Connection, prefix: &[u8]) -> Result<u64, Error> {
    const SQL: &str = concat!(
        "SELECT (SELECT count(*) FROM memo_records WHERE id > ?2 AND id < ?3)
            - (SELECT count(*) FROM memo_records WHERE +id > ?2 AND +id < ?3 AND ",
        expired!(),
        ")"
    );
    let values = params![system_time(), prefix, backend::end_of_prefix(prefix)];
    let count = prepare(connection, SQL)?.query_row(values, |row| row.get(0));
    count.map(i64::unsigned_abs).map_err(failure)
}

pub(super) fn has_expired_records(connection: &Connection) -> Result<bool, Error> {
    const SQL: &str = concat!("SELECT 1 FROM memo_records WHERE ", expired!());
    let found = prepare(connection, SQL)?.exists([system_time()]);
    found.map_err(failure)
}

pub(crate) fn purge(connection: &Connection, limit: usize) -> Result<usize, Error> {
    const SQL: &str = concat!(
        "DELETE FROM memo_records WHERE rowid IN (SELECT rowid FROM memo_records WHERE ",
        expired!(),
        " LIMIT ?2)"
    );
    execute(connection, SQL, params![system_time(), limit as i64])
}

pub(super) fn clear(connection: &Connection, group: &[u8], limit: usize) -> Result<usize, Error> {
    const SQL: &str = "DELETE FROM memo_records WHERE rowid IN (
        SELECT rowid FROM memo_records WHERE id > ?1 AND id < ?2 AND format IN (1, 2) LIMIT ?3)";
    let end = backend::end_of_prefix(group);
    execute(connection, SQL, params![group, end, limit as i64])
}

pub(super) fn next_number(connection: &Connection) -> Result<u64, Error> {
    const SQL: &str = "INSERT INTO memo_counter VALUES (1, 1)
        ON CONFLICT (id) DO UPDATE SET value = value + 1 RETURNING value";
    let number = prepare(connection, SQL)?.query_row([], |row| row.get(0));
    number.map(i64::unsigned_abs).map_err(failure)
}

pub(crate) fn execute(
    connection: &Connection,
    sql: &str,
    values: &[&dyn ToSql],
) -> Result<usize, Error> {
    prepare(connection, sql)?.execute(values).map_err(failure)
}

fn prepare<'a>(
    connection: &'a Connection,
    sql: &str,
) -> Result<rusqlite::CachedStatement<'a>, Error> {
    connection.prepare_cached(sql).map_err(failure)
}

fn read(row: &Row<'_>, now: i64) -> Result<Stored, Error> {
    backend::check_format(column(row, 0)?)?;
    Ok(Stored {
        state: column::<i16>(row, 1)?.try_into()?,
        owner: Owner(column(row, 2)?),
        fingerprint: column(row, 3)?,
        started_at: column(row, 4)?,
        lease_until: column(row, 5)?,
        retain: column(row, 6)?,
        note: column(row, 7)?,
        value: column(row, 8)?,
        read_at: now,
    })
}

fn column<T: rusqlite::types::FromSql>(row: &Row<'_>, index: usize) -> Result<T, Error> {
    row.get(index).map_err(backend::damaged)
}

pub(crate) fn failure(error: rusqlite::Error) -> Error {
    let is_stale = |error: &ffi::Error| *error == ffi::Error::new(ffi::SQLITE_BUSY_SNAPSHOT);
    let kind = match error.sqlite_error_code() {
        _ if error.sqlite_error().is_some_and(is_stale) => ErrorKind::Conflict,
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => ErrorKind::Busy,
        Some(ErrorCode::DiskFull) => ErrorKind::Full,
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => ErrorKind::Unreadable,
        Some(ErrorCode::CannotOpen) => ErrorKind::Unreachable,
        // A commit that failed to sync may still be found in the log.
        Some(ErrorCode::SystemIoFailure) => ErrorKind::NoReply,
        _ => ErrorKind::Other,
    };
    Error::new(kind, error).context("SQLite")
}
