//! Gauges of a store's unknown records. A process that died cannot report its own, so they are counted
//! in the store.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::store::{Shared, Summary, background};

const INTERVAL: Duration = Duration::from_secs(30);
/// Redis has to go through every record, so a count is followed by a rest this many times as long.
const REST: u32 = 100;

/// Keeps the gauges up to date for as long as the store is open.
pub(in crate::store) fn watch(shared: &Arc<Shared>) {
    let start = || drop(background::spawn(keep_counting(Arc::downgrade(shared))));
    shared.watching.call_once(start);
}

async fn keep_counting(shared: Weak<Shared>) {
    let mut rest = INTERVAL;
    loop {
        tokio::time::sleep(rest).await;
        let (Some(shared), start) = (shared.upgrade(), Instant::now()) else {
            return;
        };
        // A failure shows among the store's errors.
        if let Ok(summary) = Summary::of_unfinished(&shared).await {
            publish(&shared, &summary);
        }
        rest = INTERVAL.max(start.elapsed() * REST);
    }
}

pub(in crate::store) fn publish(shared: &Shared, summary: &Summary) {
    let (store, namespace) = (shared.label.to_string(), shared.namespace.clone());
    let labels = [("store", store), ("namespace", namespace)];
    metrics::gauge!(
        description: "Records whose outcome is unknown",
        target: "memo_core",
        "memo_unknown_records", &labels
    )
    .set(summary.unknown() as f64);
    metrics::gauge!(
        description: "How long ago the oldest call with an unknown outcome started",
        unit: metrics::Unit::Seconds,
        target: "memo_core",
        "memo_oldest_unknown_age_seconds", &labels
    )
    .set(
        summary
            .oldest_unknown()
            .map_or(Duration::ZERO, |record| record.age()),
    );
}
