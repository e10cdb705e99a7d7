//! How much concurrent callers gain by sharing commits, with `synchronous = FULL`.

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::Store;
use rusqlite::{Connection, Transaction};

use crate::{CENTS, compare, on_tasks, pay_each, pay_on_threads, time_twice};

#[idempotent(name = "order", store = store, transaction = tx, key = id)]
fn order(store: &Store, tx: &Transaction, id: &str, cents: u64) -> Result<u64, Error> {
    Ok(cents)
}

pub fn run() {
    let (folder, runtime) = (
        tempfile::tempdir().unwrap(),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let path = folder.path().join("records.db");
    let store = Store::open(format!("sqlite://{}", path.display())).unwrap();
    let (mut stores, mut connection) = (vec![store.clone(); 64], Connection::open(path).unwrap());
    let mut order_one = |key: &String| {
        let tx = connection.transaction().unwrap();
        assert_eq!(order(&store, &tx, key, CENTS), Ok(CENTS));
        tx.commit().unwrap();
    };
    compare(
        "SQLite",
        7,
        3_200,
        &mut [
            ("one caller", &mut |keys| pay_on_threads(1, &store, keys)),
            ("64 tasks", &mut |keys| {
                on_tasks(&runtime, &mut stores, keys, pay_each)
            }),
            ("64 threads", &mut |keys| pay_on_threads(64, &store, keys)),
            ("one caller, transaction = tx", &mut |keys| {
                time_twice(keys, || keys.iter().for_each(&mut order_one))
            }),
        ],
    );
}
