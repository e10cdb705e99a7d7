//! How long a function's runs take, and so how long it is reasonable to wait for one.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::counts::Counts;
use crate::cache::policy::Cost;
use crate::raw;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;

/// Times one run. Zero if it is off, and otherwise the start, above two bits that name the clock.
#[derive(Clone, Copy, Default)]
pub struct Stopwatch(pub u64);

impl Stopwatch {
    const EXACT: u64 = 1;
    /// The exact clock would cost as much as the rest of a miss. Ticks fall at random within runs,
    /// so the total stays unbiased.
    const COARSE: u64 = 2;
    /// After this many quick runs in a row, only every 64th is timed exactly.
    const QUICK_STREAK: u64 = 1024;

    #[inline]
    pub(in crate::cache) fn start(counts: &Counts) -> Self {
        let streak = counts.quick_runs.get();
        if streak < Self::QUICK_STREAK || streak.is_multiple_of(64) {
            Self(raw::now() << 2 | Self::EXACT)
        } else {
            Self(raw::coarse_now() << 2 | Self::COARSE)
        }
    }

    pub fn started_at(self) -> u64 {
        self.0 >> 2
    }

    /// Adds the run to the counts. Returns its time, if that is known well enough to act on.
    #[inline]
    pub(in crate::cache) fn stop(self, counts: &Counts) -> Option<u64> {
        let (nanos, known) = match (self.0 & 3, self.started_at()) {
            (0, _) => return None,
            (Self::EXACT, start) => (raw::now() - start, true),
            (_, start) => {
                let nanos = raw::coarse_now() - start;
                (nanos, nanos > 10 * MILLISECOND)
            }
        };
        counts.nanos_computing.add(nanos);
        counts.quick_runs.set(if nanos < Cost::FLOOR_NANOS {
            counts.quick_runs.get() + 1
        } else {
            0
        });
        known.then_some(nanos)
    }
}

#[derive(Default)]
pub struct RunTime {
    /// A moving geometric mean, which a stalled run hardly moves: the bits of an `f32` are close to
    /// its logarithm.
    typical: AtomicU32,
    runs: AtomicU32,
}

impl RunTime {
    const ENOUGH_RUNS: u32 = 10;

    pub fn record(&self, nanos: u64) {
        // Runs under the floor all look alike, and then nothing here is written.
        let sample = (nanos.max(Cost::FLOOR_NANOS) as f32).to_bits();
        let (typical, runs) = (self.typical.load(Relaxed), self.runs.load(Relaxed));
        let moved = if runs == 0 {
            sample
        } else {
            typical - typical / 4 + sample / 4
        };
        if moved != typical {
            self.typical.store(moved, Relaxed);
        }
        if runs < Self::ENOUGH_RUNS {
            self.runs.store(runs + 1, Relaxed);
        }
    }

    /// Zero before the first run.
    #[inline]
    pub fn typical(&self) -> u64 {
        f32::from_bits(self.typical.load(Relaxed)) as u64
    }

    /// How long a load may take before a waiter suspects that it is the one holding it up: 32
    /// typical runs, at most 10 s, and at least 1 s after one run, falling to 0.1 s after ten.
    pub fn patience(&self) -> u64 {
        let least = match self.runs.load(Relaxed) {
            0 => 10 * SECOND,
            runs => SECOND / u64::from(runs),
        };
        self.typical().saturating_mul(32).clamp(least, 10 * SECOND)
    }
}
