//! When an entry is fresh, due for a refresh, stale or dead. Times are nanoseconds on a [`Clock`].

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Duration;

use crate::raw;

pub(crate) const NEVER: u64 = u64::MAX;

/// The coarse clock is trusted only this far from a deadline. It lags by one kernel tick, 10 ms at
/// most, or by a few if the processor that keeps time stalls.
const COARSE_MARGIN: u64 = 250_000_000;

/// A tick is at most a thousandth of this.
const LONG_SPAN: u64 = 10_000_000_000;

/// A clock starts 36 years in, so that a value from a store can be older than the machine's uptime.
pub(super) const ORIGIN: u64 = 1 << 60;

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

/// The monotonic clock, or that of the test sandbox in which the cache was made.
pub(super) struct Clock {
    #[cfg(feature = "test-util")]
    manual: Option<std::sync::Arc<AtomicU64>>,
}

impl Clock {
    pub fn new() -> Self {
        Self {
            #[cfg(feature = "test-util")]
            manual: crate::scoped::sandbox::clock(),
        }
    }

    #[inline]
    fn read(&self, real: impl FnOnce() -> u64) -> u64 {
        #[cfg(feature = "test-util")]
        if let Some(manual) = &self.manual {
            return manual.load(Relaxed);
        }
        ORIGIN + real()
    }

    #[inline]
    pub fn now(&self) -> u64 {
        self.read(raw::now)
    }

    /// Never ahead of `now`.
    #[inline]
    pub fn coarse_now(&self) -> u64 {
        self.read(raw::coarse_now)
    }

    /// The time from which a new value's spans count. Long ones can start a tick early.
    #[inline]
    pub fn start_of(&self, ttl: u64, lifetimes: &Lifetimes) -> u64 {
        match lifetimes.shortest(ttl) >= LONG_SPAN {
            true => self.coarse_now(),
            false => self.now(),
        }
    }
}

/// The spans that are the same for all of a cache's entries.
#[derive(Clone, Copy)]
pub(crate) struct Lifetimes {
    pub idle: u64,
    pub refresh_after: u64,
    pub stale_if_error: u64,
}

impl Lifetimes {
    pub const UNLIMITED: Self = Self {
        idle: NEVER,
        refresh_after: NEVER,
        stale_if_error: 0,
    };

    /// Whether a value with this `ttl` ever stops being fresh.
    #[inline]
    pub fn limit(&self, ttl: u64) -> bool {
        self.shortest(ttl) != NEVER
    }

    #[inline]
    fn shortest(&self, ttl: u64) -> u64 {
        ttl.min(self.idle).min(self.refresh_after)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Age {
    Fresh,
    /// Still served, while one caller recomputes.
    Due,
    /// Expired, and served only in place of an error.
    Stale,
    Dead,
}

pub(super) struct Times {
    /// The refresh is due, or the entry expires, whichever comes first.
    fresh_until: u64,
    expires: u64,
    last_used: AtomicU64,
    /// After a failed recomputation, the next one waits until then.
    retry_at: AtomicU64,
    /// How many refreshes were dropped before they ended.
    cancellations: AtomicU8,
    /// In microseconds, which wrap after nine years. These bytes would be padding.
    made_at: [u8; 6],
    is_error: bool,
}

impl Times {
    pub fn of_value(now: u64, ttl: u64, lifetimes: &Lifetimes) -> Self {
        let [made_at @ .., _, _] = (now / 1000).to_le_bytes();
        Self {
            fresh_until: now.saturating_add(ttl.min(lifetimes.refresh_after)),
            expires: now.saturating_add(ttl),
            last_used: AtomicU64::new(now),
            retry_at: AtomicU64::new(0),
            cancellations: AtomicU8::new(0),
            made_at,
            is_error: false,
        }
    }

    pub fn of_error(now: u64, ttl: u64) -> Self {
        Self {
            is_error: true,
            ..Self::of_value(now, ttl, &Lifetimes::UNLIMITED)
        }
    }

    #[inline]
    pub fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    #[inline]
    fn idle_at(&self, lifetimes: &Lifetimes) -> u64 {
        self.last_used().saturating_add(lifetimes.idle)
    }

    #[inline]
    pub fn expires(&self) -> u64 {
        self.expires
    }

    pub fn end_by(&mut self, deadline: u64) {
        self.fresh_until = self.fresh_until.min(deadline);
        self.expires = self.expires.min(deadline);
    }

    /// When a call would next run the body.
    pub fn next_run(&self, lifetimes: &Lifetimes) -> u64 {
        let backs_off_until = self.retry_at.load(Relaxed).min(self.dead_at(lifetimes));
        (self.fresh_until.min(self.idle_at(lifetimes))).max(backs_off_until)
    }

    /// How long ago the value was made, and how long until it expires if it ever does.
    pub fn age_and_time_left(
        &self,
        now: u64,
        lifetimes: &Lifetimes,
    ) -> (Duration, Option<Duration>) {
        let mut made_at = [0; 8];
        made_at[..6].copy_from_slice(&self.made_at);
        let age = (now / 1000).wrapping_sub(u64::from_le_bytes(made_at)) % (1 << 48);
        let ends = self.expires.min(self.idle_at(lifetimes));
        let time_left = (ends != NEVER).then(|| Duration::from_nanos(ends.saturating_sub(now)));
        (Duration::from_micros(age), time_left)
    }

    pub fn dead_at(&self, lifetimes: &Lifetimes) -> u64 {
        let grace = if self.is_error {
            0
        } else {
            lifetimes.stale_if_error
        };
        self.expires
            .min(self.idle_at(lifetimes))
            .saturating_add(grace)
    }

    pub fn age(&self, now: u64, lifetimes: &Lifetimes) -> Age {
        if now < self.expires.min(self.idle_at(lifetimes)) {
            if now < self.fresh_until {
                Age::Fresh
            } else {
                Age::Due
            }
        } else if now < self.dead_at(lifetimes) {
            Age::Stale
        } else {
            Age::Dead
        }
    }

    /// Says whether the entry is fresh, and if so records a use.
    #[inline]
    pub fn use_if_fresh(&self, clock: &Clock, lifetimes: &Lifetimes) -> bool {
        let deadline = self.fresh_until.min(self.idle_at(lifetimes));
        let coarse = clock.coarse_now();
        let now = if coarse < deadline.saturating_sub(COARSE_MARGIN) {
            coarse
        } else {
            clock.now()
        };
        if now < deadline {
            self.touch(now, lifetimes);
        }
        now < deadline
    }

    /// With the coarse clock a busy entry is written once a tick, not once a hit.
    #[inline]
    pub fn touch(&self, now: u64, lifetimes: &Lifetimes) {
        if lifetimes.idle != NEVER && now > self.last_used() {
            self.last_used.fetch_max(now, Relaxed);
        }
    }

    pub fn back_off_until(&self, time: u64) {
        self.retry_at.store(time, Relaxed);
    }

    /// A caller that gives up on a refresh would leave the next one to time out in the same way, so
    /// the value is served for a while first: a second, and twice as long each time.
    pub fn back_off_after_cancellation(&self, now: u64) {
        let pause = 1_000_000_000 << self.cancellations.fetch_add(1, Relaxed).min(10);
        self.back_off_until(now.saturating_add(pause).min(self.expires));
    }

    pub fn is_backing_off(&self, now: u64) -> bool {
        now < self.retry_at.load(Relaxed)
    }
}
