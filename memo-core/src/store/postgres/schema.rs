//! Finding the schema that holds the store's tables, and creating them if none does.
//!
//! A search path that goes by `$user`, as the default does, leads each role to another schema, so
//! it does not decide: such roles share the database's one store. Any other path is a choice.

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::failure::{column, failure};
use crate::store::{Error, ErrorKind};

// The lock's number spells "memo". Without it, two who create the tables at once could both fail,
// or each pick another schema.
const BEGIN_CREATION: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1835363695)";

const TABLES: &str = "\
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
);
";

/// What the store needs on each table.
const PRIVILEGES: [(&str, &[&str]); 2] = [
    ("memo_records", &["SELECT", "INSERT", "UPDATE", "DELETE"]),
    ("memo_counter", &["SELECT", "INSERT", "UPDATE"]),
];

/// The comment on a table that was created in a chosen schema. Others do not take it for theirs.
const CHOSEN: &str = "memo: for connections that choose this schema";

/// A row for each schema that is on the search path or has the table, in the path's order.
const SURVEY: &str = "
    SET LOCAL jit = off;
    SELECT nspname::text, place IS NOT NULL, nspname = current_user,
        nspname = 'public' OR nspname IN (SELECT rolname FROM pg_catalog.pg_roles),
        has_schema_privilege(n.oid, 'CREATE'),
        records.oid IS NOT NULL, counter.oid IS NOT NULL,
        has_schema_privilege(n.oid, 'USAGE'),
        obj_description(records.oid, 'pg_class'), current_setting('search_path'), current_user::text,
        (SELECT string_agg(privilege || ' ' || relname, ',')
            FROM (VALUES (records.oid, records.relname), (counter.oid, counter.relname)) t (oid, relname),
                unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
            WHERE NOT has_table_privilege(t.oid, privilege))
    FROM pg_catalog.pg_namespace n
    CROSS JOIN array_position(current_schemas(false), nspname) AS place
    LEFT JOIN pg_catalog.pg_class records
        ON records.relnamespace = n.oid AND records.relname = 'memo_records'
    LEFT JOIN pg_catalog.pg_class counter
        ON counter.relnamespace = n.oid AND counter.relname = 'memo_counter'
    WHERE place IS NOT NULL OR records.relpersistence <> 't'
    ORDER BY place, nspname";

