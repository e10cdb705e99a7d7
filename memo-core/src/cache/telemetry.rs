//! The `metrics` and `tracing` features. Nothing here is given a key or a value, so none can leak.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::counts::Counts;
#[derive(Default)]
pub(super) struct Telemetry {
    name: OnceCell<Arc<str>>,
    #[cfg(feature = "metrics")]
    metrics: OnceCell<Box<super::metrics::Series>>,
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
            self.metrics
                .get_or_init(|| Box::new(super::metrics::Series::new(name)));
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

    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn publish(&self, counts: &Counts, entries_and_weight: impl FnOnce() -> [u64; 2]) {
        #[cfg(feature = "metrics")]
        if let Some(series) = self.metrics.get() {
            series.publish(counts, entries_and_weight());
        }
    }

    #[cfg(feature = "metrics")]
    pub fn count_removals(&self, cause: usize, entries: u64) {
        if let Some(series) = self.metrics.get() {
            series.count_removals(cause, entries);
        }
    }

    #[cfg(feature = "metrics")]
    pub fn count_refresh_error(&self) {
        if let Some(series) = self.metrics.get() {
            series.count_refresh_error();
        }
    }

    #[cfg(all(feature = "metrics", feature = "store"))]
    pub fn count_store(&self, count: super::counts::StoreCount) {
        if let Some(series) = self.metrics.get() {
            series.count_store(count);
        }
    }

    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn record_run(&self, nanos: u64) {
        #[cfg(feature = "metrics")]
        if let Some(series) = self.metrics.get() {
            series.record_run(nanos);
        }
    }
}
