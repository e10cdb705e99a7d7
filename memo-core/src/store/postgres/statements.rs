//! The backend's operations in PostgreSQL's SQL, for the store's connections and a caller's alike.

use sqlx::postgres::PgRow;

use super::Session;
use super::failure::column;
use super::session::Statement;
use crate::store::backend::{
    self, Batch, Draft, Expect, Insertion, OwnedDraft, RecordId, Scan, Stored,
};
use crate::store::{Error, ErrorKind, Owner};

/// An answer for each write, or the error that stopped them all.
pub(super) type WriteResults<T> = Result<Vec<Result<T, Error>>, Error>;

/// Says which record a write is for.
pub(super) trait HasRecordId: Send + Sync + 'static {
    fn id(&self) -> &RecordId;
}

impl HasRecordId for RecordId {
    fn id(&self) -> &RecordId {
        self
    }
}

impl HasRecordId for (RecordId, Expect) {
    fn id(&self) -> &RecordId {
        &self.0
    }
}

/// Joins pieces of SQL. A record of a newer format never counts as `expired`.
///
/// Every write returns `durably`, which makes its own transaction wait for the disk and for any
/// synchronous standby, whatever the session's default is. It leaves a stronger setting alone.
macro_rules! sql {
    // Not `now()`, which stands still in a caller's transaction.
    (@ now) => { "(date_part('epoch', statement_timestamp()) * 1000)::bigint" };
    (@ expired) => {
        sql!("(r.format IN (1, 2) AND r.expires_at IS NOT NULL AND r.expires_at <= " now ")")
    };
    (@ head) => {
        sql!("format, state, owner, fingerprint, started_at, lease_until, retain, note, " now)
    };
    (@ durably) => {
        "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
            THEN set_config('synchronous_commit', 'on', true) END"
    };
    (@ live) => { sql!(" FROM {schema}memo_records r WHERE NOT " expired) };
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

pub(super) use sql;

/// For the first few ids of a range. The planner takes a range that has grown since its last
/// statistics for a small one, and would read and sort all of it for each batch.
const IN_INDEX_ORDER: &str = "SET LOCAL enable_sort = off;";
/// For all of a range, whose size decides the plan. Until the table is vacuumed, going by the index
/// reads a page for each row.
const PLANNED_FOR_RANGE: &str = "SET LOCAL plan_cache_mode = force_custom_plan;
    SET LOCAL enable_seqscan = on; SET LOCAL jit = off;";

/// A replay only reads. A rival that commits after this statement began is seen by the next one.
async fn insert(
    session: &mut Session<'_>,
    id: &RecordId,
    draft: &Draft<'_>,
) -> Result<Insertion, Error> {
    const SQL: &str = sql!(
        "WITH found AS (SELECT " head ", value" live " AND id = $1),
        inserted AS (
            INSERT INTO {schema}memo_records (id, format, started_at, " drafted ")
            SELECT $1, $10, " now ", " draft " WHERE NOT EXISTS (SELECT FROM found)
            ON CONFLICT DO NOTHING RETURNING " durably ")
        SELECT * FROM found
        UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM inserted"
    );
    const CLEAR: &str =
        sql!("DELETE FROM {schema}memo_records r WHERE id = $1 AND " expired " RETURNING " durably);
    let rows = session
        .run(with_draft(SQL, id, draft).bind(id.format()))
        .await?;
    match rows.first() {
        None => {
            // Or an expired record is in the way. That is too rare to slow every claim down for.
            session
                .run(Statement::new(CLEAR).bind(id.as_bytes()))
                .await?;
            Ok(Insertion::Contended)
        }
        Some(row) if column::<Option<i16>>(row, 0)?.is_none() => Ok(Insertion::Inserted),
        Some(row) => read(row).map(Insertion::Exists),
    }
}

pub(super) fn replacement<'a>(
    id: &'a RecordId,
    expect: Expect,
    draft: &Draft<'a>,
) -> Statement<'a> {
    const SQL: &str = sql!(
        "UPDATE {schema}memo_records r SET (" drafted ") = (" draft ")
        WHERE id = $1" [expected "$10" "$11"] " RETURNING owner, " durably
    );
    expecting(with_draft(SQL, id, draft), expect)
}

async fn replace(
    session: &mut Session<'_>,
    id: &RecordId,
    expect: Expect,
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    Ok(!session
        .run(replacement(id, expect, draft))
        .await?
        .is_empty())
}

