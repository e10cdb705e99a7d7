//! A store's allowance for memoized results, and when it is time to check it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Error;
use super::backend::Backend;

pub(crate) const DEFAULT_BYTES: u64 = 1 << 30;
const CHECKS_PER_ALLOWANCE: u64 = 16;

pub(crate) struct Quota {
    pub max_bytes: u64,
    /// Starts at random, so that processes which each write little still take their share of checks.
    bytes_written: AtomicU64,
    writes: AtomicU64,
    /// How many checks have ended by evicting.
    pub evictions: AtomicU64,
    /// Held during a check. It keeps the failure of one that nobody waited for.
    pub turn: Arc<tokio::sync::Mutex<Result<(), Error>>>,
}

impl Quota {
    pub(super) fn new(stated: Option<u64>, backend: &dyn Backend) -> Quota {
        let share = backend.capacity().map_or(u64::MAX, |bytes| bytes / 4);
        Quota {
            max_bytes: stated.unwrap_or(DEFAULT_BYTES.min(share)),
            bytes_written: AtomicU64::new(RandomState::new().hash_one(()) / 2),
            writes: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            turn: Arc::new(tokio::sync::Mutex::new(Ok(()))),
        }
    }

    /// Counts a write, and says whether a check is due.
    pub(crate) fn charge(&self, bytes: u64) -> bool {
        let interval = self.max_bytes.div_ceil(CHECKS_PER_ALLOWANCE).max(1);
        self.writes.fetch_add(1, Relaxed);
        let before = self.bytes_written.fetch_add(bytes, Relaxed);
        before % interval + bytes >= interval
    }

    pub(crate) fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }
}
