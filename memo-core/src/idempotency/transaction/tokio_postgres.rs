//! Joining a `tokio-postgres` transaction. It queues a statement at the first poll, so a call that is
//! dropped is always rolled back.

use super::postgres::Transaction;
use crate::store::Error;

macro_rules! transactions {
    ($($type:ty),*) => {$(
        impl Transaction for $type {
            async fn execute_batch(&mut self, sql: &str) -> Result<(), Error> {
                self.batch_execute(sql).await.map_err(failure)
            }

            async fn query_bytes(&mut self, sql: &str) -> Result<Option<Vec<u8>>, Error> {
                // Unlike `query`, it takes one round trip and prepares nothing.
                let rows = self.query_typed(sql, &[]).await.map_err(failure)?;
                rows.first().map(|row| row.try_get(0).map_err(failure)).transpose()
            }
        }
    )*};
}

transactions!(
    &tokio_postgres::Transaction<'_>,
    &mut tokio_postgres::Transaction<'_>
);

fn failure(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(refusal) => Error::from_sqlstate(Some(refusal.code().code()), refusal.message()),
        None => Error::from_sqlstate(None, error),
    }
}