pub(super) async fn insert_all(
    mut session: Session<'_>,
    writes: &[(RecordId, OwnedDraft)],
) -> WriteResults<Insertion> {
    const SQL: &str = sql!(
        "WITH writes AS (
            SELECT * FROM " [each ", $10" ", w10"] " LEFT JOIN LATERAL (
                SELECT " head ", value" live " AND id = w_id LIMIT 1) found ON true),
        inserted AS (
            INSERT INTO {schema}memo_records (id, format, started_at, " drafted ")
            SELECT w_id, w10, " now ", " each_draft " FROM writes WHERE format IS NULL ORDER BY w_id
            ON CONFLICT DO NOTHING RETURNING id, owner, " durably ")
        SELECT " head ", value, (w_id, w3) IN (SELECT id, owner FROM inserted)
        FROM writes ORDER BY place"
    );
    if let [(id, draft)] = writes {
        return Ok(vec![Ok(insert(&mut session, id, &draft.as_draft()).await?)]);
    }
    let formats: Vec<_> = writes.iter().map(|(id, _)| id.format()).collect();
    let rows = session.run(with_drafts(SQL, writes).bind(formats)).await?;
    let mut answers = Vec::with_capacity(writes.len());
    for (row, (id, draft)) in rows.iter().zip(writes) {
        answers.push(match (column::<Option<i16>>(row, 0)?, column(row, 10)?) {
            (Some(_), _) => read(row).map(Insertion::Exists),
            (None, true) => Ok(Insertion::Inserted),
            (None, false) => insert(&mut session, id, &draft.as_draft()).await,
        });
    }
    Ok(answers)
}

pub(super) async fn replace_all(
    mut session: Session<'_>,
    writes: &[((RecordId, Expect), OwnedDraft)],
) -> WriteResults<bool> {
    const SQL: &str = sql!(
        "UPDATE {schema}memo_records r SET (" drafted ") = (" each_draft ")
        FROM " [each ", $10, $11" ", w10, w11"] "
        WHERE id = ANY ($1) AND id = w_id" [expected "w10" "w11"] " RETURNING place, " durably
    );
    if let [((id, expect), draft)] = writes {
        let replaced = replace(&mut session, id, *expect, &draft.as_draft()).await?;
        return Ok(vec![Ok(replaced)]);
    }
    let expected = writes
        .iter()
        .map(|((_, expect), _)| (expect.owner.0, expect.state as i16));
    let (owners, states): (Vec<_>, Vec<_>) = expected.unzip();
    let statement = with_drafts(SQL, writes).bind(owners).bind(states);
    let mut answers = vec![Ok(false); writes.len()];
    for row in session.run(statement).await? {
        answers[column::<i64>(&row, 0)? as usize - 1] = Ok(true);
    }
    // A statement changes a row once, so any other write to the same record has yet to be tried.
    for (place, ((id, expect), draft)) in writes.iter().enumerate() {
        let is_repeat = || writes.iter().filter(|(other, _)| other.id() == id).count() > 1;
        if answers[place] == Ok(false) && is_repeat() {
            answers[place] = replace(&mut session, id, *expect, &draft.as_draft()).await;
        }
    }
    Ok(answers)
}

pub(super) async fn remove(
    session: &mut Session<'_>,
    id: &RecordId,
    expect: Expect,
) -> Result<bool, Error> {
    const SQL: &str = sql!(
        "DELETE FROM {schema}memo_records r WHERE id = $1" [expected "$2" "$3"]
        " RETURNING " durably
    );
    let statement = expecting(Statement::new(SQL).bind(id.as_bytes()), expect);
    Ok(!session.run(statement).await?.is_empty())
}

pub(super) async fn get(session: &mut Session<'_>, id: &RecordId) -> Result<Option<Stored>, Error> {
    let statement = Statement::new(sql!("SELECT " head ", value" live " AND id = $1"));
    let rows = session.run(statement.bind(id.as_bytes())).await?;
    rows.first().map(read).transpose()
}

pub(super) async fn get_many(
    session: &mut Session<'_>,
    ids: &[RecordId],
) -> Result<Vec<Option<Stored>>, Error> {
    const SQL: &str = sql!(
        "SELECT found.*, place FROM unnest($1) WITH ORDINALITY AS w (w_id, place),
            LATERAL (SELECT " head ", value" live " AND id = w_id LIMIT 1) found"
    );
    let wanted: Vec<_> = ids.iter().map(RecordId::as_bytes).collect();
    let mut records = vec![None; ids.len()];
    for row in session.run(Statement::new(SQL).bind(wanted)).await? {
        records[column::<i64>(&row, 10)? as usize - 1] = Some(read(&row)?);
    }
    Ok(records)
}

