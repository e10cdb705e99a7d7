//! The `metrics` and `tracing` features. Nothing here is given a key or a value, so none can leak.

use std::sync::Arc;
#[cfg(feature = "metrics")]
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use super::meter::Tally;

/// How much of a tally the metrics recorder has been told.
#[derive(Default)]
pub(super) struct Published {
    #[cfg(feature = "metrics")]
    counters: [AtomicU64; 5],
}

#[derive(Default)]
pub(super) struct Telemetry {
    name: OnceCell<Arc<str>>,
    #[cfg(feature = "metrics")]
    gauges: [AtomicU64; 2],
}

/// A span around one run of a body, if anyone is listening.
#[derive(Default)]
pub(super) struct Span(#[cfg(feature = "tracing")] Option<Box<tracing::Span>>);

pub(super) struct EnteredSpan {
    #[cfg(feature = "tracing")]
    _entered: Option<Box<tracing::span::EnteredSpan>>,
}

impl Span {
    #[inline]
    pub fn enter(&self) -> EnteredSpan {
        EnteredSpan {
            #[cfg(feature = "tracing")]
            _entered: self
                .0
                .as_deref()
                .map(|span| Box::new(span.clone().entered())),
        }
    }
}

/// Emits a `tracing` event that carries the cache's name.
macro_rules! event {
    ($level:ident, $telemetry:expr, $($fields_and_message:tt)*) => {
        #[cfg(feature = "tracing")]
        tracing::$level!(target: "memo_core", cache = $telemetry.name(), $($fields_and_message)*);
    };
}
pub(super) use event;

impl Telemetry {
    /// The first name stays.
    pub fn set_name(&self, name: &Arc<str>) {
        self.name.get_or_init(|| {
            #[cfg(feature = "metrics")]
            describe_metrics();
            name.clone()
        });
    }

    pub fn name(&self) -> Option<&str> {
        self.name.get().map(|name| &**name)
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span(
            #[cfg(feature = "tracing")]
            Some(tracing::debug_span!(target: "memo_core", "compute", cache = self.name()))
                .filter(|span| !span.is_disabled())
                .map(Box::new),
        )
    }

    /// Whether a hit should be published now. Later ones go in batches, to keep hits fast.
    #[inline]
    pub fn publishes_hit(count: u64) -> bool {
        cfg!(feature = "metrics") && (count < 256 || count.is_multiple_of(256))
    }
}

#[cfg(not(feature = "metrics"))]
impl Telemetry {
    #[inline]
    pub fn publish(
        &self,
        Tally {
            published: _published,
            ..
        }: &Tally,
        _: impl FnOnce() -> (u64, u64),
    ) {
    }

    #[inline]
    pub fn record_run(&self, _nanos: u64) {}
}

#[cfg(feature = "metrics")]
const COUNTERS: [(&str, &str); 5] = [
    ("memo_hits_total", "Calls answered from the cache"),
    ("memo_misses_total", "Calls that found nothing in the cache"),
    ("memo_waits_total", "Calls answered by another caller's run"),
    ("memo_evictions_total", "Entries dropped to make room"),
    (
        "memo_expirations_total",
        "Entries dropped because their time ran out",
    ),
];
#[cfg(feature = "metrics")]
const GAUGES: [(&str, &str); 2] = [
    ("memo_entries", "Entries held"),
    ("memo_weight", "Total weight of the entries held"),
];
#[cfg(feature = "metrics")]
const RUN_TIME: &str = "memo_compute_duration_seconds";

#[cfg(feature = "metrics")]
fn describe_metrics() {
    for (name, description) in COUNTERS {
        metrics::describe_counter!(name, metrics::Unit::Count, description);
    }
    for (name, description) in GAUGES {
        metrics::describe_gauge!(name, metrics::Unit::Count, description);
    }
    metrics::describe_histogram!(
        RUN_TIME,
        metrics::Unit::Seconds,
        "Time of one run of the body"
    );
}

/// Handles are looked up each time, so a recorder that is installed late, or locally, is served.
/// Changes are sent, not totals, so caches that share a name add up.
#[cfg(feature = "metrics")]
impl Telemetry {
    pub fn publish(&self, tally: &Tally, entries_and_weight: impl FnOnce() -> (u64, u64)) {
        let Some(cache) = self.name.get() else { return };
        let counts = [
            &tally.hits,
            &tally.misses,
            &tally.waits,
            &tally.evictions,
            &tally.expirations,
        ];
        for ((count, published), (name, _)) in
            counts.iter().zip(&tally.published.counters).zip(COUNTERS)
        {
            let count = count.get();
            if count > published.load(Relaxed) {
                let more = count.saturating_sub(published.fetch_max(count, Relaxed));
                metrics::counter!(name, "cache" => cache.clone()).increment(more);
            }
        }
        let levels = <[u64; 2]>::from(entries_and_weight());
        for ((level, published), (name, _)) in levels.into_iter().zip(&self.gauges).zip(GAUGES) {
            if level != published.load(Relaxed) {
                let change = level as f64 - published.swap(level, Relaxed) as f64;
                metrics::gauge!(name, "cache" => cache.clone()).increment(change);
            }
        }
    }

    pub fn record_run(&self, nanos: u64) {
        if let Some(cache) = self.name.get() {
            metrics::histogram!(RUN_TIME, "cache" => cache.clone()).record(nanos as f64 / 1e9);
        }
    }
}
