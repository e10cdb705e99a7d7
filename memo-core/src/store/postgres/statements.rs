//! The backend's operations in PostgreSQL's SQL, for the store's connections and a caller's alike.

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Connection, PgConnection, Row};

use super::queue::{Answers, Target};
use crate::store::backend::{
    self, Batch, Draft, Expect, Insertion, OwnedDraft, RecordId, Scan, Stored,
};
use crate::store::{Error, ErrorKind, Owner};

type Query = sqlx::query::Query<'static, sqlx::Postgres, PgArguments>;

// The lock's number spells "memo". Without it, two who create the table at once can both fail.
const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(1835363695);
    CREATE TABLE IF NOT EXISTS memo_records (
        id bytea PRIMARY KEY,
        format smallint NOT NULL,
        state smallint NOT NULL,
        owner bytea NOT NULL,
        fingerprint bytea NOT NULL,
        started_at bigint NOT NULL,
        lease_until bigint NOT NULL,
        expires_at bigint,
        retain bigint,
        note text NOT NULL,
        value bytea NOT NULL
    );
    CREATE INDEX IF NOT EXISTS memo_records_expiry ON memo_records (expires_at)
        WHERE expires_at IS NOT NULL;
    CREATE INDEX IF NOT EXISTS memo_records_unfinished ON memo_records (id) WHERE state <> 1;
    CREATE TABLE IF NOT EXISTS memo_counter (id smallint PRIMARY KEY, value bigint NOT NULL);";

// Not `now()`, which stands still in a caller's transaction.
macro_rules! now {
    () => {
        "(date_part('epoch', statement_timestamp()) * 1000)::bigint"
    };
}

