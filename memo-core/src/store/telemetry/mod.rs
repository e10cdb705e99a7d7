//! The `metrics` and `tracing` features for records. Of an id, only the kind and the name are shown,
//! so no key can leak.

mod measured;
#[cfg(feature = "metrics")]
mod timer;

pub(crate) use self::measured::Measured;
#[cfg(feature = "metrics")]
pub(super) use self::timer::OperationTimer;
use super::backend::RecordId;
use super::{EventKind, Kind};

const IS_ON: bool = cfg!(any(feature = "metrics", feature = "tracing"));

/// Says how a call, a request, a step, a job or a lock turned out.
#[inline(always)]
pub(crate) fn count(id: &RecordId, outcome: &'static str) {
    if IS_ON && let Some(kind) = id.kind().filter(|_| !id.is_cached()) {
        count_by_name(kind, id.name(), outcome);
    }
}

#[inline]
#[allow(unused_variables, reason = "the features use them")]
pub(crate) fn count_by_name(kind: Kind, name: &str, outcome: &'static str) {
    let kind = kind.as_str();
    #[cfg(feature = "metrics")]
    metrics::counter!(
        description: "Calls, requests, steps, jobs and locks, by how they turned out",
        target: "memo_core",
        "memo_outcomes_total", "kind" => kind, "name" => name.to_owned(), "outcome" => outcome
    )
    .increment(1);
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "memo_core", kind, name, outcome, "outcome");
}

#[allow(unused_variables, reason = "the features use them")]
pub(super) fn count_event(id: &RecordId, event: EventKind) {
    let (kind, name) = (id.kind().map_or("", Kind::as_str), id.name());
    let event = match event {
        EventKind::OutcomeUnknown => "outcome_unknown",
        EventKind::LeaseLost => "lease_lost",
        EventKind::WriteFailed => "write_failed",
        EventKind::ResultNotStored => "result_not_stored",
    };
    #[cfg(feature = "metrics")]
    metrics::counter!(
        description: "Events that may need a person",
        target: "memo_core",
        "memo_events_total", "kind" => kind, "name" => name.to_owned(), "event" => event
    )
    .increment(1);
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "memo_core", kind, name, event, "a record may need attention");
}

#[cfg(feature = "metrics")]
pub(super) fn set_unknown(store: &str, namespace: &str, count: u64, oldest: std::time::Duration) {
    let labels = [
        ("store", store.to_owned()),
        ("namespace", namespace.to_owned()),
    ];
    metrics::gauge!(
        description: "Records whose outcome is unknown",
        target: "memo_core",
        "memo_unknown_records", &labels
    )
    .set(count as f64);
    metrics::gauge!(
        description: "How long ago the oldest call with an unknown outcome started",
        unit: metrics::Unit::Seconds,
        target: "memo_core",
        "memo_oldest_unknown_age_seconds", &labels
    )
    .set(oldest);
}

/// Surrounds one run of a body.
pub struct Span(#[cfg(feature = "tracing")] tracing::Span);

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl Span {
    pub(crate) fn none() -> Span {
        Span(
            #[cfg(feature = "tracing")]
            tracing::Span::none(),
        )
    }
}

#[cfg(feature = "tracing")]
impl Span {
    pub fn new(id: &RecordId) -> Span {
        let kind = || id.kind().map(Kind::as_str);
        Span(tracing::info_span!(target: "memo_core", "run", kind = kind(), name = id.name()))
    }

    pub fn in_scope<T>(self, body: impl FnOnce() -> T) -> T {
        self.0.in_scope(body)
    }

    pub fn instrument<F: Future>(self, body: F) -> tracing::instrument::Instrumented<F> {
        tracing::Instrument::instrument(body, self.0)
    }
}

#[cfg(not(feature = "tracing"))]
impl Span {
    #[inline(always)]
    pub fn new(_: &RecordId) -> Span {
        Span()
    }

    #[inline(always)]
    pub fn in_scope<T>(self, body: impl FnOnce() -> T) -> T {
        body()
    }

    #[inline(always)]
    pub fn instrument<F: Future>(self, body: F) -> F {
        body
    }
}
