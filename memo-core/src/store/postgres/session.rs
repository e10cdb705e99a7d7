//! Sending a statement so that it relies on nothing that a pooler could take away or pass on.
//!
//! A pooler may give each transaction another server session. A prepared statement would then be
//! missing, or another client's would run under its name. sqlx prepares even an unnamed statement in
//! a transaction of its own, so behind a pooler a statement goes as text, in one message.

use std::fmt::Write;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, Connection, Encode, PgConnection, Postgres, Row, Type};

use super::Schema;
use super::failure::failure;
use crate::store::{Error, ErrorKind};

/// How statements travel on a connection.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Prepared,
    Text,
}

impl Protocol {
    /// Asks the server whether it received the client's own startup message, where sqlx always sets
    /// `extra_float_digits`. A pooler sends one of its own.
    pub(super) async fn probe(connection: &mut PgConnection) -> Result<Protocol, Error> {
        // Reading `pg_settings` is slow, and the default value needs no second look.
        const SQL: &str = "SELECT CASE current_setting('extra_float_digits') WHEN '1' THEN false
            ELSE (SELECT source = 'client' FROM pg_catalog.pg_settings
                WHERE name = 'extra_float_digits') END";
        let is_direct = sqlx::raw_sql(SQL).fetch_one(connection).await;
        match is_direct.and_then(|row| row.try_get(0)).map_err(failure)? {
            true => Ok(Protocol::Prepared),
            false => Ok(Protocol::Text),
        }
    }

    /// For a connection of the user's. One that holds prepared statements is known to keep them.
    pub(crate) async fn of(connection: &mut PgConnection) -> Result<Protocol, Error> {
        match connection.cached_statements_size() {
            0 => Protocol::probe(connection).await,
            _ => Ok(Protocol::Prepared),
        }
    }
}

/// A connection, with all that a statement needs to know about it.
pub(crate) struct Session<'a> {
    pub connection: &'a mut PgConnection,
    pub protocol: Protocol,
    pub schema: &'a Schema,
}

/// SQL with `{schema}` before each table and `$1`, `$2`, ... for its parameters.
pub(crate) struct Statement<'a> {
    sql: &'static str,
    parameters: Vec<Box<dyn Parameter + 'a>>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(sql: &'static str) -> Statement<'a> {
        let parameters = Vec::with_capacity(12);
        Statement { sql, parameters }
    }

    pub(super) fn bind(mut self, parameter: impl Parameter + 'a) -> Statement<'a> {
        self.parameters.push(Box::new(parameter));
        self
    }

    pub(crate) fn write_with_literals(&self, text: &mut String) {
        let mut pieces = self.sql.split('$');
        text.extend(pieces.next());
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = piece[..piece.len() - rest.len()].parse::<usize>();
            self.parameters[number.expect("each $ has a number") - 1].write_literal(text);
            text.push_str(rest);
        }
    }
}

impl Session<'_> {
    /// Runs a statement in a transaction of its own, unless the caller has one open.
    pub(super) async fn run(&mut self, statement: Statement<'_>) -> Result<Vec<PgRow>, Error> {
        match self.protocol {
            Protocol::Prepared => run_prepared(self.connection, self.schema, statement).await,
            Protocol::Text => self.run_as_text("", statement).await,
        }
    }

    /// Runs a statement under `SET LOCAL` settings, which end with it.
    pub(super) async fn run_with(
        &mut self,
        settings: &str,
        statement: Statement<'_>,
    ) -> Result<Vec<PgRow>, Error> {
        if self.protocol == Protocol::Text {
            return self.run_as_text(settings, statement).await;
        }
        let begin = AssertSqlSafe(format!("BEGIN; {settings}"));
        let mut transaction = self.connection.begin_with(begin).await.map_err(failure)?;
        let rows = run_prepared(&mut transaction, self.schema, statement).await?;
        transaction.commit().await.map_err(failure)?;
        Ok(rows)
    }

    /// The statements of one message share a transaction, which ends the settings with it.
    async fn run_as_text(
        &mut self,
        settings: &str,
        statement: Statement<'_>,
    ) -> Result<Vec<PgRow>, Error> {
        let mut text = String::new();
        if !self.connection.is_in_transaction() {
            // The server should give up before the client does.
            text += "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
                SET LOCAL statement_timeout = '4s';";
        }
        // sqlx reads no other form.
        text += "SET LOCAL bytea_output = hex;";
        text += settings;
        statement.write_with_literals(&mut text);
        let query = sqlx::raw_sql(AssertSqlSafe(self.schema.qualify(&text)));
        query
            .fetch_all(&mut *self.connection)
            .await
            .map_err(failure)
    }
}

async fn run_prepared(
    connection: &mut PgConnection,
    schema: &Schema,
    statement: Statement<'_>,
) -> Result<Vec<PgRow>, Error> {
    let mut arguments = PgArguments::default();
    for parameter in &statement.parameters {
        parameter.add_to(&mut arguments)?;
    }
    let query = sqlx::query_with(AssertSqlSafe(schema.qualify(statement.sql)), arguments);
    query.fetch_all(connection).await.map_err(failure)
}

/// A value that can travel by either protocol.
pub(super) trait Parameter: Send + Sync {
    fn add_to(&self, arguments: &mut PgArguments) -> Result<(), Error>;
    fn write_literal(&self, text: &mut String);
}

impl<T> Parameter for T
where
    T: Literal + for<'q> Encode<'q, Postgres> + Type<Postgres> + Send + Sync,
{
    fn add_to(&self, arguments: &mut PgArguments) -> Result<(), Error> {
        let added = arguments.add(self);
        added.map_err(|error| Error::new(ErrorKind::InvalidInput, error))
    }

    fn write_literal(&self, text: &mut String) {
        text.push_str("CAST (");
        self.write(text);
        let _ = write!(text, " AS {})", T::type_info());
    }
}

/// A value in SQL. Users' text and bytes go in hexadecimal, so nothing in them can be read as SQL.
pub(super) trait Literal {
    fn write(&self, text: &mut String);
}

impl Literal for i16 {
    fn write(&self, text: &mut String) {
        i64::from(*self).write(text);
    }
}

impl Literal for i64 {
    fn write(&self, text: &mut String) {
        let _ = write!(text, "{self}");
    }
}

impl Literal for &[u8] {
    fn write(&self, text: &mut String) {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let digits = self.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        text.push_str("decode('");
        text.extend(digits.map(|digit| char::from(DIGITS[usize::from(digit)])));
        text.push_str("', 'hex')");
    }
}

impl Literal for [u8; 16] {
    fn write(&self, text: &mut String) {
        self.as_slice().write(text);
    }
}

impl Literal for &str {
    fn write(&self, text: &mut String) {
        text.push_str("convert_from(");
        self.as_bytes().write(text);
        text.push_str(", 'UTF8')");
    }
}

impl<T: Literal> Literal for Option<T> {
    fn write(&self, text: &mut String) {
        match self {
            Some(value) => value.write(text),
            None => text.push_str("NULL"),
        }
    }
}

impl<T: Literal> Literal for Vec<T> {
    fn write(&self, text: &mut String) {
        text.push_str("ARRAY[");
        for (index, element) in self.iter().enumerate() {
            text.push_str(if index == 0 { "" } else { "," });
            element.write(text);
        }
        text.push(']');
    }
}
