//! Transactions on rusqlite. SQLite has no messages to lose, so each statement is interrupted at
//! each point where it can be.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use memo_core::idempotent;
use memo_core::store::Store;
use rusqlite::{Connection, DropBehavior, Transaction};

use crate::support::{PATIENCE, Place};
use crate::transaction::{Body, Caller, Ending, Failed, Observed, Rows, variants};
use crate::verdict::Tally;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// One statement fails.
    Interrupted,
    /// So does every later one, and the connection closes without a commit.
    Dies,
}

#[idempotent(name = "order", store = store, transaction = tx, key = key, skip(fails))]
fn order(store: &Store, tx: &Transaction, key: &str, fails: bool) -> Result<i64, Failed> {
    let number = write(tx, key, "order")?;
    write(tx, key, "shipping")?;
    match fails {
        true => Err(Failed("sold out".into())),
        false => Ok(number),
    }
}

fn write(db: &Connection, key: &str, label: &str) -> rusqlite::Result<i64> {
    db.execute(
        "INSERT INTO writes (key, label) VALUES (?1, ?2)",
        [key, label],
    )?;
    Ok(db.last_insert_rowid())
}

struct Shop {
    place: Place,
    store: Store,
    /// Another process's connection, which nothing disturbs.
    other: Connection,
}

fn connect(place: &Place) -> Connection {
    let db = Connection::open(place.file()).unwrap();
    db.busy_timeout(PATIENCE).unwrap();
    db.pragma_update(None, "synchronous", "OFF").unwrap();
    db
}

impl Shop {
    fn order(&mut self, key: &str) -> Result<i64, Failed> {
        let tx = self.other.transaction()?;
        let number = order(&self.store, &tx, key, false)?;
        tx.commit()?;
        Ok(number)
    }

    fn rows(&self, key: &str) -> Rows {
        let select = "SELECT number, label FROM writes WHERE key = ?1 ORDER BY number";
        let mut select = self.other.prepare_cached(select).unwrap();
        let rows = select.query_map([key], |row| row.try_into()).unwrap();
        rows.map(Result::unwrap).collect()
    }

    /// Also says whether the call got as far as the point of its fault.
    fn run(&mut self, body: Body, caller: Caller, fault: Fault, point: usize) -> (Observed, bool) {
        let key = &format!("{body:?} {caller:?} {fault:?} {point}");
        let earlier = (body == Body::IsReplayed).then(|| self.order(key).unwrap());
        let mut db = connect(&self.place);
        let (points, is_in_call) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let (passed, is_armed) = (Arc::clone(&points), Arc::clone(&is_in_call));
        let interrupts = move || {
            is_armed.load(SeqCst)
                && match fault {
                    Fault::Interrupted => passed.fetch_add(1, SeqCst) == point,
                    Fault::Dies => passed.fetch_add(1, SeqCst) >= point,
                }
        };
        db.progress_handler(1, Some(interrupts)).unwrap();

        let mut tx = db.transaction().unwrap();
        write(&tx, key, "before").unwrap();
        is_in_call.store(true, SeqCst);
        let mut answers = Vec::from_iter(order(&self.store, &tx, key, body == Body::Fails));
        is_in_call.store(false, SeqCst);
        let is_reached = points.load(SeqCst) > point;

        // SQLite ends the whole transaction when a write is interrupted, so after an error a caller
        // must look. After a result it has no reason to.
        let is_over = answers.is_empty() && tx.is_autocommit();
        let ending = if is_over || is_reached && matches!(fault, Fault::Dies) {
            // Not even a rollback is sent.
            tx.set_drop_behavior(DropBehavior::Ignore);
            drop(tx);
            Ending::Failed
        } else {
            if caller == Caller::Retries {
                answers.extend(order(&self.store, &tx, key, false));
            }
            write(&tx, key, "after").unwrap();
            match caller {
                Caller::RollsBack => tx
                    .rollback()
                    .map_or(Ending::Failed, |()| Ending::RolledBack),
                _ => tx.commit().map_or(Ending::Failed, |()| Ending::Committed),
            }
        };
        drop(db);
        let observed = Observed {
            earlier,
            answers,
            is_in_doubt: false,
            is_write_refused: false,
            ending,
            rows: self.rows(key),
            retry: self.order(key),
            rows_after_retry: self.rows(key),
        };
        (observed, is_reached)
    }
}

#[track_caller]
fn search(fault: Fault, variants: impl Iterator<Item = (Body, Caller)>) {
    let place = Place::sqlite();
    let (store, other) = (place.open(), connect(&place));
    let schema = "CREATE TABLE writes (number INTEGER PRIMARY KEY, key TEXT, label TEXT);
        CREATE INDEX writes_key ON writes (key)";
    other.execute_batch(schema).unwrap();
    let (mut shop, mut tally) = (
        Shop {
            place,
            store,
            other,
        },
        Tally::default(),
    );
    for (body, caller) in variants {
        for point in 0.. {
            let (observed, is_reached) = shop.run(body, caller, fault, point);
            tally.add((body, caller, fault, point), observed.check());
            if !is_reached {
                break;
            }
        }
    }
    tally.conclude();
}

#[test]
fn each_statement_is_interrupted() {
    search(Fault::Interrupted, variants());
}

#[test]
fn the_process_dies_in_each_statement() {
    search(
        Fault::Dies,
        variants().filter(|variant| variant.1 == Caller::Commits),
    );
}
