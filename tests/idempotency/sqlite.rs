//! What is particular to SQLite: its file, and joining a `rusqlite` transaction.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::{ErrorKind, Store};
use rusqlite::{Connection, Transaction};

use crate::bad_input::{assert_cannot_open, assert_newer_format_is_refused};
use crate::support::*;

#[idempotent(name = "pay", store = store, transaction = tx, key = id, max_wait = wait, skip(wait))]
fn order(
    store: &Store,
    tx: &Transaction,
    id: &str,
    meal: &str,
    wait: Duration,
) -> Result<i64, Failure> {
    tx.execute("INSERT INTO orders VALUES (?1)", [meal])
        .unwrap();
    match meal {
        "sold out" => Err(Failure::TimedOut),
        "on fire" => panic!("in the body"),
        _ => Ok(tx.last_insert_rowid()),
    }
}

#[idempotent(name = "pair", store = store, transaction = tx, key = id)]
fn order_pair(store: &Store, tx: &mut Transaction<'_>, id: &str) -> Result<i64, Failure> {
    tx.savepoint().unwrap().commit().unwrap();
    order(store, tx, "first", "soup", PATIENCE)?;
    order(store, tx, "second", id, PATIENCE)
}

fn shop() -> (Place, Store, Connection) {
    let place = Place::sqlite();
    let (store, shop) = (place.open(), connect(&place));
    shop.execute("CREATE TABLE orders (meal TEXT)", []).unwrap();
    (place, store, shop)
}

fn connect(place: &Place) -> Connection {
    Connection::open(place.file()).unwrap()
}

fn rows(connection: &Connection, table: &str) -> i64 {
    let count = format!("SELECT count(*) FROM {table}");
    connection.query_row(&count, [], |row| row.get(0)).unwrap()
}

#[test]
fn the_record_commits_or_rolls_back_with_the_rows() {
    let (_place, store, mut shop) = shop();
    let tx = shop.transaction().unwrap();
    assert_eq!(order(&store, &tx, "a", "soup", PATIENCE), Ok(1));
    tx.rollback().unwrap();
    assert_eq!((rows(&shop, "orders"), state(&store, "a")), (0, None));

    for _ in 0..2 {
        let tx = shop.transaction().unwrap();
        assert_eq!(order(&store, &tx, "a", "rice", PATIENCE), Ok(1));
        assert_eq!(
            order(&store, &tx, "a", "soup", PATIENCE),
            refused(Error::Mismatch)
        );
        tx.commit().unwrap();
    }
    assert_eq!((rows(&shop, "orders"), store.records().count()), (1, Ok(1)));
}

#[test]
fn a_failure_leaves_nothing_though_the_caller_commits() {
    let (_place, store, mut shop) = shop();
    let mut tx = shop.transaction().unwrap();
    tx.execute("INSERT INTO orders VALUES ('own')", []).unwrap();
    assert_eq!(
        order_pair(&store, &mut tx, "sold out"),
        Err(Failure::TimedOut)
    );
    assert!(catch_unwind(AssertUnwindSafe(|| order_pair(&store, &mut tx, "on fire"))).is_err());
    tx.commit().unwrap();
    assert_eq!((rows(&shop, "orders"), store.records().count()), (1, Ok(0)));
}

#[test]
fn concurrent_transactions_order_once() {
    let (place, store, shop) = shop();
    together(8, || {
        let mut shop = connect(&place);
        for id in 1..=10 {
            let tx = shop.transaction().unwrap();
            assert_eq!(
                order(&store, &tx, &id.to_string(), "soup", PATIENCE),
                Ok(id)
            );
            tx.commit().unwrap();
        }
    });
    assert_eq!(rows(&shop, "orders"), 10);
}

