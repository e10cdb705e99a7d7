//! The backend behind `memory://`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use coarsetime::Instant;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use super::backend::{
    self, Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored,
};
use super::id::group_of;
use super::{Error, ErrorKind, Owner, State};

const MAX_BYTES: usize = 256 << 20;
const SHARDS: usize = 32;
/// More than one, so that purging outruns writing.
const PURGED_PER_INSERT: usize = 4;
/// What an entry takes in the index, the expiry queue and the allocator's books.
const OVERHEAD_BYTES: usize = 48;
/// The cheap clock moves in steps. Adding one, in milliseconds, keeps records from expiring early.
const LONGEST_TICK: i64 = 16;

pub(super) struct Memory {
    shards: [Mutex<Shard>; SHARDS],
    hasher: foldhash::fast::RandomState,
    bytes: AtomicUsize,
    last_number: AtomicU64,
    /// Time is counted from here, so that setting the wall clock cannot expire a record.
    opened: (Instant, i64),
}

/// Entries never move between slots, which gives scans and the expiry queue something to hold.
#[derive(Default)]
#[repr(align(128))]
struct Shard {
    index: HashTable<u32>,
    slots: Vec<Option<Entry>>,
    free_slots: Vec<u32>,
    /// May name a slot that has been rewritten since, so the entry has the last word.
    expiries: BinaryHeap<Reverse<(i64, u32)>>,
    /// The slots of each job's steps.
    groups: BTreeMap<Box<[u8]>, BTreeSet<u32>>,
}

/// A [`Stored`] with all its bytes in one allocation, so that a replay misses the cache less.
struct Entry {
    hash: u64,
    /// The id, the value and the note.
    bytes: Box<[u8]>,
    id_length: u16,
    value_length: u32,
    state: State,
    owner: Owner,
    fingerprint: [u8; 16],
    started_at: i64,
    lease_until: i64,
    expires_at: i64,
    retain: Option<i64>,
}

impl Entry {
    fn new(hash: u64, id: &RecordId, draft: &Draft<'_>, started_at: i64, now: i64) -> Entry {
        let id = id.as_bytes();
        Entry {
            hash,
            bytes: [id, draft.value, draft.note.as_bytes()].concat().into(),
            id_length: id.len() as u16,
            value_length: draft.value.len() as u32,
            state: draft.state,
            owner: draft.owner,
            fingerprint: draft.fingerprint,
            started_at,
            lease_until: now + draft.lease,
            expires_at: draft.expires_at(now + LONGEST_TICK).unwrap_or(i64::MAX),
            retain: draft.retain,
        }
    }

    fn size(&self) -> usize {
        size_of::<Entry>() + OVERHEAD_BYTES + self.bytes.len()
    }

    fn id(&self) -> &[u8] {
        &self.bytes[..self.id_length.into()]
    }

    #[inline]
    fn read(&self, now: i64, with_value: bool) -> Stored {
        let (value, note) =
            self.bytes[self.id_length.into()..].split_at(self.value_length as usize);
        Stored {
            state: self.state,
            owner: self.owner,
            fingerprint: self.fingerprint,
            started_at: self.started_at,
            lease_until: self.lease_until,
            retain: self.retain,
            value: if with_value {
                value.to_vec()
            } else {
                Vec::new()
            },
            note: match note {
                [] => String::new(),
                _ => String::from_utf8_lossy(note).into(),
            },
            read_at: now,
        }
    }
}

impl Shard {
    #[inline]
    fn find(&mut self, hash: u64, id: &RecordId) -> Option<(u32, &mut Entry)> {
        let is_it = |entry: &Entry| entry.id() == id.as_bytes();
        let holds_it = |&slot: &u32| self.slots[slot as usize].as_ref().is_some_and(is_it);
        let slot = *self.index.find(hash, holds_it)?;
        Some((slot, self.slots[slot as usize].as_mut()?))
    }

    fn find_expected(
        &mut self,
        hash: u64,
        id: &RecordId,
        expect: Expect,
        now: i64,
    ) -> Option<(u32, &mut Entry)> {
        let (slot, entry) = self.find(hash, id)?;
        (entry.expires_at > now && expect.is_met_by(&entry.read(now, false)))
            .then_some((slot, entry))
    }

    fn add(&mut self, entry: Entry) {
        let (hash, expires_at) = (entry.hash, entry.expires_at);
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        if let Some(group) = group_of(entry.id()) {
            self.groups.entry(group.into()).or_default().insert(slot);
        }
        self.slots[slot as usize] = Some(entry);
        let hash_of = |&slot: &u32| self.slots[slot as usize].as_ref().map_or(0, |e| e.hash);
        self.index.insert_unique(hash, slot, hash_of);
        self.schedule_expiry(slot, expires_at);
    }

    fn schedule_expiry(&mut self, slot: u32, expires_at: i64) {
        if expires_at != i64::MAX {
            self.expiries.push(Reverse((expires_at, slot)));
        }
        // Locks that are renewed or released leave their old deadlines behind.
        if self.expiries.len() > 2 * self.slots.len() {
            let deadline = |(entry, slot): (&Option<Entry>, u32)| {
                Some(Reverse((entry.as_ref()?.expires_at, slot)))
            };
            self.expiries = self.slots.iter().zip(0..).filter_map(deadline).collect();
        }
    }

    fn free(&mut self, slot: u32, bytes: &AtomicUsize) {
        let Some(entry) = self.slots[slot as usize].take() else {
            return;
        };
        if let Ok(indexed) = self.index.find_entry(entry.hash, |&other| other == slot) {
            indexed.remove();
        }
        if let Some(group) = group_of(entry.id())
            && let Some(slots) = self.groups.get_mut(group)
        {
            slots.remove(&slot);
            if slots.is_empty() {
                self.groups.remove(group);
            }
        }
        self.free_slots.push(slot);
        bytes.fetch_sub(entry.size(), Relaxed);
    }

    fn purge(&mut self, limit: usize, now: i64, bytes: &AtomicUsize) -> usize {
        let mut purged = 0;
        while purged < limit
            && let Some(&Reverse((due, slot))) = self.expiries.peek()
            && due <= now
        {
            self.expiries.pop();
            let entry = self.slots[slot as usize].as_ref();
            if entry.is_some_and(|entry| entry.expires_at <= now) {
                self.free(slot, bytes);
                purged += 1;
            }
        }
        purged
    }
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
        let now = self.now();
        let (mut shard, hash) = self.lock(id);
        let live = shard.find(hash, id).filter(|(_, e)| e.expires_at > now);
        Reply::ready(Ok(live.map(|(_, entry)| entry.read(now, true))))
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

    fn next_number(&self) -> Reply<u64> {
        Reply::ready(Ok(self.last_number.fetch_add(1, Relaxed) + 1))
    }
}
