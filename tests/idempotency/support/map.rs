//! A backend written against the public API alone.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, UNIX_EPOCH};

use memo_core::store::backend::*;

type Table = BTreeMap<RecordId, (Stored, Option<i64>)>;

#[derive(Default)]
pub struct Map {
    table: Mutex<Table>,
    counter: AtomicU64,
    /// How many milliseconds its clock is ahead.
    skipped: AtomicI64,
    ignores_owners: bool,
}

impl Map {
    /// One that breaks the contract.
    pub fn ignoring_owners() -> Map {
        Map {
            ignores_owners: true,
            ..Map::default()
        }
    }

    pub fn advance_clock(&self, span: Duration) {
        self.skipped.fetch_add(span.as_millis() as i64, SeqCst);
    }

    fn with<T>(&self, operation: impl FnOnce(&mut Table, i64) -> T) -> Reply<T> {
        let mut table = self.table.lock().unwrap();
        let now = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 + self.skipped.load(SeqCst);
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