/// Joins pieces of SQL. A record of a newer format never counts as `expired`.
macro_rules! sql {
    (@ now) => { now!() };
    (@ expired) => {
        sql!("(r.format IN (1, 2) AND r.expires_at IS NOT NULL AND r.expires_at <= " now ")")
    };
    (@ head) => {
        sql!("format, state, owner, fingerprint, started_at, lease_until, retain, note, " now)
    };
    (@ live) => { sql!(" FROM memo_records r WHERE NOT " expired) };
    (@ draft) => { sql!("$2, $3, $4, " now " + $5, " now " + $6, $7, $8, $9") };
    (@ [each $more:literal $names:literal]) => {
        sql!("unnest($1, $2, $3, $4, $5, $6, $7, $8, $9" $more ") WITH ORDINALITY
            AS w (w_id, w2, w3, w4, w5, w6, w7, w8, w9" $names ", place)")
    };
    (@ each_draft) => { sql!("w2, w3, w4, " now " + w5, " now " + w6, w7, w8, w9") };
    (@ drafted) => { "state, owner, fingerprint, lease_until, expires_at, retain, note, value" };
    (@ [expected $owner:literal $state:literal]) => {
        sql!(" AND format IN (1, 2) AND owner = " $owner " AND (state = " $state
            " OR (" $state " = 2 AND state = 0 AND lease_until <= " now "))
            AND NOT " expired)
    };
    (@ $text:literal) => { $text };
    ($($piece:tt)*) => { concat!($(sql!(@ $piece)),*) };
}

pub(super) async fn create_table(connection: &mut PgConnection) -> Result<(), Error> {
    // Looking first lets a role that may not create tables use one that exists.
    let exists = sqlx::query_scalar("SELECT to_regclass('memo_counter') IS NOT NULL");
    if exists.fetch_one(&mut *connection).await.map_err(failure)? {
        return Ok(());
    }
    let mut transaction = connection.begin().await.map_err(failure)?;
    let created = sqlx::raw_sql(SCHEMA).execute(&mut *transaction).await;
    created.map_err(failure)?;
    transaction.commit().await.map_err(failure)
}

/// A replay only reads. A rival that commits after this statement began is seen by the next one.
pub(crate) async fn insert(
    connection: &mut PgConnection,
    id: &RecordId,
    draft: &Draft<'_>,
) -> Result<Insertion, Error> {
    const SQL: &str = sql!(
        "WITH found AS (SELECT " head ", value" live " AND id = $1),
        inserted AS (
            INSERT INTO memo_records (id, format, started_at, " drafted ")
            SELECT $1, $10, " now ", " draft " WHERE NOT EXISTS (SELECT FROM found)
            ON CONFLICT DO NOTHING RETURNING 1)
        SELECT * FROM found
        UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM inserted"
    );
    let row = with_draft(SQL, id, draft)
        .bind(id.format())
        .fetch_optional(&mut *connection)
        .await;
    match row.map_err(failure)? {
        None => {
            // Or an expired record is in the way. That is too rare to slow every claim down for.
            let clear = sqlx::query(sql!("DELETE FROM memo_records r WHERE id = $1 AND " expired));
            let cleared = clear.bind(id.as_bytes()).execute(connection).await;
            cleared.map(|_| Insertion::Contended).map_err(failure)
        }
        Some(row) if column::<Option<i16>>(&row, 0)?.is_none() => Ok(Insertion::Inserted),
        Some(row) => read(&row).map(Insertion::Exists),
    }
}

pub(crate) async fn replace(
    connection: &mut PgConnection,
    id: &RecordId,
    expect: Expect,
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    const SQL: &str = sql!("UPDATE memo_records r SET (" drafted ") = (" draft ") WHERE id = $1" [expected "$10" "$11"]);
    write_if(connection, with_draft(SQL, id, draft), expect).await
}

pub(super) async fn insert_all(
    connection: &mut PgConnection,
    writes: &[(RecordId, OwnedDraft)],
) -> Answers<Insertion> {
    const SQL: &str = sql!(
        "WITH writes AS (
            SELECT * FROM " [each ", $10" ", w10"] " LEFT JOIN LATERAL (
                SELECT " head ", value" live " AND id = w_id LIMIT 1) found ON true),
        inserted AS (
            INSERT INTO memo_records (id, format, started_at, " drafted ")
            SELECT w_id, w10, " now ", " each_draft " FROM writes WHERE format IS NULL ORDER BY w_id
            ON CONFLICT DO NOTHING RETURNING id, owner)
        SELECT " head ", value, (w_id, w3) IN (SELECT id, owner FROM inserted)
        FROM writes ORDER BY place"
    );
    if let [(id, draft)] = writes {
        return Ok(vec![Ok(insert(connection, id, &draft.as_draft()).await?)]);
    }
    let formats: Vec<_> = writes.iter().map(|(id, _)| id.format()).collect();
    let query = with_drafts(SQL, writes).bind(formats);
    let rows = query.fetch_all(&mut *connection).await;
    let mut answers = Vec::with_capacity(writes.len());
    for (row, (id, draft)) in rows.map_err(failure)?.iter().zip(writes) {
        answers.push(match (column::<Option<i16>>(row, 0)?, column(row, 10)?) {
            (Some(_), _) => read(row).map(Insertion::Exists),
            (None, true) => Ok(Insertion::Inserted),
            (None, false) => insert(connection, id, &draft.as_draft()).await,
        });
    }
    Ok(answers)
}

pub(super) async fn replace_all(
    connection: &mut PgConnection,
    writes: &[((RecordId, Expect), OwnedDraft)],
) -> Answers<bool> {
    const SQL: &str = sql!(
        "UPDATE memo_records r SET (" drafted ") = (" each_draft ")
        FROM " [each ", $10, $11" ", w10, w11"] "
        WHERE id = ANY ($1) AND id = w_id" [expected "w10" "w11"] " RETURNING place"
    );
    if let [((id, expect), draft)] = writes {
        return Ok(vec![Ok(replace(
            connection,
            id,
            *expect,
            &draft.as_draft(),
        )
        .await?)]);
    }
    let expected = writes
        .iter()
        .map(|((_, expect), _)| (expect.owner.0, expect.state as i16));
    let (owners, states): (Vec<_>, Vec<_>) = expected.unzip();
    let query = with_drafts(SQL, writes).bind(owners).bind(states);
    let mut answers = vec![Ok(false); writes.len()];
    for row in query.fetch_all(connection).await.map_err(failure)? {
        answers[column::<i64>(&row, 0)? as usize - 1] = Ok(true);
    }
    Ok(answers)
}

pub(super) async fn remove(
    connection: &mut PgConnection,
    id: &RecordId,
    expect: Expect,
) -> Result<bool, Error> {
    const SQL: &str = sql!("DELETE FROM memo_records r WHERE id = $1" [expected "$2" "$3"]);
    write_if(connection, sqlx::query(SQL).bind(id.as_bytes()), expect).await
}

pub(super) async fn get(
    connection: &mut PgConnection,
    id: &RecordId,
) -> Result<Option<Stored>, Error> {
    let query = sqlx::query(sql!("SELECT " head ", value" live " AND id = $1"));
    let row = query.bind(id.as_bytes()).fetch_optional(connection).await;
    row.map_err(failure)?.as_ref().map(read).transpose()
}

pub(super) async fn scan(connection: &mut PgConnection, scan: &Scan) -> Result<Batch, Error> {
    let sql = match scan.unfinished_only {
        true => sql!("SELECT " head ", ''::bytea, id" live
            " AND state <> 1 AND id > $1 AND id < $2 ORDER BY id LIMIT $3"),
        false => sql!("SELECT " head ", ''::bytea, id" live
            " AND id > $1 AND id < $2 ORDER BY id LIMIT $3"),
    };
    let (after, before) = scan.range();
    let query = sqlx::query(sql).bind(after).bind(before);
    let rows = in_index_order(connection, query.bind(scan.size as i64)).await?;
    let record = |row| Ok((RecordId::from_bytes(column(row, 10)?), read(row)?));
    Ok(scan.batch(rows.iter().map(record).collect::<Result<_, Error>>()?))
}

pub(super) async fn purge(connection: &mut PgConnection, limit: usize) -> Result<usize, Error> {
    const SQL: &str = sql!(
        "DELETE FROM memo_records WHERE id = ANY (ARRAY (
            SELECT id FROM memo_records r WHERE " expired "
            ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))"
    );
    let done = sqlx::query(SQL)
        .bind(limit as i64)
        .execute(connection)
        .await;
    Ok(done.map_err(failure)?.rows_affected() as usize)
}

