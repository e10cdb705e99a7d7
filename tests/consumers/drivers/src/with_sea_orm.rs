//! Teaching memo another driver: sea-orm.

use std::time::Duration;

use memo_core::idempotency::Transaction;
use memo_core::idempotent;
use memo_core::store::{self, Store};
use sea_orm::{
    ConnectionTrait, Database, DatabaseTransaction, DbBackend, DbErr, RuntimeErr, Statement,
    TransactionTrait,
};

use crate::{Error, ORDERS};

/// A type of this crate, which lets it implement memo's trait for sea-orm's transaction.
struct SeaOrm;

impl Transaction<SeaOrm> for &DatabaseTransaction {
    async fn execute_batch(&mut self, sql: &str) -> Result<(), store::Error> {
        self.execute_unprepared(sql)
            .await
            .map(drop)
            .map_err(failure)
    }

    async fn query_bytes(&mut self, sql: &str) -> Result<Option<Vec<u8>>, store::Error> {
        let statement = Statement::from_string(DbBackend::Postgres, sql);
        let row = self.query_one_raw(statement).await.map_err(failure)?;
        row.map(|row| row.try_get_by_index(0).map_err(failure))
            .transpose()
    }
}

fn failure(error: DbErr) -> store::Error {
    let code = match &error {
        DbErr::Exec(RuntimeErr::SqlxError(cause)) | DbErr::Query(RuntimeErr::SqlxError(cause)) => {
            cause.as_database_error().and_then(|refusal| refusal.code())
        }
        _ => None,
    };
    store::Error::from_sqlstate(code.as_deref(), &error)
}

#[idempotent(name = "sea-orm", store = store, transaction = tx, key = id)]
async fn order(
    store: &Store,
    tx: &DatabaseTransaction,
    id: &str,
    meal: &str,
) -> Result<u64, Error> {
    let insert = "INSERT INTO orders VALUES ($1)";
    let insert = Statement::from_sql_and_values(DbBackend::Postgres, insert, [meal.into()]);
    let inserted = tx.execute_raw(insert).await?;
    match meal {
        "sold out" => Err("it is sold out".into()),
        "stew" => std::future::pending().await,
        _ => Ok(inserted.rows_affected()),
    }
}

pub async fn check(store: &Store, url: &str) -> Result<(), Error> {
    let shop = Database::connect(url).await?;
    shop.execute_unprepared(ORDERS).await?;
    for _ in 0..2 {
        let tx = shop.begin().await?;
        assert_eq!(order(store, &tx, "a", "ramen").await?, 1);
        order(store, &tx, "b", "sold out").await.unwrap_err();
        tx.commit().await?;
    }

    let tx = shop.begin().await?;
    let stew = tokio::time::timeout(Duration::from_millis(200), order(store, &tx, "c", "stew"));
    stew.await.unwrap_err();
    // Either the rollback was sent in time, or this fails.
    let _ = tx.commit().await;

    let meals = Statement::from_string(DbBackend::Postgres, "SELECT array_agg(meal) FROM orders");
    let meals = shop.query_one_raw(meals).await?.ok_or("no row")?;
    assert_eq!(meals.try_get_by_index::<Vec<String>>(0)?, ["ramen"]);
    Ok(())
}
