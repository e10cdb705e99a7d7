use memo_core::{idempotent, store::Store};
use rusqlite::{Connection, Transaction};

use crate::{Failure, Request, Shop};

#[idempotent(name = "place_order", store = store, transaction = tx,
             key = request.id, scope = request.customer)]
fn place_order(store: &Store, tx: &Transaction, request: Request) -> Result<i64, Failure> {
    let order = "INSERT INTO food_orders (customer, meal) VALUES (?1, ?2)";
    tx.execute(order, (request.customer, request.meal))?;
    let number = tx.last_insert_rowid();
    tx.execute(
        "INSERT INTO shipping VALUES (?1, ?2)",
        (number, request.address),
    )?;
    Ok(number)
}

pub fn open(store: Store, path: &std::path::Path) -> Result<impl Shop, Failure> {
    let database = Connection::open(path)?;
    database.execute_batch(
        "CREATE TABLE IF NOT EXISTS food_orders (number INTEGER PRIMARY KEY, customer, meal);
         CREATE TABLE IF NOT EXISTS shipping (number, address CHECK (address <> ''));",
    )?;
    Ok((store, database))
}

impl Shop for (Store, Connection) {
    async fn order(&mut self, request: Request<'_>) -> Result<i64, Failure> {
        let (store, database) = self;
        let tx = database.transaction()?;
        let number = place_order(store, &tx, request);
        // Even a commit after a failure keeps nothing of the failed call.
        tx.commit()?;
        number
    }

    async fn rows(&mut self) -> Result<(i64, i64), Failure> {
        let counts = "SELECT (SELECT count(*) FROM food_orders), (SELECT count(*) FROM shipping)";
        Ok(self.1.query_row(counts, [], |row| row.try_into())?)
    }
}