pub(super) async fn clear(
    connection: &mut PgConnection,
    group: &[u8],
    limit: usize,
) -> Result<usize, Error> {
    const SQL: &str = "DELETE FROM memo_records WHERE id = ANY (ARRAY (
        SELECT id FROM memo_records WHERE id > $1 AND id < $2 AND format IN (1, 2)
        ORDER BY id LIMIT $3 FOR UPDATE)) RETURNING 1";
    let query = sqlx::query(SQL)
        .bind(group)
        .bind(backend::end_of_prefix(group));
    let removed = in_index_order(connection, query.bind(limit as i64)).await?;
    Ok(removed.len())
}

/// Runs a query for the first few ids of a range. The planner takes a range that has grown since
/// its last statistics for a small one, and would read and sort all of it for each batch.
async fn in_index_order(connection: &mut PgConnection, query: Query) -> Result<Vec<PgRow>, Error> {
    let begin = connection.begin_with("BEGIN; SET LOCAL enable_sort = off");
    let mut transaction = begin.await.map_err(failure)?;
    let rows = query.fetch_all(&mut *transaction).await.map_err(failure)?;
    transaction.commit().await.map_err(failure)?;
    Ok(rows)
}

/// A row and not a sequence, which can give a number again after a crash.
pub(super) async fn next_number(connection: &mut PgConnection) -> Result<u64, Error> {
    const SQL: &str = "INSERT INTO memo_counter AS c VALUES (1, 1)
        ON CONFLICT (id) DO UPDATE SET value = c.value + 1 RETURNING value";
    // Unlike `fetch_one`, this is certain to wait for the commit.
    let rows = sqlx::query(SQL)
        .fetch_all(connection)
        .await
        .map_err(failure)?;
    column(&rows[0], 0).map(i64::unsigned_abs)
}

