//! Gauges of a store's unknown records. A process that died cannot report its own, so they are counted
//! in the store.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::Summary;
use crate::store::background;
use crate::store::shared::Shared;

const INTERVAL: Duration = Duration::from_secs(30);
/// Redis has to go through every record, so a count is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 100;

/// Keeps the gauges up to date for as long as the store is open.
pub(super) fn start(shared: &Arc<Shared>) {
    let spawn = || drop(background::spawn(keep_counting(Arc::downgrade(shared))));
    shared.watching.call_once(spawn);
}

async fn keep_counting(shared: Weak<Shared>) {
    let mut pause = INTERVAL;
    loop {
        tokio::time::sleep(pause).await;
        let (Some(shared), start) = (shared.upgrade(), Instant::now()) else {
            return;
        };
        // A failure shows among the store's errors.
        if let Ok(summary) = Summary::of_unfinished(&shared).await {
            summary.publish(&shared);
        }
        pause = INTERVAL.max(start.elapsed() * PAUSE_FACTOR);
    }
}
