//! What each thread counts of one cache.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A counter that one thread writes, so it needs no atomic addition.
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
pub(super) struct Counts {
    pub hits: Count,
    pub misses: Count,
    pub waits: Count,
    pub evictions: Count,
    pub expirations: Count,
    /// The misses that were `get`s, and ran nothing.
    pub empty_gets: Count,
    /// The misses that were refreshes.
    pub refreshes: Count,
    pub nanos_computing: Count,
    /// How many runs in a row were too quick for their time to matter.
    pub quick_runs: Count,
    pub nesting: Nesting,
    pub published: Published,
}

impl Counts {
    /// Those that were not refreshes.
    pub fn true_misses(&self) -> u64 {
        self.misses.get().saturating_sub(self.refreshes.get())
    }

    pub fn absorb(&self, other: &Self) {
        fn counts(counts: &Counts) -> [&Count; 8] {
            [
                &counts.hits,
                &counts.misses,
                &counts.waits,
                &counts.evictions,
                &counts.expirations,
                &counts.empty_gets,
                &counts.refreshes,
                &counts.nanos_computing,
            ]
        }
        for (sum, count) in counts(self).into_iter().zip(counts(other)) {
            sum.add(count.get());
        }
        self.published.absorb(&other.published);
    }
}

/// What is counted of the store behind `persist`.
#[derive(Clone, Copy)]
pub(crate) enum StoreCount {
    Hits,
    Errors,
}

#[derive(Default)]
pub(super) struct Nesting {
    /// While the thread is inside a run: 1 if the outermost is a task's, and otherwise 2.
    pub is_inside: Count,
    /// Its hits when a nested run last ended.
    pub credited_hits: Count,
    /// Its counts when the outermost run began or was last polled.
    pub first_hits: Count,
    pub first_misses: Count,
    /// Times the outermost run, which includes the others.
    pub stopwatch: Count,
    /// Its misses, and the time, when it last judged its runs. The time's last bit is set if they were
    /// quick, which keeps a thread's counts within two cache lines.
    pub judged_misses: Count,
    pub judged_at: Count,
}

/// How many of a thread's counts are metrics.
pub(super) const PUBLISHED: usize = if cfg!(feature = "metrics") { 6 } else { 0 };

/// How much of each the recorder has been told.
#[derive(Default)]
pub(super) struct Published(pub [AtomicU64; PUBLISHED]);

impl Published {
    pub fn absorb(&self, other: &Self) {
        for (sum, told) in self.0.iter().zip(&other.0) {
            sum.fetch_add(told.load(Relaxed), Relaxed);
        }
    }
}
