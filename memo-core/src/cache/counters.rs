//! A cache's counters and bounds. They outlive the cache, so a function's totals stay exact.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use once_cell::race::OnceBox;
use parking_lot::Mutex;

use super::bounds::{Account, Bound, Bounds};
use super::counts::{Counts, StoreCount};
use super::telemetry::{Telemetry, event};
use super::{Cause, Stats};
use crate::directory::Directory;
use crate::raw::ThreadSlot;

/// This many threads at a time find their counts with no lock. Those are never freed.
const NEAR_THREADS: usize = 64;
const FAR_STRIPES: usize = 16;

type FarCounts = BTreeMap<usize, Arc<Counts>>;

/// What most caches never count.
#[derive(Default)]
struct Rare {
    /// Not in the counts: beside a store's work, a shared counter costs nothing.
    store_counts: [AtomicU64; 2],
    /// Through dependencies, tags and files.
    removals: [AtomicU64; 3],
    refresh_errors: AtomicU64,
    /// The totals when the counts were last reset.
    baseline: OnceBox<Mutex<Stats>>,
}

#[repr(C)]
pub(crate) struct Counters {
    pub(super) bounds: Bounds,
    counts: Directory<Counts>,
    /// The counts of other threads, by their indices.
    far: OnceBox<[Mutex<FarCounts>; FAR_STRIPES]>,
    weighted: bool,
    rare: OnceBox<Rare>,
    pub(super) telemetry: Telemetry,
}

impl Counters {
    pub(super) fn new(capacity: u64, max_weight: Option<u64>) -> Self {
        Self {
            bounds: Bounds {
                entries: Bound::new(capacity),
                weight: Bound::new(max_weight.unwrap_or(u64::MAX)),
                overflow: Account::default(),
            },
            counts: Directory::new(),
            far: OnceBox::new(),
            weighted: max_weight.is_some(),
            rare: OnceBox::new(),
            telemetry: Telemetry::default(),
        }
    }

    #[inline(always)]
    pub(super) fn existing_counts(&self, thread: usize) -> Option<&Counts> {
        self.counts.get(thread)
    }

    /// Updates this thread's counts, and tells the metrics recorder.
    #[inline(always)]
    pub(super) fn count<T>(&self, update: impl FnOnce(&Counts) -> T) -> T {
        let Some(counts) = self.counts.get(ThreadSlot::current_index()) else {
            return self.count_slowly(update);
        };
        let result = update(counts);
        self.publish(counts);
        result
    }

    #[cold]
    #[inline(never)]
    fn count_slowly<T>(&self, update: impl FnOnce(&Counts) -> T) -> T {
        let thread_slot = ThreadSlot::new();
        let thread = thread_slot.index();
        if thread < NEAR_THREADS {
            let counts = self.counts.get_or_init(thread, Counts::default);
            let result = update(counts);
            self.publish(counts);
            return result;
        }
        let stripe = &self.far.get_or_init(Box::default)[thread % FAR_STRIPES];
        let counts = stripe.lock().entry(thread).or_default().clone();
        let result = update(&counts);
        self.publish(&counts);
        result
    }

    /// Frees the far counts that are not in use, and keeps their sum.
    pub(super) fn free_counts(&self) {
        let Some([first, others @ ..]) = self.far.get() else {
            return;
        };
        // Its lock is held throughout, so that the sum has one writer.
        let mut first = first.lock();
        let sum = first.entry(usize::MAX).or_default().clone();
        let free = |counts: &mut FarCounts| {
            counts.retain(|_, counts| {
                let is_in_use = Arc::strong_count(counts) > 1 || counts.is_inside();
                if !is_in_use {
                    // Pairs with the drop of its thread's reference.
                    fence(Acquire);
                    sum.absorb(counts);
                }
                is_in_use
            });
            if counts.is_empty() {
                *counts = FarCounts::new();
            }
        };
        free(&mut first);
        others.iter().for_each(|stripe| free(&mut stripe.lock()));
    }

    /// Asks this thread's counts, if it has any. It calls no recorder, so a lock may be held.
    pub(super) fn ask(&self, question: impl FnOnce(&Counts) -> bool) -> bool {
        let thread = ThreadSlot::current_index();
        if let Some(counts) = self.counts.get(thread) {
            return question(counts);
        }
        let far = self.far.get().map(|far| &far[thread % FAR_STRIPES]);
        let counts = far.and_then(|stripe| stripe.lock().get(&thread).cloned());
        counts.is_some_and(|counts| question(&counts))
    }

    /// Whether any thread is inside one of the cache's runs.
    pub(super) fn is_running(&self) -> bool {
        let mut is_running = false;
        self.for_each_counts(&mut |counts| is_running |= counts.is_inside());
        is_running
    }