/// The SQL that creates a PostgreSQL store's tables, for a migration tool. It is safe to run again.
///
/// The tables go in `schema`, which must exist, or else in the first one on the search path. With a
/// `role`, the SQL also grants it all that a store needs. Both names are quoted, so case counts.
///
/// ```
/// let sql = memo_core::store::postgres_schema(Some("public"), Some("billing"));
/// assert!(sql.contains(r#"ON "public".memo_records TO "billing";"#));
/// ```
pub fn postgres_schema(schema: Option<&str>, role: Option<&str>) -> String {
    let schema = schema.map_or_else(Schema::default, Schema::named);
    let grants = role.map(|role| schema.grants(role, true, |_, _| true));
    let grants = grants.into_iter().flatten().map(|grant| grant + "\n");
    schema.qualify(TABLES) + &grants.collect::<String>()
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Where the store's tables are. The default leaves that to each connection's search path.
#[derive(Clone, Default)]
pub(crate) struct Schema {
    /// The quoted name and a dot.
    prefix: String,
}

impl Schema {
    fn named(name: &str) -> Schema {
        let prefix = quoted(name) + ".";
        Schema { prefix }
    }

    /// Puts this schema in place of each `{schema}`.
    pub(crate) fn qualify(&self, sql: &str) -> String {
        sql.replace("{schema}", &self.prefix)
    }

    /// The full name of the table of records.
    pub(super) fn records(&self) -> String {
        self.qualify("{schema}memo_records")
    }

    /// The statements that give `role` each privilege on each table that it `lacks`.
    fn grants(
        &self,
        role: &str,
        lacks_usage: bool,
        lacks: impl Fn(&str, &str) -> bool,
    ) -> Vec<String> {
        let (prefix, role) = (&self.prefix, quoted(role));
        let name = prefix.strip_suffix('.').filter(|_| lacks_usage);
        let usage = name.map(|name| format!("GRANT USAGE ON SCHEMA {name} TO {role};"));
        let on_table = |(table, privileges): (&str, &[&str])| {
            let lacking = privileges
                .iter()
                .filter(|privilege| lacks(privilege, table));
            let lacking = lacking.copied().collect::<Vec<_>>().join(", ");
            (!lacking.is_empty()).then(|| format!("GRANT {lacking} ON {prefix}{table} TO {role};"))
        };
        usage
            .into_iter()
            .chain(PRIVILEGES.into_iter().filter_map(on_table))
            .collect()
    }

    /// Finds a store that exists, even for a role that may only read it.
    pub(super) async fn find(connection: &mut PgConnection) -> Result<Schema, Error> {
        let survey = Survey::take(connection).await?;
        let missing = || Error::new(ErrorKind::Other, "the database has no table memo_records");
        Ok(survey.store()?.ok_or_else(missing)?.schema.clone())
    }

    pub(super) async fn find_or_create(connection: &mut PgConnection) -> Result<Schema, Error> {
        // Looking first lets a role that may not create tables use those that exist.
        if let Some(found) = Survey::take(connection).await?.store()?
            && found.has_counter
        {
            return found.usable();
        }
        let begin = connection.begin_with(BEGIN_CREATION);
        let mut transaction = begin.await.map_err(failure)?;
        let survey = Survey::take(&mut transaction).await?;
        let (schema, sql) = match survey.store()? {
            Some(found) if found.has_counter => (found.usable()?, String::new()),
            Some(found) => (found.usable().and(found.for_creating())?, TABLES.into()),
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
    candidates: Vec<CandidateSchema>,
    is_chosen: bool,
}

struct CandidateSchema {
    schema: Schema,
    is_on_path: bool,
    is_own: bool,
    /// The default search path leads some role here.
    is_default: bool,
    may_create: bool,
    has_records: bool,
    has_counter: bool,
    may_use: bool,
    role: String,
    /// Such as `UPDATE memo_records,DELETE memo_counter`.
    lacking: String,
    was_chosen: bool,
}

impl Survey {
    async fn take(connection: &mut PgConnection) -> Result<Survey, Error> {
        let rows = sqlx::raw_sql(SURVEY).fetch_all(connection).await;
        let rows = rows.map_err(failure)?;
        let path: &str = rows.first().map_or(Ok(""), |row| column(row, 9))?;
        let candidates = rows.iter().map(CandidateSchema::read);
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

    fn store(&self) -> Result<Option<&CandidateSchema>, Error> {
        let stores = || self.candidates.iter().filter(|found| found.has_records);
        if self.is_chosen {
            return Ok(stores().find(|store| store.is_on_path));
        }
        let is_reached = |store: &&CandidateSchema| store.is_on_path || store.is_default;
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
            let message = "the table memo_records is missing, and search_path names no schema \
                that this role may create it in";
            Error::new(ErrorKind::Other, message)
        })?;
        home.for_creating()
    }
}

impl CandidateSchema {
    fn read(row: &PgRow) -> Result<CandidateSchema, Error> {
        Ok(CandidateSchema {
            schema: Schema::named(column(row, 0)?),
            is_on_path: column(row, 1)?,
            is_own: column(row, 2)?,
            is_default: column(row, 3)?,
            may_create: column(row, 4)?,
            has_records: column(row, 5)?,
            has_counter: column(row, 6)?,
            may_use: column(row, 7)?,
            role: column(row, 10)?,
            lacking: column::<Option<_>>(row, 11)?.unwrap_or_default(),
            was_chosen: column::<Option<&str>>(row, 8)? == Some(CHOSEN),
        })
    }

    /// A missing grant would otherwise show only after a body has run, or not at all.
    fn usable(&self) -> Result<Schema, Error> {
        let lacks =
            |privilege: &str, table: &str| self.lacking.contains(&format!("{privilege} {table}"));
        let grants = self.schema.grants(&self.role, !self.may_use, lacks);
        if grants.is_empty() {
            return Ok(self.schema.clone());
        }
        let message = format_args!(
            "this role may not use the database's store; have its owner run {} \
             or set search_path to a schema for a store of its own; \
             a program that only reads can open it with must_exist",
            grants.join(" ")
        );
        Err(Error::new(ErrorKind::Other, message))
    }

    fn for_creating(&self) -> Result<Schema, Error> {
        if self.may_create {
            return Ok(self.schema.clone());
        }
        let (table, _) = PRIVILEGES[usize::from(self.has_records)];
        let message = format_args!(
            "the table {}{table} is missing, and the role {} may not create it; \
             have a migration run the SQL of memo_core::store::postgres_schema",
            self.schema.prefix,
            quoted(&self.role)
        );
        Err(Error::new(ErrorKind::Other, message))
    }
}
