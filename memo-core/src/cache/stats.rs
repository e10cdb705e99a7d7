//! What a cache has done, as users see it.

use std::fmt;
use std::iter::Sum;
use std::time::Duration;

/// A cache's counts since it was made, or since they were reset. Each call is one hit, miss, refresh,
/// wait or store hit; each item of a batch counts as a call.
///
/// ```
/// let cache = memo_core::Cache::new(10);
/// for _ in 0..4 {
///     cache.get_or_insert_with(&7, || 49);
/// }
/// let stats = cache.stats();
/// assert_eq!((stats.hits, stats.misses, stats.entries), (3, 1, 1));
/// assert_eq!(stats.hit_ratio(), 0.75);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls answered from the cache.
    pub hits: u64,
    /// Calls that ran the body, and `get`s that found nothing.
    pub misses: u64,
    /// Runs that were to replace a value: `refresh`, `refresh_if` and `background`. They are not misses.
    pub refreshes: u64,
    /// Background refreshes that gave no new value.
    pub refresh_errors: u64,
    /// Calls answered by waiting for another caller's run.
    pub waits: u64,
    /// Calls answered from the store behind `persist`.
    pub store_hits: u64,
    /// Calls that could not read or write that store, and went on without it.
    pub store_errors: u64,
    /// Entries dropped to make room.
    pub evictions: u64,
    /// Entries dropped because their time ran out.
    pub expirations: u64,
    /// Entries dropped because a result that they were computed from changed.
    pub dependency_removals: u64,
    /// Entries dropped because one of their tags was invalidated.
    pub tag_removals: u64,
    /// Entries dropped because a file that they read changed.
    pub file_removals: u64,
    /// Entries held now, including expired ones that are not yet reclaimed.
    pub entries: u64,
    /// Their total weight. With no `weigh`, each weighs 1.
    pub weight: u64,
    /// Wall time in the body. A recursion counts once. Long series of runs under a microsecond are
    /// timed in whole kernel ticks.
    pub time_computing: Duration,
    /// An estimate: the calls that did not run the body, times the mean time of a run.
    pub time_saved: Duration,
}

impl Stats {
    /// The share of calls that did not run the body, from 0 to 1. It is 0 before the first call.
    #[must_use]
    pub fn hit_ratio(&self) -> f64 {
        self.spared() as f64 / (self.spared() + self.misses).max(1) as f64
    }

    pub(super) fn spared(&self) -> u64 {
        self.hits + self.waits + self.store_hits
    }
}

/// Combines two sets of counts, field by field.
macro_rules! combine {
    ($a:ident, $b:ident, $operation:ident) => {
        combine!($a, $b, $operation: hits misses refreshes refresh_errors waits store_hits store_errors
            evictions expirations dependency_removals tag_removals file_removals entries weight
            time_computing time_saved)
    };
    ($a:ident, $b:ident, $operation:ident: $($field:ident)*) => {
        Stats { $($field: $a.$field.$operation($b.$field)),* }
    };
}

impl Stats {
    /// What has been counted since `earlier`, and what is held now.
    pub(super) fn since(self, earlier: Self) -> Self {
        let Self {
            entries, weight, ..
        } = self;
        Self {
            entries,
            weight,
            ..combine!(self, earlier, saturating_sub)
        }
    }
}

impl Sum for Stats {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| combine!(a, b, saturating_add))
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "hits {} ({:.1}%), misses {}, waits {}, evictions {}, expirations {}, entries {}, \
             weight {}, computing {:.1?}, saved {:.1?}",
            self.hits,
            self.hit_ratio() * 100.0,
            self.misses,
            self.waits,
            self.evictions,
            self.expirations,
            self.entries,
            self.weight,
            self.time_computing,
            self.time_saved,
        )?;
        if self.refreshes + self.refresh_errors > 0 {
            write!(
                f,
                ", refreshes {}, refresh errors {}",
                self.refreshes, self.refresh_errors
            )?;
        }
        for (count, cause) in [
            (self.dependency_removals, "dependencies"),
            (self.tag_removals, "tags"),
            (self.file_removals, "files"),
        ] {
            if count > 0 {
                write!(f, ", removed through {cause} {count}")?;
            }
        }
        match (self.store_hits, self.store_errors) {
            (0, 0) => Ok(()),
            (hits, errors) => write!(f, ", store hits {hits}, store errors {errors}"),
        }
    }
}
