//! The background refreshes that are queued or running, and how they fail.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::cache::counters::Counters;
use crate::cache::hash::Hash;
use crate::cache::telemetry::event;

/// Why a background refresh gave no new value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefreshFailure {
    /// The body returned an `Err`.
    Failed,
    /// The body panicked.
    Panicked,
    /// It took far longer than the function's runs do, or outlasted the value. Another takes its place.
    Overdue,
    /// It was dropped before it ended: its runtime is gone, or too many refreshes are queued.
    Dropped,
}

impl fmt::Display for RefreshFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed => "returned an error",
            Self::Panicked => "panicked",
            Self::Overdue => {
                "is overdue: it took far longer than usual, or the old value expired first"
            }
            Self::Dropped => "was dropped: its runtime is gone, or too many refreshes are queued",
        })
    }
}

/// A cache's background refreshes.
pub(crate) struct Refreshes {
    /// By the key's hash alone, since all that is at stake is the time of a refresh.
    pub claims: Mutex<HashMap<u64, ClaimRecord, foldhash::fast::RandomState>>,
    /// A bit for each kind of failure since the last success.
    pub reported: AtomicU8,
    pub counters: Arc<Counters>,
}

pub(crate) struct ClaimRecord {
    pub id: u64,
    /// By the real clock, as for waits.
    pub overdue_at: u64,
    /// When the old value expires, by the cache's clock.
    pub expires: u64,
    /// How many overdue refreshes it follows.
    pub retries: u32,
}

/// The duty to refresh a key. Dropping it lets the next caller claim the key.
pub(crate) struct RefreshGuard {
    pub refreshes: Arc<Refreshes>,
    pub hash: u64,
    pub id: u64,
}

impl Drop for RefreshGuard {
    fn drop(&mut self) {
        let mut claims = self.refreshes.claims.lock();
        if claims.get(&self.hash).is_some_and(|it| it.id == self.id) {
            claims.remove(&self.hash);
        }
    }
}

impl Refreshes {
    /// Gives the cache's name if the failure is news.
    pub fn count_failure(&self, failure: RefreshFailure) -> Option<String> {
        let (counters, bit) = (&self.counters, 1 << failure as u8);
        counters.count_refresh_error();
        event!(warn, counters.telemetry, "a background refresh {failure}");
        let is_news = self.reported.fetch_or(bit, Relaxed) & bit == 0;
        is_news.then(|| counters.telemetry.name().unwrap_or_default().to_owned())
    }

    pub fn end_if_outlasted(&self, hash: Hash, now: u64) -> bool {
        let mut claims = self.claims.lock();
        claims.get(&hash.0).is_some_and(|it| now >= it.expires) && claims.remove(&hash.0).is_some()
    }

    pub fn note_success(&self) {
        self.reported.store(0, Relaxed);
    }
}
