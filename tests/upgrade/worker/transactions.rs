//! Calls in a transaction of the store's own database.

use memo_core::idempotency::Call;
use memo_core::idempotent;
use sqlx::{Connection, PgConnection};

use crate::STORE;
use crate::body::{self, Failure, Receipt, describe};
use crate::calls::{Order, order};

#[idempotent(name = "transaction", store = STORE, transaction = tx, key = key, skip(ending))]
fn in_sqlite(
    tx: &rusqlite::Transaction,
    key: &str,
    order: &Order,
    ending: &str,
) -> Result<Receipt, Failure> {
    let _ = (tx, order);
    body::run(ending)
}

#[idempotent(name = "transaction", store = STORE, transaction = tx, key = key, skip(ending))]
async fn in_postgres(
    tx: &mut PgConnection,
    key: &str,
    order: &Order,
    ending: &str,
) -> Result<Receipt, Failure> {
    let _ = (tx, order);
    body::run(ending)
}

pub fn transaction(shape: &str, key: &str, number: u32, ending: &str) -> String {
    let order = order(number, None);
    let call = Call::new(&STORE, "transaction", key).arguments(&order);
    let result = match STORE.sqlite_file() {
        Some(file) => {
            let mut db = rusqlite::Connection::open(file).unwrap();
            let tx = db.transaction().unwrap();
            let result = match shape {
                "attribute" => in_sqlite(&tx, key, &order, ending),
                _ => call.run_in(&tx, |_| body::run(ending)),
            };
            tx.commit().unwrap();
            result
        }
        None => crate::runtime().block_on(async {
            let url = crate::url();
            let (url, _) = url.rsplit_once("namespace=").unwrap();
            let mut db = PgConnection::connect(url).await.unwrap();
            let mut tx = db.begin().await.unwrap();
            let result = match shape {
                "attribute" => in_postgres(&mut tx, key, &order, ending).await,
                _ => {
                    call.run_in_async(&mut tx, |_| Box::pin(std::future::ready(body::run(ending))))
                        .await
                }
            };
            tx.commit().await.unwrap();
            result
        }),
    };
    describe(result.map(Receipt::summary))
}
