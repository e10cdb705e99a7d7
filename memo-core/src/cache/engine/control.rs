//! Changing a cache from outside: invalidation, clearing, resizing and listing.

use std::any::Any;
use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::departures::Departures;
use super::shard::{Place, Shard};
use super::{Engine, Hash, LockedShard, MAX_CAPACITY};
use crate::cache::Cause;
use crate::cache::flight::{Flights, Repay};
use crate::cache::table::Slot;
use crate::key::query::Lookup;
use crate::raw::{Backoff, Lease};

/// Long operations let go of a shard's lock after this many slots.
const BATCH: usize = 256;

/// What can be done to a cache without knowing its types.
pub(crate) trait Control: Repay {
    fn clear(&self);
    fn set_capacity(&self, capacity: usize);
    fn purge_expired(&self) -> usize;
    fn invalidate_if(&self, predicate: &mut dyn FnMut(&dyn Any, &dyn Any) -> bool) -> usize;
    /// Forgets every key with this hash.
    fn invalidate_hash(&self, hash: Hash);
    /// For [`Paused`] alone.
    fn pause(&self);
    fn resume(&self);
}

/// While an invalidation goes from shard to shard, or from cache to cache, a run may read what has
/// yet to be removed. So no run's result is stored during the pause, nor that of one it overlaps.
pub(crate) struct Paused<'a>(&'a dyn Control);

impl<'a> Paused<'a> {
    pub fn new(cache: &'a dyn Control) -> Self {
        Lease::new().assert_holds_no_lock();
        cache.pause();
        Self(cache)
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.0.resume();
    }
}

pub(crate) type SharedControl = dyn Control + Send + Sync;

impl<K: 'static, V: 'static> Control for Engine<K, V> {
    fn clear(&self) {
        let core = &self.core;
        let mut gone = Departures::new(self);
        let mut emptied = Vec::new();
        let paused = Paused::new(self);
        for (_, lock) in self.live_shards() {
            let empty = Shard::new(core.settings.policy);
            let old = mem::replace(&mut *lock.write(), empty);
            let borrowed = old.annex.as_ref().map_or(0, |annex| annex.table.len());
            core.meter.room.borrowed.fetch_sub(borrowed as u64, Relaxed);
            gone.held.entries += old.kept.len() as u64;
            gone.held.weight += old.total_weight();
            core.release(&mut gone.held);
            emptied.push(old);
        }
        drop(paused);
        emptied
            .iter_mut()
            .for_each(|old| old.flights = Flights::default());
        for old in emptied {
            gone.add_table(old.kept, Cause::Cleared);
            old.annex
                .into_iter()
                .for_each(|annex| gone.add_table(annex.table, Cause::Cleared));
        }
    }

    fn set_capacity(&self, capacity: usize) {
        let entries = &self.core.meter.room.entries;
        entries.set_limit((capacity as u64).min(MAX_CAPACITY));
        // It takes each lock, so insertions that read the old limit have ended after it.
        self.call_in_loans();
        self.reclaim_all();
        let mut backoff = Backoff::default();
        while entries.used() > entries.limit() {
            let mut gone = Departures::new(self);
            let share = entries.limit() as usize / self.core.shard_count();
            // With nothing to evict, the excess is room that other callers are about to give back.
            if !self.evict_from_larger(share, &mut gone) {
                backoff.pause();
            }
        }
        for (_, lock) in self.live_shards() {
            lock.write()
                .compact(self.core.settings.policy, &self.core.settings.lifetimes);
        }
    }

    fn purge_expired(&self) -> usize {
        self.reclaim_all()
    }

    fn invalidate_if(&self, predicate: &mut dyn FnMut(&dyn Any, &dyn Any) -> bool) -> usize {
        let _paused = Paused::new(self);
        let mut removed = 0;
        for (_, lock) in self.live_shards() {
            let mut walk = Walk::new(&lock.write());
            while !walk.is_done() {
                let mut gone = Departures::new(self);
                let mut shard = lock.write();
                for place in walk.next_batch(&shard) {
                    match shard.slot(place) {
                        Slot::Value { key, value, .. } if predicate(key, value) => {
                            removed +=
                                usize::from(gone.supersede(&mut shard, place, Cause::Invalidated));
                        }
                        // Like a run in progress, it has no value to test.
                        Slot::Error { .. } => {
                            _ = gone.supersede(&mut shard, place, Cause::Invalidated)
                        }
                        _ => {}
                    }
                }
            }
        }
        removed
    }

