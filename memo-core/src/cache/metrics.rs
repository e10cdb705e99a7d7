//! The `metrics` feature. Handles are looked up each time, so a recorder that is installed late, or
//! locally, is served. Caches that share a name add up.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Weak};

use metrics::{Key, Label, Level, Metadata, Unit, with_recorder};
use parking_lot::Mutex;

use super::counts::{Counts, PUBLISHED};
use crate::scoped::Scoped;

const COUNTERS: [(&str, &str); PUBLISHED] = [
    ("memo_hits_total", "Calls answered from the cache"),
    ("memo_misses_total", "Calls that found nothing in the cache"),
    ("memo_waits_total", "Calls answered by another caller's run"),
    ("memo_evictions_total", "Entries dropped to make room"),
    (
        "memo_expirations_total",
        "Entries dropped because their time ran out",
    ),
    ("memo_refreshes_total", "Runs that were to replace a value"),
];
/// In the order of `StoreCount`.
#[cfg(feature = "store")]
const STORE_COUNTERS: [(&str, &str); 2] = [
    ("memo_store_hits_total", "Calls answered from the store"),
    ("memo_store_errors_total", "Calls that the store failed"),
];
const REMOVAL_COUNTERS: [(&str, &str); 3] = [
    (
        "memo_dependency_removals_total",
        "Entries dropped because a result that they read changed",
    ),
    (
        "memo_tag_removals_total",
        "Entries dropped because a tag was invalidated",
    ),
    (
        "memo_file_removals_total",
        "Entries dropped because a file changed",
    ),
];
const REFRESH_ERRORS: (&str, &str) = (
    "memo_refresh_errors_total",
    "Background refreshes that gave no new value",
);
const GAUGES: [(&str, &str); 2] = [
    ("memo_entries", "Entries held"),
    ("memo_weight", "Total weight of the entries held"),
];
const RUN_TIME: &str = "memo_compute_duration_seconds";

static SOURCE: Metadata = Metadata::new("memo_core", Level::INFO, Some(module_path!()));

/// Each gauge's sum over the caches of one name. A gauge is set to this, never moved by a change,
/// since a recorder may have missed earlier changes.
type Totals = [AtomicU64; GAUGES.len()];

fn totals_of(cache: &Arc<str>) -> Arc<Totals> {
    static BY_NAME: Scoped<Mutex<BTreeMap<Arc<str>, Weak<Totals>>>> = Scoped::new();
    let mut by_name = BY_NAME.get_or_init(Mutex::default).lock();
    if let Some(totals) = by_name.get(cache).and_then(Weak::upgrade) {
        return totals;
    }
    by_name.retain(|_, totals| totals.strong_count() > 0);
    let totals = Arc::default();
    by_name.insert(cache.clone(), Arc::downgrade(&totals));
    totals
}

/// The metrics of one cache.
pub(super) struct Series {
    counters: [Key; COUNTERS.len()],
    /// Each with this cache's share of the total.
    gauges: [(Key, AtomicU64); GAUGES.len()],
    totals: Arc<Totals>,
    run_time: Key,
    refresh_errors: Key,
    removal_counters: [Key; REMOVAL_COUNTERS.len()],
    #[cfg(feature = "store")]
    store_counters: [Key; STORE_COUNTERS.len()],
}

impl Series {
    pub fn new(cache: &Arc<str>) -> Self {
        for (name, description) in COUNTERS
            .into_iter()
            .chain(REMOVAL_COUNTERS)
            .chain([REFRESH_ERRORS])
        {
            metrics::describe_counter!(name, Unit::Count, description);
        }
        for (name, description) in GAUGES {
            metrics::describe_gauge!(name, Unit::Count, description);
        }
        metrics::describe_histogram!(RUN_TIME, Unit::Seconds, "Time of one run of the body");
        let key =
            |name: &'static str| Key::from_parts(name, vec![Label::new("cache", cache.clone())]);
        Self {
            counters: COUNTERS.map(|(name, _)| key(name)),
            gauges: GAUGES.map(|(name, _)| (key(name), AtomicU64::new(0))),
            totals: totals_of(cache),
            run_time: key(RUN_TIME),
            refresh_errors: key(REFRESH_ERRORS.0),
            removal_counters: REMOVAL_COUNTERS.map(|(name, _)| key(name)),
            #[cfg(feature = "store")]
            store_counters: STORE_COUNTERS.map(|(name, description)| {
                metrics::describe_counter!(name, Unit::Count, description);
                key(name)
            }),
        }
    }

    pub fn publish(&self, counts: &Counts, levels: [u64; GAUGES.len()]) {
        let totals = [
            counts.hits.get(),
            counts.true_misses(),
            counts.waits.get(),
            counts.evictions.get(),
            counts.expirations.get(),
            counts.refreshes.get(),
        ];
        for ((count, told), key) in totals
            .into_iter()
            .zip(&counts.published.0)
            .zip(&self.counters)
        {
            if count > told.load(Relaxed) {
                let more = count.saturating_sub(told.fetch_max(count, Relaxed));
                with_recorder(|recorder| recorder.register_counter(key, &SOURCE)).increment(more);
            }
        }
        for ((level, (key, share)), total) in
            levels.into_iter().zip(&self.gauges).zip(&*self.totals)
        {
            if level != share.load(Relaxed) {
                total.fetch_add(level.wrapping_sub(share.swap(level, Relaxed)), SeqCst);
            }
            let gauge = with_recorder(|recorder| recorder.register_gauge(key, &SOURCE));
            // Another thread may have set a newer total just before this one sets its own.
            loop {
                let told = total.load(SeqCst);
                // A decrease can overtake the increase that it undoes.
                gauge.set(told.cast_signed().max(0) as f64);
                if total.load(SeqCst) == told {
                    break;
                }
            }
        }
    }

    #[cfg(feature = "store")]
    pub fn count_store(&self, count: super::counts::StoreCount) {
        let key = &self.store_counters[count as usize];
        with_recorder(|recorder| recorder.register_counter(key, &SOURCE)).increment(1);
    }

    pub fn count_removals(&self, cause: usize, entries: u64) {
        let key = &self.removal_counters[cause];
        with_recorder(|recorder| recorder.register_counter(key, &SOURCE)).increment(entries);
    }

    pub fn count_refresh_error(&self) {
        with_recorder(|recorder| recorder.register_counter(&self.refresh_errors, &SOURCE))
            .increment(1);
    }

    pub fn record_run(&self, nanos: u64) {
        with_recorder(|recorder| recorder.register_histogram(&self.run_time, &SOURCE))
            .record(nanos as f64 / 1e9);
    }
}
