//! A cache's counters and bounds. They outlive the cache, so a function's totals stay exact.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use once_cell::race::OnceBox;
use parking_lot::Mutex;

use super::Stats;
use super::budget::Account;
use super::telemetry::{Published, Telemetry};
use crate::directory::Directory;
use crate::raw::Lease;

/// A tally is never freed, so only this many threads at a time get their own. The others take turns.
const OWN_TALLIES: usize = 128;
const SHARED_TALLIES: usize = 16;

/// A counter that one thread writes at a time, so it needs no atomic addition.
#[derive(Default)]
pub(super) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }

    /// Returns the new count.
    #[inline]
    pub fn add(&self, more: u64) -> u64 {
        let count = self.get().wrapping_add(more);
        self.set(count);
        count
    }
}

/// One thread's counts. When the thread exits, the next one to get its index carries on.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Tally {
    pub hits: Count,
    pub misses: Count,
    pub waits: Count,
    pub evictions: Count,
    pub expirations: Count,
    /// The misses that were `get`s, and ran nothing.
    pub empty_gets: Count,
    pub nanos_computing: Count,
    /// How many runs in a row were too quick for their time to matter.
    pub quick_runs: Count,
    published: Published,
}

/// What is counted of the store behind `persist`.
#[derive(Clone, Copy)]
pub(crate) enum StoreCount {
    Hits,
    Errors,
}

/// An exact bound that all shards draw on.
pub(super) struct Bound {
    used: AtomicU64,
    limit: AtomicU64,
}

impl Bound {
    fn new(limit: u64) -> Self {
        Self {
            used: AtomicU64::new(0),
            limit: AtomicU64::new(limit),
        }
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    /// Changes a caller's holding to `wanted`, if that stays within the limit. Swapping one entry
    /// for another writes nothing, so a full cache's shards do not contend here.
    #[inline]
    pub fn hold(&self, held: &mut u64, wanted: u64) -> bool {
        let mut used = self.used();
        loop {
            let after = (used - *held)
                .checked_add(wanted)
                .filter(|&after| after <= self.limit());
            let Some(after) = after else { return false };
            if after != used
                && let Err(changed) = self
                    .used
                    .compare_exchange_weak(used, after, Relaxed, Relaxed)
            {
                used = changed;
                continue;
            }
            *held = wanted;
            return true;
        }
    }

    #[inline]
    pub fn release(&self, held: &mut u64) {
        if *held != 0 {
            self.used.fetch_sub(std::mem::take(held), Relaxed);
        }
    }
}

/// Misses write these, so they get a cache line that hits do not read.
#[repr(align(64))]
pub(super) struct Room {
    pub entries: Bound,
    /// Unused unless the cache has a `weigh`.
    pub weight: Bound,
    pub overflow: Account,
}

#[repr(C)]
pub(crate) struct Meter {
    pub(super) room: Room,
    tallies: Directory<Tally>,
    shared: OnceBox<[(Mutex<()>, Tally); SHARED_TALLIES]>,
    weighted: bool,
    /// Not in the tallies: beside a store's work, a shared counter costs nothing.
    store_counts: [AtomicU64; 2],
    pub(super) telemetry: Telemetry,
}

impl Meter {
    pub(super) fn new(capacity: u64, max_weight: Option<u64>) -> Self {
        Self {
            room: Room {
                entries: Bound::new(capacity),
                weight: Bound::new(max_weight.unwrap_or(u64::MAX)),
                overflow: Account::default(),
            },
            tallies: Directory::new(),
            shared: OnceBox::new(),
            weighted: max_weight.is_some(),
            store_counts: Default::default(),
            telemetry: Telemetry::default(),
        }
    }

    #[inline(always)]
    pub(super) fn existing_tally(&self, thread: usize) -> Option<&Tally> {
        self.tallies.get(thread)
    }

