//! What one thread knows of its runs in one cache: whether they nest, and how quick they are.

use super::miss::Frame;
use crate::cache::counts::Counts;
use crate::cache::load::Stopwatch;
use crate::raw;

/// Runs are quick if they begin this close together on average.
const QUICK_NANOS: u64 = 20_000;
/// The fewest runs to judge by.
const SAMPLE: u64 = 16;
/// For how many runs a thread waits again, once another has finished a run before it.
const PENALTY: u64 = 1024;

/// What a task's run takes from one poll to the next.
#[derive(Default)]
pub(super) struct Progress {
    /// If it is part of a recursion: the hits that it is credited with.
    pub hits: Option<u32>,
    stopwatch: Stopwatch,
}

impl Counts {
    #[inline]
    pub(in crate::cache) fn is_inside(&self) -> bool {
        self.nesting.is_inside.get() != 0
    }

    /// Whether the thread is inside a run that it cannot leave before it ends.
    #[inline]
    pub(super) fn blocks_its_thread(&self) -> bool {
        self.nesting.is_inside.get() == 2
    }

    #[inline(always)]
    pub(super) fn enter(&self, is_first: bool, blocks_thread: bool) -> Frame {
        self.misses.add(is_first.into());
        if self.is_inside() {
            return Frame::Nested;
        }
        let nesting = &self.nesting;
        nesting.is_inside.set(1 + u64::from(blocks_thread));
        nesting.first_hits.set(self.hits.get());
        nesting.first_misses.set(self.misses.get());
        nesting.credited_hits.set(self.hits.get());
        if is_first {
            nesting.stopwatch.set(Stopwatch::start(self).0);
        }
        Frame::Root
    }

    /// For the outermost run alone.
    #[inline]
    pub(super) fn leave(&self) {
        self.nesting.is_inside.set(0);
    }

    /// The time of the outermost run, if that is known well enough to act on.
    #[inline]
    pub(super) fn stop(&self) -> Option<u64> {
        Stopwatch(self.nesting.stopwatch.get()).stop(self)
    }

    /// The hits in this cache that a run is credited with, if it is part of a recursion.
    #[inline(always)]
    pub(super) fn take_hits(&self, frame: Frame) -> Option<u32> {
        if let Frame::Item { is_recursive } = frame {
            return is_recursive.then_some(0);
        }
        let (nesting, now) = (&self.nesting, self.hits.get());
        let hits = if frame == Frame::Root {
            let hits = now.wrapping_sub(nesting.first_hits.get());
            if hits == 0 && self.misses.get() == nesting.first_misses.get() {
                return None;
            }
            hits
        } else {
            let hits = now.wrapping_sub(nesting.credited_hits.get());
            nesting.credited_hits.set(now);
            hits
        };
        Some(hits.min(u32::MAX.into()) as u32)
    }

    /// Makes the outermost run count as a recursion.
    pub(super) fn note_self_call(&self) {
        self.nesting.first_misses.add(u64::MAX);
    }

    pub(super) fn suspend(&self, frame: Frame, progress: &mut Progress) {
        progress.hits = self.take_hits(frame);
        if frame == Frame::Root {
            progress.stopwatch = Stopwatch(self.nesting.stopwatch.get());
        }
    }

    pub(super) fn resume(&self, frame: Frame, progress: &Progress) {
        let nesting = &self.nesting;
        let hits = u64::from(progress.hits.unwrap_or(0)).wrapping_neg();
        if frame != Frame::Root {
            nesting.credited_hits.add(hits);
            return;
        }
        nesting.stopwatch.set(progress.stopwatch.0);
        nesting.first_hits.add(hits);
        if progress.hits.is_some() {
            self.note_self_call();
        }
    }

    /// Two threads that run beside each other would otherwise go on through the same states.
    pub(super) fn note_wasted_run(&self) {
        self.nesting
            .judged_at
            .set(self.nesting.judged_at.get() & !1);
        self.nesting.judged_misses.set(self.misses.get() + PENALTY);
    }

    /// Whether the thread is in a recursion whose runs cost less to repeat than to wait for.
    pub(super) fn is_in_a_quick_recursion(&self) -> bool {
        let nesting = &self.nesting;
        if !self.is_inside() {
            return false;
        }
        let root_began = Stopwatch(nesting.stopwatch.get()).started_at();
        let (misses, since) = match nesting.judged_misses.get() {
            0 => (nesting.first_misses.get(), root_began),
            misses => (misses, nesting.judged_at.get()),
        };
        let runs = self.misses.get().saturating_sub(misses);
        if runs >= SAMPLE {
            let now = raw::now();
            let are_quick = now.saturating_sub(since) / runs < QUICK_NANOS;
            let root_runs = self.misses.get().wrapping_sub(nesting.first_misses.get());
            // The time since the last judgement may include a pause between calls.
            let root_is_quick = since < root_began
                && root_runs >= SAMPLE
                && now.saturating_sub(root_began) / root_runs < QUICK_NANOS;
            nesting.judged_misses.set(self.misses.get());
            nesting
                .judged_at
                .set((now + 1) & !1 | u64::from(are_quick || root_is_quick));
        }
        nesting.judged_at.get() & 1 != 0 && nesting.judged_at.get() >= root_began
    }
}