    fn pause(&self) {
        self.core.pauses.fetch_add(1, Relaxed);
        // Unused shards are skipped, so what the caller has changed must be visible before that.
        fence(SeqCst);
    }

    fn resume(&self) {
        let cancel = |(_, lock): (usize, &LockedShard<K, V>)| mem::take(&mut lock.write().flights);
        let cancelled: Vec<_> = self.live_shards().map(cancel).collect();
        self.core.pauses.fetch_sub(1, Relaxed);
        drop(cancelled);
    }

    fn invalidate_hash(&self, hash: Hash) {
        let mut gone = Departures::new(self);
        let mut shard = self.shard_for(hash).write();
        let hash = hash.in_shard();
        while let Some(flight) = shard.flights.cancel(hash, |_| true) {
            gone.flights.push(flight);
        }
        while let Some(place) = shard.find(hash, |_| true) {
            gone.supersede(&mut shard, place, Cause::Invalidated);
        }
    }
}

/// A pass over a shard that lets go of the lock between batches, and still meets every entry that
/// stays in the shard throughout.
struct Walk {
    /// Borrowed entries come first, since they may move to `kept` but never back.
    next: Option<Place>,
    compactions: u32,
}

impl Walk {
    fn new<K, V>(shard: &Shard<K, V>) -> Self {
        Self {
            next: Some(Place::Borrowed(0)),
            compactions: shard.compactions,
        }
    }

    fn is_done(&self) -> bool {
        self.next.is_none()
    }

    fn next_batch<K, V>(&mut self, shard: &Shard<K, V>) -> impl Iterator<Item = Place> + use<K, V> {
        if self.compactions != shard.compactions {
            *self = Self::new(shard);
        }
        let (place, start, len, then): (fn(u32) -> Place, _, _, _) = match (self.next, &shard.annex)
        {
            (Some(Place::Borrowed(start)), Some(annex)) => (
                Place::Borrowed,
                start,
                annex.table.slots().len(),
                Some(Place::Kept(0)),
            ),
            (Some(Place::Kept(start)), _) => (Place::Kept, start, shard.kept.slots().len(), None),
            _ => (Place::Kept, 0, shard.kept.slots().len(), None),
        };
        let end = len.min(start as usize + BATCH);
        self.next = if end < len {
            Some(place(end as u32))
        } else {
            then
        };
        (start..end as u32).map(place)
    }
}

impl<K, V> Engine<K, V> {
    /// Says whether the key had a value.
    pub(crate) fn invalidate(&self, query: &impl Lookup<Stored = K>) -> bool {
        let hash = self.core.hash(query);
        // Even a shard that looks unused: only its lock orders this with a run that is starting.
        let lock = self.shard_for(hash);
        let mut gone = Departures::new(self);
        let matches = |key: &K| query.matches(key);
        Self::forget(
            &mut lock.write(),
            hash.in_shard(),
            matches,
            Cause::Invalidated,
            &mut gone,
        )
    }

    /// Copies of the live entries, a shard at a time.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (K, V)>
    where
        K: Clone,
        V: Clone,
    {
        self.live_shards().flat_map(|(_, lock)| {
            let _lease = Lease::new();
            let mut entries = Vec::new();
            if let Some(shard) = lock.read() {
                let mut walk = Walk::new(&shard);
                while !walk.is_done() {
                    let live = walk
                        .next_batch(&shard)
                        .filter_map(|place| self.live_entry(&shard, place));
                    entries.extend(live.map(|(key, value)| (key.clone(), value.clone())));
                }
            }
            entries
        })
    }

    pub(crate) fn capacity(&self) -> Option<usize> {
        Some(self.core.meter.room.entries.limit())
            .filter(|&limit| limit < MAX_CAPACITY)
            .map(|limit| limit as usize)
    }
}