    /// Updates this thread's tally, and tells the metrics recorder.
    #[inline]
    pub(super) fn count<T>(&self, update: impl FnOnce(&Tally) -> T) -> T {
        let lease = Lease::new();
        let Some(tally) = self.tallies.get(lease.index()) else {
            return self.count_slowly(lease.index(), update);
        };
        let result = update(tally);
        self.publish(tally);
        result
    }

    #[cold]
    #[inline(never)]
    fn count_slowly<T>(&self, thread: usize, update: impl FnOnce(&Tally) -> T) -> T {
        let (result, tally);
        if thread < OWN_TALLIES {
            tally = self.tallies.get_or_init(thread, Tally::default);
            result = update(tally);
        } else {
            let shared = self.shared.get_or_init(Default::default);
            let lock;
            (lock, tally) = (
                &shared[thread % SHARED_TALLIES].0,
                &shared[thread % SHARED_TALLIES].1,
            );
            let _turn = lock.lock();
            result = update(tally);
        }
        self.publish(tally);
        result
    }

    /// Returns the tally's count of hits, which the recorder is told in batches.
    pub(super) fn count_hit(&self) -> u64 {
        let lease = Lease::new();
        let Some(tally) = self.tallies.get(lease.index()) else {
            return self.count_slowly(lease.index(), |tally| tally.hits.add(1));
        };
        let hits = tally.hits.add(1);
        if Telemetry::publishes_hit(hits) {
            self.publish(tally);
        }
        hits
    }

    /// This thread's hits, if it has a tally of its own.
    #[inline]
    pub(super) fn own_hits(&self) -> u64 {
        let tally = self.tallies.get(Lease::new().index());
        tally.map_or(0, |tally| tally.hits.get())
    }

    fn for_each_tally(&self, visit: &mut dyn FnMut(&Tally)) {
        self.tallies.for_each(visit);
        let shared = self.shared.get().into_iter().flatten();
        shared.for_each(|(_, tally)| visit(tally));
    }

    #[inline]
    pub(super) fn publish(&self, tally: &Tally) {
        self.telemetry
            .publish(tally, &tally.published, || [self.len(), self.weight()]);
    }

    #[cfg(feature = "store")]
    pub fn count_store(&self, count: StoreCount) {
        self.store_counts[count as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.telemetry.count_store(count);
    }

    pub fn len(&self) -> u64 {
        self.room.entries.used() + self.room.overflow.len()
    }

    fn weight(&self) -> u64 {
        if self.weighted {
            self.room.weight.used()
        } else {
            self.len()
        }
    }

    /// The totals, which the metrics recorder is told as well.
    pub fn stats(&self) -> Stats {
        self.for_each_tally(&mut |tally| self.publish(tally));
        self.totals()
    }

    pub fn totals(&self) -> Stats {
        let mut stats = Stats {
            entries: self.len(),
            weight: self.weight(),
            store_hits: self.store_counts[StoreCount::Hits as usize].load(Relaxed),
            store_errors: self.store_counts[StoreCount::Errors as usize].load(Relaxed),
            ..Stats::default()
        };
        let mut runs = 0;
        self.for_each_tally(&mut |tally| {
            stats.hits += tally.hits.get();
            stats.misses += tally.misses.get();
            stats.waits += tally.waits.get();
            stats.evictions += tally.evictions.get();
            stats.expirations += tally.expirations.get();
            stats.time_computing += Duration::from_nanos(tally.nanos_computing.get());
            runs += tally.misses.get().saturating_sub(tally.empty_gets.get());
        });
        let spared = stats.spared() as f64 / runs.max(1) as f64;
        stats.time_saved = Duration::try_from_secs_f64(stats.time_computing.as_secs_f64() * spared)
            .unwrap_or(Duration::MAX);
        stats
    }

    /// Called as the cache is dropped.
    pub(super) fn close(&self) {
        self.room.entries.used.store(0, Relaxed);
        self.room.weight.used.store(0, Relaxed);
        self.room.overflow.close();
        self.for_each_tally(&mut |tally| self.publish(tally));
    }
}
