//! What one thread knows of its runs in one cache: whether they nest, and how quick they are.
//!
//! A nested run that takes a few microseconds is not worth a reservation: waiting for it would cost
//! another thread more than repeating it. So such runs take the lock once, to store their results.

use crate::cache::meter::{Count, Tally};
use crate::raw;

/// Runs are quick if they begin this close together on average.
const QUICK_NANOS: u64 = 20_000;
/// The fewest runs to judge by.
const SAMPLE: u64 = 16;
/// How many runs one judgement covers.
const UNRESERVED_RUNS: u64 = 256;
/// How many runs reserve their slots after one that did not was wasted.
const PENALTY: u64 = 1024;

#[derive(Default)]
pub(in crate::cache) struct Nesting {
    /// 1 while the thread is inside a run.
    is_inside: Count,
    /// The thread's counts when the outermost run began or was last polled.
    first_hits: Count,
    first_misses: Count,
    /// Its hits when a nested run last ended.
    credited_hits: Count,
    unreserved_runs_left: Count,
    /// Its misses, and the time, when it last judged its runs.
    judged_misses: Count,
    judged_at: Count,
}

impl Tally {
    #[inline]
    pub(in crate::cache) fn is_inside(&self) -> bool {
        self.nesting.is_inside.get() != 0
    }

    /// Says whether the run is the outermost.
    #[inline]
    pub(super) fn enter(&self) -> bool {
        let nesting = &self.nesting;
        if self.is_inside() {
            if self.misses.get() >= nesting.judged_misses.get() + SAMPLE {
                self.judge();
            }
            return false;
        }
        nesting.is_inside.set(1);
        nesting.first_hits.set(self.hits.get());
        nesting.first_misses.set(self.misses.get());
        nesting.credited_hits.set(self.hits.get());
        true
    }

    /// For the outermost run alone.
    #[inline]
    pub(super) fn leave(&self) {
        self.nesting.is_inside.set(0);
    }

    fn judge(&self) {
        let (nesting, now) = (&self.nesting, raw::now());
        let runs = self.misses.get() - nesting.judged_misses.get();
        let are_quick = now.saturating_sub(nesting.judged_at.get()) / runs < QUICK_NANOS;
        nesting
            .unreserved_runs_left
            .set(if are_quick { UNRESERVED_RUNS } else { 0 });
        nesting.judged_misses.set(self.misses.get());
        nesting.judged_at.set(now);
    }

    /// Counts a run that needs no reservation, if the next one does not.
    #[inline]
    pub(super) fn begin_unreserved(&self) -> bool {
        let left = &self.nesting.unreserved_runs_left;
        let may = self.is_inside() && left.get() > 0;
        if may {
            left.set(left.get() - 1);
            self.misses.add(1);
        }
        may
    }

    /// Another thread ran the same key, or an invalidation could not tell that it spared this one.
    pub(super) fn note_wasted_run(&self) {
        self.nesting.unreserved_runs_left.set(0);
        self.nesting.judged_misses.set(self.misses.get() + PENALTY);
    }

    /// The hits since a nested run last ended, for one that ends now.
    #[inline]
    pub(super) fn take_hits(&self) -> u32 {
        let hits = self.hits.get() - self.nesting.credited_hits.get();
        self.nesting.credited_hits.add(hits);
        hits.min(u32::MAX.into()) as u32
    }

    /// The hits inside the outermost run, unless it has made no call to this cache at all.
    #[inline]
    pub(super) fn hits_inside(&self) -> Option<u32> {
        let hits = self.hits.get() - self.nesting.first_hits.get();
        (hits > 0 || self.misses.get() > self.nesting.first_misses.get())
            .then_some(hits.min(u32::MAX.into()) as u32)
    }
}