#[test]
fn a_busy_database_or_stale_snapshot_says_to_retry_the_transaction() {
    let (place, store, mut shop) = shop();
    let mut other = connect(&place);
    other.busy_timeout(Duration::from_secs(3600)).unwrap();
    let (first, second) = (shop.transaction().unwrap(), other.transaction().unwrap());
    let cause = |wait| match order(&store, &second, "a", "soup", wait) {
        Err(Failure::Refused(Error::RetryTransaction(cause))) => cause.kind(),
        other => panic!("{other:?}"),
    };
    order(&store, &first, "a", "soup", PATIENCE).unwrap();
    assert_eq!(cause(Duration::from_millis(20)), ErrorKind::Busy);
    assert_eq!(rows(&second, "orders"), 0);
    first.commit().unwrap();
    assert_eq!(cause(Duration::MAX), ErrorKind::Conflict);
    let timeout = second.pragma_query_value(None, "busy_timeout", |row| row.get(0));
    assert_eq!(timeout, Ok(3_600_000));
}

#[test]
fn a_transaction_on_another_database_is_explained() {
    let mut elsewhere = Connection::open_in_memory().unwrap();
    let (store, tx) = (Place::memory().open(), elsewhere.transaction().unwrap());
    let error = store_error(order(&store, &tx, "a", "soup", PATIENCE));
    assert!(
        error.to_string().contains("transaction's database"),
        "{error}"
    );
}

#[test]
fn a_locked_file_refuses_new_keys_and_still_replays() {
    let (place, store, shop) = shop();
    let ledger = Ledger::default();
    ledger.pay(call(&store, "a")).unwrap();
    shop.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(
        store_error(ledger.pay(call(&store, "b"))).kind(),
        ErrorKind::Busy
    );
    assert_eq!(ledger.pay(call(&place.open(), "a")), Ok(1));
}

#[test]
fn ordinary_calls_purge_expired_records() {
    let (place, store, mut shop) = shop();
    let ledger = Ledger::default();
    let expire_all = |shop: &Connection| shop.execute("UPDATE memo_records SET expires_at = 1", []);
    (0..1200).for_each(|key| drop(ledger.pay(call(&store, key))));
    expire_all(&shop).unwrap();
    let reopened = place.open();
    ledger.pay(call(&reopened, "new")).unwrap();
    eventually(|| rows(&shop, "memo_records") == 1);

    expire_all(&shop).unwrap();
    let tx = shop.transaction().unwrap();
    order(&store, &tx, "a", "soup", PATIENCE).unwrap();
    assert_eq!(rows(&tx, "memo_records"), 1);
}

#[test]
fn a_newer_record_is_not_absent() {
    let (place, store, shop) = shop();
    Ledger::default().pay(call(&store, "a")).unwrap();
    let upgrade = "UPDATE memo_records SET format = 3, expires_at = 1";
    shop.execute(upgrade, []).unwrap();
    assert_newer_format_is_refused(&place.open());
}

/// The bytes are spelled out from the documented format, which later releases must still read.
#[test]
fn a_record_of_format_1_replays() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Receipt {
        n: (i32, Option<u16>),
    }
    let (place, _, shop) = shop();
    let insert = "INSERT INTO memo_records
        (id, format, state, owner, fingerprint, started_at, lease_until, note, value)
        VALUES (?1, 1, 1, zeroblob(16), x'6128C79159FC6EF8BB1B2A809C6302DE', 0, 0, '',
            x'FCF9016EFBF101F8F0AC02FDFD')";
    shop.execute(insert, [b"default\xFFc\xFFpay\xFFann\xFFa"])
        .unwrap();
    let store = Store::open(&place.address).unwrap();
    let repeat = call(&store, "a").scope("ann").arguments(&("a", 5));
    let receipt = repeat.run(|_: &Error| true, || panic!("ran again"));
    assert_eq!(receipt, Ok(Receipt { n: (-2, Some(300)) }));
}

#[test]
fn a_file_that_is_not_a_database_is_left_as_it_is() {
    let place = Place::sqlite();
    for text in ["x", "some notes", &"a long text ".repeat(1000)] {
        std::fs::write(place.file(), text).unwrap();
        assert_cannot_open(&place.url(), ErrorKind::Unreadable, "not a database");
        assert_eq!(std::fs::read_to_string(place.file()).unwrap(), text);
    }
    let nowhere = format!("{}/a/b.db", place.address);
    assert_cannot_open(&nowhere, ErrorKind::Unreachable, "no such folder");
}