    /// Returns this thread's count of hits, which the recorder is told in batches.
    pub(super) fn count_hit(&self) -> u64 {
        let Some(counts) = self.counts.get(ThreadSlot::current_index()) else {
            return self.count_slowly(|counts| counts.hits.add(1));
        };
        let hits = counts.hits.add(1);
        if Telemetry::publishes_hit(hits) {
            self.publish(counts);
        }
        hits
    }

    fn for_each_counts(&self, visit: &mut dyn FnMut(&Counts)) {
        self.counts.for_each(visit);
        if let Some([first, others @ ..]) = self.far.get() {
            // Held throughout, so that no counts move into the sum meanwhile.
            let first = first.lock();
            first.values().for_each(|counts| visit(counts));
            for stripe in others {
                stripe.lock().values().for_each(|counts| visit(counts));
            }
        }
    }

    #[inline]
    pub(super) fn publish(&self, counts: &Counts) {
        self.telemetry
            .publish(counts, || [self.len(), self.weight()]);
    }

    #[cfg(feature = "store")]
    pub fn count_store(&self, count: StoreCount) {
        self.rare().store_counts[count as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.telemetry.count_store(count);
    }

    /// Counts entries that went because something that they read has changed.
    pub(super) fn count_removals(&self, cause: Cause, entries: u64) {
        let causes = [Cause::Dependency, Cause::Tag, Cause::File];
        if let Some(index) = causes.iter().position(|&it| it == cause && entries > 0) {
            self.rare().removals[index].fetch_add(entries, Relaxed);
            event!(
                debug,
                self.telemetry,
                ?cause,
                entries,
                "removed results whose source changed"
            );
            #[cfg(feature = "metrics")]
            self.telemetry.count_removals(index, entries);
        }
    }

    pub(super) fn count_refresh_error(&self) {
        self.rare().refresh_errors.fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.telemetry.count_refresh_error();
    }

    fn rare(&self) -> &Rare {
        self.rare.get_or_init(Box::default)
    }

    pub fn len(&self) -> u64 {
        self.bounds.entries.used() + self.bounds.overflow.len()
    }

    fn weight(&self) -> u64 {
        if self.weighted {
            self.bounds.weight.used()
        } else {
            self.len()
        }
    }

    /// The counts since the last reset. The totals, which the metrics recorder is told as well.
    pub fn stats(&self) -> Stats {
        self.for_each_counts(&mut |counts| self.publish(counts));
        self.since_reset()
    }

    pub fn reset(&self) {
        let mut baseline = self.rare().baseline.get_or_init(Box::default).lock();
        *baseline = self.totals();
    }

    pub fn since_reset(&self) -> Stats {
        let totals = self.totals();
        (self.rare.get().and_then(|rare| rare.baseline.get()))
            .map_or(totals, |baseline| totals.since(*baseline.lock()))
    }

    pub fn totals(&self) -> Stats {
        let none = Rare::default();
        let rare = self.rare.get().unwrap_or(&none);
        let mut stats = Stats {
            entries: self.len(),
            weight: self.weight(),
            refresh_errors: rare.refresh_errors.load(Relaxed),
            store_hits: rare.store_counts[StoreCount::Hits as usize].load(Relaxed),
            store_errors: rare.store_counts[StoreCount::Errors as usize].load(Relaxed),
            dependency_removals: rare.removals[0].load(Relaxed),
            tag_removals: rare.removals[1].load(Relaxed),
            file_removals: rare.removals[2].load(Relaxed),
            ..Stats::default()
        };
        let mut runs = 0;
        self.for_each_counts(&mut |counts| {
            stats.hits += counts.hits.get();
            stats.misses += counts.true_misses();
            stats.refreshes += counts.refreshes.get();
            stats.waits += counts.waits.get();
            stats.evictions += counts.evictions.get();
            stats.expirations += counts.expirations.get();
            stats.time_computing += Duration::from_nanos(counts.nanos_computing.get());
            runs += counts.misses.get().saturating_sub(counts.empty_gets.get());
        });
        let spared = stats.spared() as f64 / runs.max(1) as f64;
        stats.time_saved = Duration::try_from_secs_f64(stats.time_computing.as_secs_f64() * spared)
            .unwrap_or(Duration::MAX);
        stats
    }

    /// Called as the cache is dropped.
    pub(super) fn close(&self) {
        self.bounds.entries.used.store(0, Relaxed);
        self.bounds.weight.used.store(0, Relaxed);
        self.bounds.overflow.close();
        self.for_each_counts(&mut |counts| self.publish(counts));
    }
}
