//! Finding the schema that holds the store's tables, and creating them if none does.
//!
//! A search path that goes by `$user`, as the default does, leads each role to another schema, so
//! it does not decide: such roles share the database's one store. Any other path is a choice.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::statements::{column, failure};
use crate::store::{Error, ErrorKind};

// The lock's number spells "memo". Without it, two who create the tables at once could both fail,
// or each pick another schema.
const BEGIN_CREATION: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1835363695)";

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS {schema}memo_records (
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
    CREATE INDEX IF NOT EXISTS memo_records_expiry ON {schema}memo_records (expires_at)
        WHERE expires_at IS NOT NULL;
    CREATE INDEX IF NOT EXISTS memo_records_unfinished ON {schema}memo_records (id)
        WHERE state <> 1;
    CREATE TABLE IF NOT EXISTS {schema}memo_counter (
        id smallint PRIMARY KEY,
        value bigint NOT NULL
    );";

/// The comment on a table that was created in a chosen schema. Others do not take it for theirs.
const CHOSEN: &str = "memo: for connections that choose this schema";

/// A row for each schema that is on the search path or has the table, in the path's order.
const SURVEY: &str = "
    SET LOCAL jit = off;
    SELECT nspname::text, place IS NOT NULL, nspname = current_user,
        nspname = 'public' OR nspname IN (SELECT rolname FROM pg_catalog.pg_roles),
        has_schema_privilege(n.oid, 'CREATE'),
        records.oid IS NOT NULL, counter.oid IS NOT NULL,
        has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(records.oid, 'SELECT') IS TRUE,
        obj_description(records.oid, 'pg_class'), current_setting('search_path')
    FROM pg_catalog.pg_namespace n
    CROSS JOIN array_position(current_schemas(false), nspname) AS place
    LEFT JOIN pg_catalog.pg_class records
        ON records.relnamespace = n.oid AND records.relname = 'memo_records'
    LEFT JOIN pg_catalog.pg_class counter
        ON counter.relnamespace = n.oid AND counter.relname = 'memo_counter'
    WHERE place IS NOT NULL OR records.relpersistence <> 't'
    ORDER BY place, nspname";

/// Where the store's tables are. The default leaves that to each connection's search path.
#[derive(Clone, Default)]
pub(crate) struct Schema {
    /// The quoted name and a dot.
    prefix: String,
}

impl Schema {
    fn named(name: &str) -> Schema {
        let prefix = format!("\"{}\".", name.replace('"', "\"\""));
        Schema { prefix }
    }

    /// Puts this schema in place of each `{schema}`.
    pub(super) fn qualify(&self, sql: &str) -> String {
        sql.replace("{schema}", &self.prefix)
    }

    /// The full name of the table of records.
    pub(super) fn records(&self) -> String {
        self.qualify("{schema}memo_records")
    }

    pub(super) async fn find_or_create(connection: &mut PgConnection) -> Result<Schema, Error> {
        // Looking first lets a role that may not create tables use those that exist.
        if let Some(found) = Survey::take(connection).await?.store()?
            && found.has_counter
        {
            return found.readable();
        }
        let begin = connection.begin_with(BEGIN_CREATION);
        let mut transaction = begin.await.map_err(failure)?;
        let survey = Survey::take(&mut transaction).await?;
        let (schema, sql) = match survey.store()? {
            Some(found) if found.has_counter => (found.readable()?, String::new()),
            Some(found) => (found.readable()?, TABLES.into()),
            None if survey.is_chosen => {
                let mark = format!("COMMENT ON TABLE {{schema}}memo_records IS '{CHOSEN}'");
                (survey.home()?, format!("{TABLES}{mark}"))
            }
            None => (survey.home()?, TABLES.into()),
        };
        let create = sqlx::raw_sql(AssertSqlSafe(schema.qualify(&sql)));
        create.execute(&mut *transaction).await.map_err(failure)?;
        transaction.commit().await.map_err(failure)?;
        Ok(schema)
    }
}

struct Survey {
    candidates: Vec<Candidate>,
    is_chosen: bool,
}

struct Candidate {
    schema: Schema,
    is_on_path: bool,
    is_own: bool,
    /// The default search path leads some role here.
    is_default: bool,
    may_create: bool,
    has_records: bool,
    has_counter: bool,
    may_read: bool,
    was_chosen: bool,
}

impl Survey {
    async fn take(connection: &mut PgConnection) -> Result<Survey, Error> {
        let rows = sqlx::raw_sql(SURVEY).fetch_all(connection).await;
        let rows = rows.map_err(failure)?;
        let path: &str = rows.first().map_or(Ok(""), |row| column(row, 9))?;
        let candidates = rows.iter().map(Candidate::read);
        let candidates: Vec<_> = candidates.collect::<Result<_, _>>()?;
        let user = path.split(',').position(|entry| entry.contains("$user"));
        let first = candidates.iter().find(|candidate| candidate.is_on_path);
        let is_chosen = match user {
            None => true,
            Some(0) => false,
            Some(_) => first.is_some_and(|first| !first.is_default),
        };
        Ok(Survey {
            candidates,
            is_chosen,
        })
    }

    fn store(&self) -> Result<Option<&Candidate>, Error> {
        let stores = || self.candidates.iter().filter(|found| found.has_records);
        if self.is_chosen {
            return Ok(stores().find(|store| store.is_on_path));
        }
        let is_reached = |store: &&Candidate| store.is_on_path || store.is_default;
        let mut found: Vec<_> = stores().filter(is_reached).collect();
        if found.is_empty() {
            found.extend(stores().filter(|store| !store.was_chosen));
        }
        if found.len() > 1 {
            let tables: Vec<_> = found.iter().map(|store| store.schema.records()).collect();
            let message = format_args!(
                "the database has more than one store, so a key could run in each: {}; \
                 merge them, or set search_path to the schema of the one to use",
                tables.join(" and ")
            );
            return Err(Error::new(ErrorKind::Other, message));
        }
        Ok(found.pop())
    }

    /// Where to create the tables: if possible, where every role's search path finds them.
    fn home(&self) -> Result<Schema, Error> {
        let path = || self.candidates.iter().filter(|schema| schema.is_on_path);
        let shared = path().find(|schema| !self.is_chosen && !schema.is_own && schema.may_create);
        let home = shared.or(path().next()).ok_or_else(|| {
            let message = "search_path names no schema that this role may create the tables in";
            Error::new(ErrorKind::Other, message)
        })?;
        Ok(home.schema.clone())
    }
}

impl Candidate {
    fn read(row: &PgRow) -> Result<Candidate, Error> {
        Ok(Candidate {
            schema: Schema::named(column(row, 0)?),
            is_on_path: column(row, 1)?,
            is_own: column(row, 2)?,
            is_default: column(row, 3)?,
            may_create: column(row, 4)?,
            has_records: column(row, 5)?,
            has_counter: column(row, 6)?,
            may_read: column(row, 7)?,
            was_chosen: column::<Option<&str>>(row, 8)? == Some(CHOSEN),
        })
    }

    fn readable(&self) -> Result<Schema, Error> {
        if self.may_read {
            return Ok(self.schema.clone());
        }
        let message = self.schema.qualify(
            "this role may not use the database's store; GRANT it USAGE on the schema, and SELECT, \
             INSERT, UPDATE and DELETE on {schema}memo_records and {schema}memo_counter, \
             or set search_path to a schema for a store of its own",
        );
        Err(Error::new(ErrorKind::Other, message))
    }
}