pub(super) async fn scan(session: &mut Session<'_>, scan: &Scan) -> Result<Batch, Error> {
    let sql = match scan.unfinished_only {
        true => sql!("SELECT " head ", ''::bytea, id" live
            " AND state <> 1 AND id > $1 AND id < $2 ORDER BY id LIMIT $3"),
        false => sql!("SELECT " head ", ''::bytea, id" live
            " AND id > $1 AND id < $2 ORDER BY id LIMIT $3"),
    };
    let (after, before) = scan.range();
    let statement = Statement::new(sql).bind(after).bind(&*before);
    let rows = session
        .run_with(IN_INDEX_ORDER, statement.bind(scan.size as i64))
        .await?;
    let record = |row| Ok((RecordId::from_bytes(column(row, 10)?), read(row)?));
    Ok(scan.batch(rows.iter().map(record).collect::<Result<_, Error>>()?))
}

/// The first count looks only at ids, and the second finds only what is waiting to be purged.
pub(super) async fn count(session: &mut Session<'_>, prefix: &[u8]) -> Result<Option<u64>, Error> {
    const SQL: &str = sql!(
        "SELECT (SELECT count(*) FROM {schema}memo_records WHERE id > $1 AND id < $2)
            - (SELECT count(*) FROM {schema}memo_records r WHERE id > $1 AND id < $2 AND " expired ")"
    );
    let end = backend::end_of_prefix(prefix);
    let rows = session
        .run_with(
            PLANNED_FOR_RANGE,
            Statement::new(SQL).bind(prefix).bind(&*end),
        )
        .await?;
    column(&rows[0], 0).map(|count: i64| Some(count.unsigned_abs()))
}

/// Each write turns `synchronous_commit` on for itself, so that setting does not matter.
pub(super) async fn check_durability(session: &mut Session<'_>) -> Result<(), Error> {
    let rows = session
        .run(Statement::new("SELECT current_setting('fsync')::bool"))
        .await?;
    let message = "this PostgreSQL server could lose records: fsync is off";
    match column(&rows[0], 0)? {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::NotDurable, message)),
    }
}

pub(super) async fn purge(session: &mut Session<'_>, limit: usize) -> Result<usize, Error> {
    const SQL: &str = sql!(
        "DELETE FROM {schema}memo_records WHERE id = ANY (ARRAY (
            SELECT id FROM {schema}memo_records r WHERE " expired "
            ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED)) RETURNING " durably
    );
    let removed = session.run(Statement::new(SQL).bind(limit as i64)).await?;
    Ok(removed.len())
}

pub(super) async fn clear(
    session: &mut Session<'_>,
    group: &[u8],
    limit: usize,
) -> Result<usize, Error> {
    const SQL: &str = sql!(
        "DELETE FROM {schema}memo_records WHERE id = ANY (ARRAY (
            SELECT id FROM {schema}memo_records WHERE id > $1 AND id < $2 AND format IN (1, 2)
            ORDER BY id LIMIT $3 FOR UPDATE)) RETURNING " durably
    );
    let end = backend::end_of_prefix(group);
    let statement = Statement::new(SQL).bind(group).bind(&*end);
    let removed = session
        .run_with(IN_INDEX_ORDER, statement.bind(limit as i64))
        .await?;
    Ok(removed.len())
}

/// A row and not a sequence, which can give a number again after a crash.
pub(super) async fn next_number(session: &mut Session<'_>) -> Result<u64, Error> {
    const SQL: &str = sql!(
        "INSERT INTO {schema}memo_counter AS c VALUES (1, 1)
        ON CONFLICT (id) DO UPDATE SET value = c.value + 1 RETURNING value, " durably
    );
    let rows = session.run(Statement::new(SQL)).await?;
    column(&rows[0], 0).map(i64::unsigned_abs)
}

pub(super) fn with_draft<'a>(
    sql: &'static str,
    id: &'a RecordId,
    draft: &Draft<'a>,
) -> Statement<'a> {
    Statement::new(sql)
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
fn with_drafts<'a, K: HasRecordId>(
    sql: &'static str,
    writes: &'a [(K, OwnedDraft)],
) -> Statement<'a> {
    fn array<'a, K, T>(writes: &'a [(K, OwnedDraft)], field: fn(Draft<'a>) -> T) -> Vec<T> {
        writes
            .iter()
            .map(|(_, draft)| field(draft.as_draft()))
            .collect()
    }
    let ids = writes.iter().map(|(target, _)| target.id().as_bytes());
    Statement::new(sql)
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

fn expecting(statement: Statement<'_>, expect: Expect) -> Statement<'_> {
    statement.bind(expect.owner.0).bind(expect.state as i16)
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
