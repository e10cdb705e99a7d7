//! How long one value lasts: by its cache's options, by the user's closures, and less its jitter.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::admit::Admission;
use crate::cache::expiry::{Lifetimes, NEVER, Times, nanos};

fn shorten(span: u64, part: f64) -> u64 {
    match span {
        NEVER => NEVER,
        _ => span.saturating_sub((span as f64 * part) as u64),
    }
}

impl Engine {
    /// The part of the next value's life that it loses. Steps of the golden ratio spread any number
    /// of values evenly.
    #[inline]
    pub(super) fn next_jitter(&self) -> f64 {
        if self.settings.jitter == 0.0 {
            return 0.0;
        }
        let position = self.jitter_position.fetch_add(0x9e37_79b9, Relaxed);
        f64::from(self.settings.jitter) * f64::from(position) / f64::from(u32::MAX)
    }

    #[inline]
    fn shortened_ttl(&self, value: &dyn Any, jitter: f64) -> u64 {
        let ttl = (self.hooks.ttl_of.as_ref()).map_or(self.settings.ttl, |ttl| nanos(ttl(value)));
        if jitter == 0.0 {
            ttl
        } else {
            shorten(ttl, jitter)
        }
    }

    #[cfg(feature = "store")]
    pub(crate) fn ttl_of(&self, value: &dyn Any) -> u64 {
        self.shortened_ttl(value, self.next_jitter())
    }

    #[inline]
    pub(super) fn lifetimes_of(&self, value: &dyn Any, jitter: f64) -> Lifetimes {
        let mut lifetimes = self.settings.lifetimes;
        if let Some(age) = &self.hooks.refresh_after_of {
            lifetimes.refresh_after = nanos(age(value));
        }
        if jitter != 0.0 {
            lifetimes.refresh_after = shorten(lifetimes.refresh_after, jitter);
        }
        lifetimes
    }

    /// Whether a closure gives times, which it cannot for a result that has no value.
    pub(super) fn times_need_a_value(&self) -> bool {
        self.hooks.ttl_of.is_some() || self.hooks.refresh_after_of.is_some()
    }

    /// Gives a value that is stored now its times, if it has any. Returns its time to live.
    #[inline]
    pub(super) fn set_times_of(&self, admission: &mut Admission, value: &dyn Any) -> u64 {
        let jitter = self.next_jitter();
        let ttl = self.shortened_ttl(value, jitter);
        self.set_times(admission, ttl, &self.lifetimes_of(value, jitter));
        ttl
    }

    #[inline]
    pub(super) fn set_times(&self, admission: &mut Admission, ttl: u64, lifetimes: &Lifetimes) {
        if self.values_expire && lifetimes.limit(ttl) {
            let start = self.clock.start_of(ttl, lifetimes);
            admission.set_times(Times::of_value(start, ttl, lifetimes));
        }
    }
}
