//! A backend written against the public API alone, and the conformance suite's view of it.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use memo_core::store::backend::*;
use memo_core::store::{Store, conformance};

use crate::support::{Ledger, call};

type Table = BTreeMap<RecordId, (Stored, Option<i64>)>;

#[derive(Default)]
struct Map {
    table: Mutex<Table>,
    counter: AtomicU64,
    ignores_owners: bool,
}

impl Map {
    fn with<T>(&self, operation: impl FnOnce(&mut Table, i64) -> T) -> Reply<T> {
        let mut table = self.table.lock().unwrap();
        let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        table.retain(|_, (record, expires_at)| {
            record.read_at = now;
            expires_at.is_none_or(|at| at > now)
        });
        Reply::ready(Ok(operation(&mut table, now)))
    }

    fn take(&self, table: &mut Table, id: &RecordId, mut expect: Expect) -> Option<Stored> {
        let (record, _) = table.get(id)?;
        if self.ignores_owners {
            expect.owner = record.owner;
        }
        expect
            .is_met_by(record)
            .then(|| table.remove(id).unwrap().0)
    }
}

impl Backend for Map {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        self.with(|table, now| {
            if let Some((record, _)) = table.get(id) {
                return Insertion::Exists(record.clone());
            }
            table.insert(
                id.clone(),
                (draft.to_stored(now, now), draft.expires_at(now)),
            );
            Insertion::Inserted
        })
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        self.with(|table, now| {
            let renew = |old: Stored| (draft.to_stored(old.started_at, now), draft.expires_at(now));
            let new = self.take(table, id, expect).map(renew);
            new.map(|new| table.insert(id.clone(), new)).is_some()
        })
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        self.with(|table, _| self.take(table, id, expect).is_some())
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        self.with(|table, _| table.get(id).map(|(record, _)| record.clone()))
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        self.with(|table, _| {
            let mut records = Vec::new();
            for (id, (mut record, _)) in table.clone() {
                record.value.clear();
                let is_left_out = scan.unfinished_only && record.state == State::Done;
                if id.as_bytes().starts_with(&scan.prefix) && !is_left_out {
                    records.push((id, record));
                }
            }
            Batch {
                records,
                next: None,
            }
        })
    }

    fn purge(&self, _: usize) -> Reply<usize> {
        Reply::ready(Ok(0))
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        self.with(|table, _| {
            let members = table.extract_if(.., |id, _| id.group() == Some(group));
            members.take(limit).count()
        })
    }

    fn next_number(&self) -> Reply<u64> {
        Reply::ready(Ok(self.counter.fetch_add(1, SeqCst)))
    }
}

#[test]
fn a_sound_backend_passes_and_serves_calls() {
    let store = Store::builder().backend(Map::default()).unwrap();
    conformance::check(&store);
    let ledger = Ledger::default();
    assert_eq!(
        [(); 2].map(|()| ledger.pay(call(&store, "a"))),
        [Ok(1), Ok(1)]
    );
}

#[test]
#[should_panic = "a write must check owner and state"]
fn a_backend_that_ignores_owners_fails() {
    let careless = Map {
        ignores_owners: true,
        ..Map::default()
    };
    conformance::check(&Store::builder().backend(careless).unwrap());
}
