//! The entries behind one lock, with their index, deadlines and groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashTable;

use super::entry::Entry;
use crate::store::backend::{Expect, RecordId};
use crate::store::id::group_of;

/// Entries never move between slots, which gives scans and the expiry queue something to hold.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard {
    index: HashTable<u32>,
    pub slots: Vec<Option<Entry>>,
    free_slots: Vec<u32>,
    /// May name a slot that has been rewritten since, so the entry has the last word.
    expiries: BinaryHeap<Reverse<(i64, u32)>>,
    /// The slots of each job's steps.
    pub groups: BTreeMap<Box<[u8]>, BTreeSet<u32>>,
}

impl Shard {
    #[inline]
    pub(super) fn find(&mut self, hash: u64, id: &RecordId) -> Option<(u32, &mut Entry)> {
        let is_it = |entry: &Entry| entry.id() == id.as_bytes();
        let holds_it = |&slot: &u32| self.slots[slot as usize].as_ref().is_some_and(is_it);
        let slot = *self.index.find(hash, holds_it)?;
        Some((slot, self.slots[slot as usize].as_mut()?))
    }

    pub(super) fn find_expected(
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

    pub(super) fn add(&mut self, entry: Entry) {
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

    pub(super) fn schedule_expiry(&mut self, slot: u32, expires_at: i64) {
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

    pub(super) fn free(&mut self, slot: u32, bytes: &AtomicUsize) {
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

    pub(super) fn purge(&mut self, limit: usize, now: i64, bytes: &AtomicUsize) -> usize {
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