fn with_draft(sql: &'static str, id: &RecordId, draft: &Draft<'_>) -> Query {
    sqlx::query(sql)
        .bind(id.as_bytes())
        .bind(draft.state as i16)
        .bind(draft.owner.0)
        .bind(draft.fingerprint)
        .bind(draft.lease)
        .bind(draft.expires_in)
        .bind(draft.retain)
        .bind(draft.note)
        .bind(draft.value)
}

/// Binds what [`with_draft`] does, each as an array.
fn with_drafts<K: Target>(sql: &'static str, writes: &[(K, OwnedDraft)]) -> Query {
    fn array<'a, K, T>(writes: &'a [(K, OwnedDraft)], field: fn(Draft<'a>) -> T) -> Vec<T> {
        writes
            .iter()
            .map(|(_, draft)| field(draft.as_draft()))
            .collect()
    }
    let ids = writes.iter().map(|(target, _)| target.id().as_bytes());
    sqlx::query(sql)
        .bind(ids.collect::<Vec<_>>())
        .bind(array(writes, |draft| draft.state as i16))
        .bind(array(writes, |draft| draft.owner.0))
        .bind(array(writes, |draft| draft.fingerprint))
        .bind(array(writes, |draft| draft.lease))
        .bind(array(writes, |draft| draft.expires_in))
        .bind(array(writes, |draft| draft.retain))
        .bind(array(writes, |draft| draft.note))
        .bind(array(writes, |draft| draft.value))
}

async fn write_if(
    connection: &mut PgConnection,
    query: Query,
    expect: Expect,
) -> Result<bool, Error> {
    let query = query.bind(expect.owner.0).bind(expect.state as i16);
    let done = query.execute(connection).await.map_err(failure)?;
    Ok(done.rows_affected() == 1)
}

fn read(row: &PgRow) -> Result<Stored, Error> {
    backend::check_format(column(row, 0)?)?;
    Ok(Stored {
        state: column::<i16>(row, 1)?.try_into()?,
        owner: Owner(column(row, 2)?),
        fingerprint: column(row, 3)?,
        started_at: column(row, 4)?,
        lease_until: column(row, 5)?,
        retain: column(row, 6)?,
        note: column(row, 7)?,
        read_at: column(row, 8)?,
        value: column(row, 9)?,
    })
}

fn column<'r, T>(row: &'r PgRow, index: usize) -> Result<T, Error>
where
    T: sqlx::Decode<'r, sqlx::Postgres> + sqlx::Type<sqlx::Postgres>,
{
    row.try_get(index).map_err(backend::damaged)
}

pub(crate) fn failure(error: sqlx::Error) -> Error {
    let Some(refusal) = error.as_database_error() else {
        let kind = match error {
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) => ErrorKind::NoReply,
            sqlx::Error::PoolTimedOut => ErrorKind::Busy,
            _ => ErrorKind::Other,
        };
        return Error::new(kind, error).context("PostgreSQL");
    };
    let kind = match refusal.code().as_deref().unwrap_or_default() {
        // Serialization failure or deadlock.
        "40001" | "40P01" => ErrorKind::Conflict,
        // Lock timeout or statement timeout.
        "55P03" | "57014" => ErrorKind::Busy,
        "53100" => ErrorKind::Full,
        // Starting up, too many connections, or read-only since a failover.
        "57P03" | "53300" | "25006" => ErrorKind::Unreachable,
        // The session was ended, perhaps just after its commit.
        code if code.starts_with("57P") || code.starts_with("08") => ErrorKind::NoReply,
        _ => ErrorKind::Other,
    };
    Error::new(kind, refusal.message()).context("PostgreSQL")
}
