//! Reading the results that were stored after the one asked for, once a process reads many.
//!
//! A program that runs again tends to ask in the same order. What is read ahead belongs to one
//! position of the log, so any invalidation drops it. Each result that is asked for earns a few
//! more, which bounds the waste when they are never used.

use std::mem;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::store::backend::{RecordId, Stored, system_time};
use crate::store::{State, Store};

/// Reading a larger value costs more than asking for it.
const MAX_VALUE_BYTES: usize = 1024;
const MAX_RECORDS: usize = 16_384;
const EARNED_BY_READ: usize = 8;
const EARNED_BY_HIT: usize = 2;
const MIN_BATCH: usize = 64;
const MAX_BATCH: usize = 256;

/// What follows a keyspace's prefix in the id of a result.
pub(super) type Suffix = [u8; 16];

#[derive(Default)]
pub(super) struct ReadAhead(Mutex<Buffer>);

#[derive(Default)]
struct Buffer {
    /// Each with the time of its read, by this machine's clock.
    records: HashMap<Suffix, (RecordId, Stored, i64), foldhash::fast::RandomState>,
    /// How many records may be read ahead.
    credit: usize,
    is_in_use: bool,
}

impl ReadAhead {
    /// The record as if it were read now. It is given out once.
    pub fn take(&self, suffix: &Suffix) -> Option<(RecordId, Stored)> {
        let mut buffer = self.0.lock();
        let (id, mut record, read_at) = buffer.records.remove(suffix)?;
        buffer.credit += EARNED_BY_HIT;
        buffer.is_in_use = true;
        record.read_at += (system_time() - read_at).abs();
        Some((id, record))
    }

    /// Follows a read from the store that found a result.
    pub async fn follow(&self, store: &Store, prefix: &[u8], id: &RecordId, found: &Stored) {
        let Some(limit) = self.earn(found) else {
            return;
        };
        let asked_at = system_time();
        let reply = store
            .backend()
            .read_ahead(id, prefix, limit, MAX_VALUE_BYTES);
        // A failure is left for the read of each record to find.
        let records = reply.await.unwrap_or_default().into_iter();
        let results = records.filter(|(_, record)| record.state == State::Done);
        let mut buffer = self.0.lock();
        if buffer.records.len() >= MAX_RECORDS {
            buffer.records.clear();
        }
        buffer.records.extend(results.filter_map(|(id, record)| {
            let suffix = id.as_bytes().strip_prefix(prefix)?.try_into().ok()?;
            Some((suffix, (id, record, asked_at)))
        }));
        buffer.is_in_use = true;
    }

    fn earn(&self, found: &Stored) -> Option<usize> {
        if found.value.len() > MAX_VALUE_BYTES {
            return None;
        }
        let mut buffer = self.0.lock();
        buffer.credit += EARNED_BY_READ;
        (buffer.credit >= MIN_BATCH).then(|| mem::take(&mut buffer.credit).min(MAX_BATCH))
    }

    /// Gives the memory back, unless it has been used since the last time.
    pub fn free_if_unused(&self) {
        let mut buffer = self.0.lock();
        if !mem::take(&mut buffer.is_in_use) {
            *buffer = Buffer::default();
        }
    }
}
