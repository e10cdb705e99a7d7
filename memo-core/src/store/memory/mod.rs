//! The backend behind `memory://`.

mod entry;
mod shard;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use coarsetime::Instant;
use parking_lot::{Mutex, MutexGuard};

use self::entry::Entry;
use self::shard::Shard;
use super::backend::{
    self, Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored,
};
use super::id::group_of;
use super::{Error, ErrorKind, State};

const MAX_BYTES: usize = 256 << 20;
const SHARDS: usize = 32;
/// More than one, so that purging outruns writing.
const PURGED_PER_INSERT: usize = 4;

pub(super) struct Memory {
    shards: [Mutex<Shard>; SHARDS],
    hasher: foldhash::fast::RandomState,
    bytes: AtomicUsize,
    last_number: AtomicU64,
    /// Time is counted from here, so that setting the wall clock cannot expire a record.
    opened: (Instant, i64),
}

impl Default for Memory {
    fn default() -> Memory {
        Memory {
            shards: Default::default(),
            hasher: Default::default(),
            bytes: AtomicUsize::new(0),
            last_number: AtomicU64::new(0),
            opened: (Instant::now_without_cache_update(), backend::system_time()),
        }
    }
}

impl Memory {
    #[inline]
    fn now(&self) -> i64 {
        let elapsed = Instant::now_without_cache_update().duration_since(self.opened.0);
        self.opened.1 + elapsed.as_millis() as i64
    }

    #[inline]
    fn lock(&self, id: &RecordId) -> (MutexGuard<'_, Shard>, u64) {
        let hash = self.hasher.hash_one(id.as_bytes());
        // The table uses the lowest bits and the highest.
        (self.shards[(hash >> 40) as usize % SHARDS].lock(), hash)
    }

    #[inline]
    fn read<T>(&self, id: &RecordId, read: impl FnOnce(&Entry, i64) -> T) -> Reply<Option<T>> {
        let now = self.now();
        let (mut shard, hash) = self.lock(id);
        let live = shard.find(hash, id).filter(|(_, e)| e.expires_at > now);
        Reply::ready(Ok(live.map(|(_, entry)| read(entry, now))))
    }

    /// The lowest slot from `start` on that any shard uses for the group.
    fn next_slot_in(&self, group: &[u8], start: usize) -> Option<usize> {
        let next = |shard: &Mutex<Shard>| {
            let shard = shard.lock();
            let slot = shard.groups.get(group)?.range(start as u32..).next()?;
            Some(*slot as usize)
        };
        self.shards.iter().filter_map(next).min()
    }

    fn purge_shards(&self, limit: usize) -> usize {
        let now = self.now();
        self.shards.iter().fold(0, |purged, shard| {
            purged + shard.lock().purge(limit - purged, now, &self.bytes)
        })
    }
}

impl Backend for Memory {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        let now = self.now();
        let (mut shard, hash) = self.lock(id);
        if let Some((slot, entry)) = shard.find(hash, id) {
            if entry.expires_at > now {
                return Reply::ready(Ok(Insertion::Exists(entry.read(now, true))));
            }
            shard.free(slot, &self.bytes);
        }
        shard.purge(PURGED_PER_INSERT, now, &self.bytes);
        if self.bytes.load(Relaxed) >= MAX_BYTES {
            drop(shard);
            let message = "the memory store is full: it holds 256 MiB of unexpired records";
            return Reply::ready(match self.purge_shards(SHARDS * PURGED_PER_INSERT) {
                0 => Err(Error::new(ErrorKind::Full, message)),
                _ => Ok(Insertion::Contended),
            });
        }
        let entry = Entry::new(hash, id, draft, now, now);
        self.bytes.fetch_add(entry.size(), Relaxed);
        shard.add(entry);
        Reply::ready(Ok(Insertion::Inserted))
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        let now = self.now();
        let (mut shard, hash) = self.lock(id);
        let Some((slot, entry)) = shard.find_expected(hash, id, expect, now) else {
            return Reply::ready(Ok(false));
        };
        let size_before = entry.size();
        *entry = Entry::new(hash, id, draft, entry.started_at, now);
        let growth = entry.size().wrapping_sub(size_before);
        self.bytes.fetch_add(growth, Relaxed);
        let expires_at = entry.expires_at;
        shard.schedule_expiry(slot, expires_at);
        Reply::ready(Ok(true))
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        let now = self.now();
        let (mut shard, hash) = self.lock(id);
        let found = shard.find_expected(hash, id, expect, now);
        let slot = found.map(|(slot, _)| slot);
        let removed = slot.map(|slot| shard.free(slot, &self.bytes));
        Reply::ready(Ok(removed.is_some()))
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        self.read(id, |entry, now| entry.read(now, true))
    }

    fn get_shared(&self, id: &RecordId) -> Reply<Option<(Stored, Arc<[u8]>)>> {
        self.read(id, |entry, now| {
            (entry.read(now, false), entry.shared_value())
        })
    }

    /// Reads the same few slots of every shard; the cursor is the next slot.
    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let now = self.now();
        let cursor = scan.cursor.as_deref().and_then(<[u8]>::first_chunk);
        let start = cursor.map_or(0, |&bytes| usize::from_ne_bytes(bytes));
        let start = match group_of(&scan.prefix) {
            None => Some(start),
            Some(group) => self.next_slot_in(group, start),
        };
        let Some(start) = start else {
            let (records, next) = (Vec::new(), None);
            return Reply::ready(Ok(Batch { records, next }));
        };
        let end = start + scan.size.div_ceil(SHARDS);
        let is_wanted = |entry: &&Entry| {
            entry.expires_at > now
                && entry.id().starts_with(&scan.prefix)
                && !(scan.unfinished_only && entry.state == State::Done)
        };
        let (mut records, mut has_more) = (Vec::new(), false);
        for shard in &self.shards {
            let slots = &shard.lock().slots;
            has_more |= slots.len() > end;
            let entries = slots.iter().take(end).skip(start).flatten();
            let head = |entry: &Entry| {
                (
                    RecordId::from_bytes(entry.id().into()),
                    entry.read(now, false),
                )
            };
            records.extend(entries.filter(is_wanted).map(head));
        }
        let next = has_more.then(|| end.to_ne_bytes().to_vec());
        Reply::ready(Ok(Batch { records, next }))
    }

    fn purge(&self, limit: usize) -> Reply<usize> {
        Reply::ready(Ok(self.purge_shards(limit)))
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let mut cleared = 0;
        for shard in &self.shards {
            let mut shard = shard.lock();
            while cleared < limit
                && let Some(&slot) = shard.groups.get(group).and_then(BTreeSet::last)
            {
                shard.free(slot, &self.bytes);
                cleared += 1;
            }
        }
        Reply::ready(Ok(cleared))
    }

    fn check_durability(&self) -> Reply<()> {
        let message = "records in memory end with the process";
        Reply::ready(Err(Error::new(ErrorKind::NotDurable, message)))
    }

    fn capacity(&self) -> Option<u64> {
        Some(MAX_BYTES as u64)
    }

    fn next_number(&self) -> Reply<u64> {
        Reply::ready(Ok(self.last_number.fetch_add(1, Relaxed) + 1))
    }
}
