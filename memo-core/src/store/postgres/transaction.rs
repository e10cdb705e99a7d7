//! The statements of a call in the caller's transaction.
//!
//! Each answers with one `bytea`, so that a driver need know nothing of their columns. A row is packed
//! into it by `record_send`: the number of fields, and then each one's type, length and bytes.

use super::failure::column;
use super::statements::{replacement, sql, with_draft};
use super::{Schema, Session, Statement};
use crate::store::backend::{self, Draft, Expect, Insertion, RecordId, Stored, damaged};
use crate::store::{Error, ErrorKind, Owner};

/// The caller's connection, on any driver.
pub(crate) trait Connection {
    fn schema(&self) -> &Schema;

    /// The first column of the first row.
    async fn query(&mut self, statement: Statement<'_>) -> Result<Option<Vec<u8>>, Error>;
}

impl Connection for Session<'_> {
    fn schema(&self) -> &Schema {
        self.schema
    }

    async fn query(&mut self, statement: Statement<'_>) -> Result<Option<Vec<u8>>, Error> {
        let rows = self.run(statement).await?;
        rows.first().map(|row| column(row, 0)).transpose()
    }
}

/// An insert that waits `max_wait` milliseconds for a rival, and then puts the caller's
/// `lock_timeout` back.
pub(crate) async fn claim(
    connection: &mut impl Connection,
    id: &RecordId,
    draft: &Draft<'_>,
    max_wait: i64,
) -> Result<Insertion, Error> {
    const SQL: &str = sql!(
        "WITH found AS (SELECT " head ", value" live " AND id = $1),
        timeout AS (
            SELECT current_setting('lock_timeout') AS callers,
                set_config('lock_timeout', $11::text, true)),
        inserted AS (
            INSERT INTO {schema}memo_records AS r (id, format, started_at, " drafted ")
            SELECT $1, $10, " now ", " draft " FROM timeout WHERE NOT EXISTS (SELECT FROM found)
            ON CONFLICT (id) DO UPDATE SET (format, started_at, " drafted ")
                = ($10, " now ", " draft ") WHERE " expired "
            RETURNING 1)
        SELECT record_send(ROW(count > 0,
            CASE WHEN to_regclass('memo_records') <> to_regclass($12)
                THEN has_table_privilege(to_regclass('memo_records'), 'SELECT') ELSE false END,
            found.*, set_config('lock_timeout', callers, true)))
        FROM timeout CROSS JOIN (SELECT count(*) FROM inserted) written LEFT JOIN found ON true"
    );
    let table = connection.schema().records();
    let statement = with_draft(SQL, id, draft).bind(id.format());
    let row = connection.query(statement.bind(max_wait).bind(&*table));
    let row = row.await?.unwrap_or_default();
    let mut fields = PackedRow(row.get(4..).unwrap_or_default());
    let (is_inserted, sees_second_store) = (fields.fixed()? == [1], fields.fixed()? == [1]);
    if sees_second_store {
        refuse_second_store(connection, id).await?;
    }
    match fields.optional()? {
        Some(format) => fields.record(format).map(Insertion::Exists),
        None if is_inserted => Ok(Insertion::Inserted),
        None => Ok(Insertion::Contended),
    }
}

/// For a search path that shows another table of records than the store's. If calls of this name
/// are recorded there, this one may be too.
async fn refuse_second_store(connection: &mut impl Connection, id: &RecordId) -> Result<(), Error> {
    const SQL: &str = sql!(
        "SELECT textsend((pg_identify_object('pg_class'::regclass, tableoid, 0)).identity)
        FROM memo_records r WHERE id > $1 AND id < $2 AND NOT " expired " LIMIT 1"
    );
    let start = id.name_prefix();
    let end = backend::end_of_prefix(start);
    let statement = Statement::new(SQL).bind(start).bind(&*end);
    let Some(table) = connection.query(statement).await? else {
        return Ok(());
    };
    let message = format_args!(
        "{:?} has records in {}, which is on the transaction's search_path, but the store is {}; \
         merge the two, or open the store on the other schema",
        id.name(),
        String::from_utf8_lossy(&table),
        connection.schema().records(),
    );
    Err(Error::new(ErrorKind::InvalidInput, message))
}

pub(crate) async fn replace(
    connection: &mut impl Connection,
    id: &RecordId,
    expect: Expect,
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    let row = connection.query(replacement(id, expect, draft)).await?;
    Ok(row.is_some())
}

/// What is left of a packed row.
struct PackedRow<'a>(&'a [u8]);

impl<'a> PackedRow<'a> {
    fn record(&mut self, format: [u8; 2]) -> Result<Stored, Error> {
        backend::check_format(i16::from_be_bytes(format))?;
        Ok(Stored {
            state: i16::from_be_bytes(self.fixed()?).try_into()?,
            owner: Owner(self.fixed()?),
            fingerprint: self.fixed()?,
            started_at: i64::from_be_bytes(self.fixed()?),
            lease_until: i64::from_be_bytes(self.fixed()?),
            retain: self.optional()?.map(i64::from_be_bytes),
            note: String::from_utf8_lossy(self.next()?.unwrap_or_default()).into(),
            read_at: i64::from_be_bytes(self.fixed()?),
            value: self.next()?.unwrap_or_default().into(),
        })
    }

    fn next(&mut self) -> Result<Option<&'a [u8]>, Error> {
        let cut_short = || damaged("its row is cut short");
        let (&[.., a, b, c, d], rest) = self.0.split_first_chunk::<8>().ok_or_else(cut_short)?;
        self.0 = rest;
        // The length of a null is -1.
        let length = usize::try_from(i32::from_be_bytes([a, b, c, d])).ok();
        let field = length.map(|length| self.0.split_off(..length).ok_or_else(cut_short));
        field.transpose()
    }

    fn optional<const N: usize>(&mut self) -> Result<Option<[u8; N]>, Error> {
        let field = self.next()?.map(TryInto::try_into);
        field.transpose().map_err(damaged)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        self.optional()?.ok_or_else(|| damaged("a field is null"))
    }
}
