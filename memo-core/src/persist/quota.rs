//! A store's allowance for memoized results, and when it is time to check it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::store::{Builder, Error, Store};

pub(super) const DEFAULT_BYTES: u64 = 1 << 30;
const CHECKS_PER_ALLOWANCE: u64 = 16;

pub(super) struct Quota {
    pub max_bytes: u64,
    /// Starts at random, so that processes which each write little still take their share of checks.
    bytes_written: AtomicU64,
    writes: AtomicU64,
    /// How many checks have ended by evicting.
    pub evictions: AtomicU64,
    /// Held during a check. It keeps the failure of one that nobody waited for.
    pub turn: Arc<tokio::sync::Mutex<Result<(), Error>>>,
}

impl Builder {
    /// Bounds the results that functions with `persist` keep in this namespace. The default is
    /// 1 GiB, or a quarter of a smaller store. No other record counts, and none is evicted.
    pub fn max_result_bytes(self, bytes: u64) -> Builder {
        self.extension(Quota::new(bytes))
    }

    /// Opens a file that holds memoized results alone, and never grows past `max_bytes`.
    #[cfg(feature = "sqlite")]
    pub(super) fn cache_file(self, path: &std::path::Path, max_bytes: u64) -> Result<Store, Error> {
        let open = || crate::store::sqlite::Sqlite::open_cache(path, max_bytes);
        let label = format!("sqlite://{}", path.display());
        self.max_result_bytes(max_bytes).open_with(label, open)
    }
}

impl Store {
    pub(super) fn quota(&self) -> &Quota {
        self.extension(|| {
            let share = self
                .backend()
                .capacity()
                .map_or(u64::MAX, |bytes| bytes / 4);
            Quota::new(DEFAULT_BYTES.min(share))
        })
    }
}

impl Quota {
    fn new(max_bytes: u64) -> Quota {
        Quota {
            max_bytes,
            bytes_written: AtomicU64::new(RandomState::new().hash_one(()) / 2),
            writes: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            turn: Arc::new(tokio::sync::Mutex::new(Ok(()))),
        }
    }

    /// Counts a write, and says whether a check is due.
    pub(super) fn charge(&self, bytes: u64) -> bool {
        let interval = self.max_bytes.div_ceil(CHECKS_PER_ALLOWANCE).max(1);
        self.writes.fetch_add(1, Relaxed);
        let before = self.bytes_written.fetch_add(bytes, Relaxed);
        before % interval + bytes >= interval
    }

    pub(super) fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }
}
