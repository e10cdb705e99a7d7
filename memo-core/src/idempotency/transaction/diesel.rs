//! Joining a transaction on diesel's PostgreSQL connection, pooled or not.

use diesel::connection::LoadConnection;
use diesel::deserialize::{self, QueryableByName};
use diesel::pg::Pg;
use diesel::row::{NamedRow, Row};
use diesel::sql_types::Binary;
use diesel::{OptionalExtension, RunQueryDsl};

use super::postgres::Transaction;
use crate::store::Error;

impl<C: LoadConnection<Backend = Pg>> Transaction<Pg> for &mut C {
    async fn execute_batch(&mut self, sql: &str) -> Result<(), Error> {
        self.batch_execute(sql).map_err(failure)
    }

    async fn query_bytes(&mut self, sql: &str) -> Result<Option<Vec<u8>>, Error> {
        let row = diesel::sql_query(sql).get_result(*self).optional();
        Ok(row.map_err(failure)?.map(|FirstColumn(bytes)| bytes))
    }
}

struct FirstColumn(Vec<u8>);

impl QueryableByName<Pg> for FirstColumn {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<FirstColumn> {
        Row::get_value::<Binary, _, _>(row, 0).map(FirstColumn)
    }
}

fn failure(error: diesel::result::Error) -> Error {
    let code = match &error {
        diesel::result::Error::DatabaseError(_, refusal) => refusal.sqlstate(),
        _ => None,
    };
    Error::from_sqlstate(code.as_ref().map(|code| code.as_str()), error)
}
