//! ChangeGuard a cache from outside: invalidation, clearing, resizing and listing.

use std::any::Any;
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::lookup::Purpose;
use super::removed::{Held, Removed};
use super::shard::{Reservation, Shard};
use super::{Engine, MAX_CAPACITY};
use crate::cache::Cause;
use crate::cache::control::{Change, Control, Paused, Predicate};
use crate::cache::dependency::registry::Selection;
use crate::cache::hash::Hash;
use crate::cache::load::stack;
use crate::cache::table::{Found, Table};
use crate::raw::{self, Backoff, Lock, ThreadSlot};

/// `invalidate_if` lets go of a shard's lock after this many slots.
const BATCH: u32 = 64;
/// How long it waits for running loads to have values that it can test.
const LOAD_PATIENCE: u64 = 1_000_000_000;

impl Control for Engine {
    fn apply(&self, change: Change<'_, '_>) -> usize {
        let _changing = change.selection().map(|selection| self.changing(selection));
        self.apply_here(change)
    }
}

impl Engine {
    /// For a change that its dependents have been told of.
    pub(crate) fn apply_here(&self, change: Change<'_, '_>) -> usize {
        match change {
            Change::RemoveChanged(hash, cause) => self.remove_changed(hash, cause),
            Change::RemoveGroup { cause, is_own } => self.remove_group(cause, is_own),
            Change::PurgeExpired => return self.purge_expired(),
            Change::InvalidateIf(predicate) => return self.invalidate_if(predicate),
            Change::Clear => self.clear(),
            Change::FollowSwitch => self.follow_switch(),
            Change::ListKeys(keys) => {
                keys.extend(
                    self.list(|key, _| Some(self.copiers.get()?[0](key)))
                        .flatten(),
                );
            }
            Change::SetCapacity(capacity) => self.set_capacity(capacity),
            Change::InvalidateHash(hash) => return self.invalidate_hash(hash),
            Change::ShrinkOverflow(bytes) => self.shrink_overflow(bytes),
            Change::Pause => mem::forget(self.pause()),
            Change::Resume => {
                let mut removed = Removed::new(self);
                let _pause = Raised(&self.pauses);
                self.cancel_all_loads(false, &mut removed);
            }
        }
        0
    }

    /// Whoever calls it cancels the loads before it ends; see [`Paused`].
    pub(super) fn pause(&self) -> Raised<'_> {
        let pause = Raised::new(&self.pauses);
        // Unused shards are skipped, so what the caller has changed must be visible before that.
        fence(SeqCst);
        pause
    }

    pub(super) fn cancel_all_loads(&self, spares_own: bool, removed: &mut Removed<'_>) {
        let mut loads = self.loads();
        if spares_own {
            let (mut own, thread_slot) = (stack::loads(), ThreadSlot::new());
            own.sort_unstable();
            loads.retain(|&load| {
                self.shard(load.shard.into()).read().is_none_or(|shard| {
                    shard.holds(load)
                        && shard.table.runner(load.slot) != Some(thread_slot.index())
                        && own.binary_search(&self.load_id(load)).is_err()
                })
            });
        }
        self.cancel_loads(&loads, removed);
    }
}

/// Keeps a counter one higher.
pub(super) struct Raised<'a>(&'a AtomicU32);

impl<'a> Raised<'a> {
    fn new(counter: &'a AtomicU32) -> Self {
        counter.fetch_add(1, Relaxed);
        Self(counter)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Engine {
    fn clear(&self) {
        let paused = Paused::new(self);
        let shards = self
            .used_shards()
            .filter_map(|lock| self.write_or_poison(lock));
        let emptied: Vec<_> = shards.map(|mut shard| self.take_all(&mut shard)).collect();
        drop(paused);
        self.dispose(emptied, Cause::Cleared);
        self.counters.free_counts();
    }

    /// Reports and drops the slots of emptied shards, with no lock held.
    pub(super) fn dispose(&self, emptied: impl IntoIterator<Item = Table>, cause: Cause) {
        self.counters.count(|_| ());
        // Waiters go first, since a listener may be slow.
        let slots: Vec<_> = emptied.into_iter().map(Table::into_slots).collect();
        slots.iter().for_each(|slots| self.notify(slots, cause));
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        let entries = &self.counters.bounds.entries;
        entries.set_limit((capacity as u64).min(MAX_CAPACITY));
        self.overflows.store(false, Relaxed);
        // This takes each lock, so insertions that read the old limit have ended after it.
        for lock in self.used_shards() {
            let mut removed = Removed::new(self);
            if let Some(mut shard) = self.write_or_poison(lock) {
                self.end_overflow(&mut shard, &mut removed);
            }
        }
        self.purge_expired();
        let mut backoff = Backoff::default();
        while entries.used() > entries.limit() && !self.is_stuck() {
            let share = entries.limit() / self.shard_count() as u64;
            // With nothing to evict, the excess is room that other callers are about to give back.
            if !Removed::new(self).evict_from_larger(share as u32) {
                backoff.pause();
            }
        }
        let shards = self.used_shards().filter_map(|lock| self.write(lock));
        shards.for_each(|mut shard| self.compact(&mut shard, 4));
    }

    fn shrink_overflow(&self, bytes: u64) {
        for lock in self.used_shards() {
            loop {
                let mut removed = Removed::new(self);
                let Some(mut shard) = self.write(lock) else {
                    break;
                };
                if self.evict_overflow_to(
                    &mut shard,
                    bytes / self.shard_count() as u64,
                    &mut removed,
                ) {
                    self.compact(&mut shard, 1);
                    break;
                }
            }
        }
    }

    fn invalidate_hash(&self, hash: Hash) -> usize {
        let mut count = 0;
        let mut removed = Removed::new(self);
        let Some(mut shard) = self.write_or_poison(self.shard(self.shard_of(hash))) else {
            return 0;
        };
        loop {
            match shard.table.find(hash.in_shard(), &|_| true) {
                Found {
                    entry: None,
                    load: None,
                } => return count,
                found => count += usize::from(removed.invalidate(&mut shard, found)),
            }
        }
    }

    fn loads(&self) -> Vec<Reservation> {
        let mut loads = Vec::new();
        for lock in self.used_shards() {
            let Some(shard) = self.write_or_poison(lock) else {
                continue;
            };
            let slots = (0..shard.table.slots.len()).rev();
            let running = slots.filter_map(|slot| shard.load_in(slot));
            loads.extend(running.take(shard.loads as usize));
        }
        loads
    }

    fn cancel_loads(&self, loads: &[Reservation], removed: &mut Removed<'_>) {
        for &load in loads {
            if let Some(mut shard) = self.write_or_poison(self.shard(load.shard.into()))
                && shard.holds(load)
            {
                removed.remove(&mut shard, load.slot, Cause::Invalidated);
            }
        }
    }

    /// Waits a while for the loads that are running now, and cancels those that do not end. A thread
    /// on which they may depend does not wait.
    fn await_loads(&self) {
        let mut loads = self.loads();
        let may_wait = raw::HAS_CLOCK && !stack::may_hold_up_loads();
        let (deadline, mut backoff) = (raw::now() + LOAD_PATIENCE, Backoff::default());
        while let Some(&load) = loads.last()
            && may_wait
            && raw::now() < deadline
        {
            let is_running = self.read_load(load).is_some();
            match is_running {
                true => backoff.pause(),
                false => _ = loads.pop(),
            }
        }
        self.cancel_loads(&loads, &mut Removed::new(self));
    }

    /// The predicate gets copies, with no lock held, so it may use any cache.
    fn invalidate_if(&self, predicate: &mut Predicate<'_>) -> usize {
        let (_walk, thread_slot) = (Raised::new(&self.walks), ThreadSlot::new());
        thread_slot.assert_holds_no_lock();
        // As for a pause, what the caller has changed must be visible before shards are skipped.
        fence(SeqCst);
        self.await_loads();
        let allocations = || {
            self.used_shards()
                .map(|lock| Some(lock.read()?.allocations))
        };
        let before: (Vec<_>, _) = (allocations().collect(), self.loads().is_empty());
        // Runs are left alone until a value is picked, since they may have read it.
        let (mut paused, mut was_quiet) = (None, true);
        let mut count = self.remove_picked(predicate, &mut || {
            paused.get_or_insert_with(|| {
                let paused = Paused::new(self);
                was_quiet = before.1 && allocations().eq(before.0.iter().copied());
                paused
            });
        });
        if !was_quiet {
            // One of them may have stored its result in a slot that had been passed.
            count += self.remove_picked(predicate, &mut || ());
        }
        count
    }

    fn remove_picked(
        &self,
        predicate: &mut Predicate<'_>,
        before_removal: &mut dyn FnMut(),
    ) -> usize {
        let mut count = 0;
        for lock in self.used_shards() {
            let slots = lock.read().map_or(0, |shard| shard.table.slots.len());
            for first in (0..slots).step_by(BATCH as usize) {
                let Some(shard) = lock.read() else { break };
                let slots = &shard.table.slots;
                let entry = |slot| {
                    let kind = shard.table.kind(slot);
                    let copy = self
                        .copiers
                        .get()
                        .zip(slots.key(slot))
                        .zip(slots.value(slot));
                    let copy = copy.map(|((copy, key), value)| [copy[0](key), copy[1](value)]);
                    kind.is_entry()
                        .then(|| (slot, shard.table.hash(slot), copy))
                };
                let mut batch: Vec<_> = (first..slots.len().min(first.saturating_add(BATCH)))
                    .filter_map(entry)
                    .collect();
                drop(shard);
                // A kept error has no value to test, and goes.
                batch.retain(|(.., copy)| {
                    copy.as_ref()
                        .is_none_or(|[key, value]| predicate(&**key, &**value))
                });
                if batch.is_empty() {
                    continue;
                }
                before_removal();
                let mut removed = Removed::new(self);
                let Some(mut shard) = self.write_or_poison(lock) else {
                    continue;
                };
                for &(slot, hash, _) in &batch {
                    if slot < shard.table.slots.len()
                        && shard.table.kind(slot).is_entry()
                        && shard.table.hash(slot) == hash
                    {
                        count +=
                            usize::from(removed.supersede(&mut shard, slot, Cause::Invalidated));
                    }
                }
            }
        }
        count
    }
}

impl Engine {
    pub(super) fn take_all(&self, shard: &mut Shard) -> Table {
        self.counters.bounds.overflow.set_len(shard.number, 0);
        self.counters
            .bounds
            .overflow
            .release(shard.overflow.charged());
        let entries = shard.len.into();
        let (slots, weight) = shard.take_all(self.settings.policy);
        self.release(&mut Held { entries, weight });
        slots
    }

    /// Compacts a shard that has more than this many slots for each one in use.
    fn compact(&self, shard: &mut Shard, slots_per_entry: u32) {
        let is_sparse = shard.table.slots.len() > shard.table.len().saturating_mul(slots_per_entry);
        if is_sparse && shard.loads == 0 && self.walks.load(Relaxed) == 0 {
            shard.compact(self.settings.policy, &self.settings.lifetimes);
        }
    }
}

impl Removed<'_> {
    /// Removes a key's entry and cancels its load. Says whether it had a live value.
    pub fn invalidate(&mut self, shard: &mut Shard, found: Found) -> bool {
        if let Some(slot) = found.load {
            self.remove(shard, slot, Cause::Invalidated);
        }
        (found.entry).is_some_and(|slot| self.supersede(shard, slot, Cause::Invalidated))
    }
}

impl Engine {
    /// Says whether the key had a value.
    pub(super) fn invalidate_key(&self, hash: Hash, matches: &dyn Fn(&dyn Any) -> bool) -> bool {
        let mut removed = Removed::new(self);
        // Dependents go before the listener hears of this.
        let _changing = self.changing(Selection::One(hash.leaf()));
        // Even a shard that looks unused: only its lock orders this with a run that is starting.
        let Some(mut shard) = self.write_or_poison(self.shard(self.shard_of(hash))) else {
            return false;
        };
        let found = shard.table.find(hash.in_shard(), matches);
        removed.invalidate(&mut shard, found)
    }

    /// Copies of the live entries, a shard at a time.
    pub(crate) fn list<T>(
        &self,
        copy: impl Fn(&dyn Any, &dyn Any) -> T,
    ) -> impl Iterator<Item = T> {
        self.before_listing();
        self.used_shards().flat_map(move |lock| {
            let mut entries = Vec::new();
            self.visit(lock, &mut |key, value| {
                entries.push(copy(key, value));
            });
            entries
        })
    }

    fn visit(&self, lock: &Lock<Shard>, visit: &mut dyn FnMut(&dyn Any, &dyn Any)) {
        let _thread_slot = ThreadSlot::new();
        self.check_files(lock);
        let Some(shard) = lock.read() else { return };
        let slots = &shard.table.slots;
        for slot in 0..slots.len() {
            let (entry, load) = (Some(slot), None);
            if let (Some(key), Some(value)) = (slots.key(slot), slots.value(slot))
                && (self.status_of(&shard, Found { entry, load }, Purpose::Peek)).is_some()
            {
                visit(key, value);
                self.after_read(&shard, slot);
            }
        }
    }
}
