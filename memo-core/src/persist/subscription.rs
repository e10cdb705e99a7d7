//! Where a process stands with one function's invalidation log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::keyspace::Keyspace;
use super::log::{Invalidation, MAX_INVALIDATIONS, Position};
use crate::store::{Error, Store};

pub(super) struct Subscription {
    /// What the last exchange found. While that is an error, calls leave the store alone.
    pub keyspace: RwLock<Option<Result<Arc<Keyspace>, Error>>>,
    pub outbox: Mutex<Outbox>,
    /// Held for a whole exchange, so that an older log is never applied after a newer one.
    pub reader: Mutex<LogReader>,
    pub first: tokio::sync::OnceCell<()>,
    pub is_listed: AtomicBool,
    /// Because a poll found a change.
    pub is_catching_up: AtomicBool,
    /// How many [`PendingChange`] there are.
    changes: AtomicU32,
}

/// A change that may have reached the store, and not yet memory.
pub(super) struct PendingChange(&'static Subscription);

impl Drop for PendingChange {
    fn drop(&mut self) {
        self.0.changes.fetch_sub(1, SeqCst);
    }
}

/// One exchange serves all who asked before it began. Invalidations stay here until one succeeds.
pub(super) struct Outbox {
    pub invalidations: Vec<Invalidation>,
    pub requests: u64,
}

/// How far this process has read the log.
pub(super) struct LogReader {
    pub store: Option<Store>,
    pub seen: Option<Position>,
    pub requests_served: u64,
}

/// The keys that memory is to forget, or `None` for all.
pub(super) type StaleKeys = Option<Vec<Vec<u8>>>;

impl Subscription {
    pub fn has_unsent(&self) -> bool {
        !self.outbox.lock().invalidations.is_empty()
    }

    pub fn begin_change(&'static self) -> PendingChange {
        self.changes.fetch_add(1, SeqCst);
        PendingChange(self)
    }

    pub fn is_changing(&self) -> bool {
        self.changes.load(SeqCst) > 0
    }

    pub const fn new() -> Subscription {
        Subscription {
            keyspace: RwLock::new(None),
            outbox: Mutex::new(Outbox {
                invalidations: Vec::new(),
                requests: 0,
            }),
            reader: Mutex::new(LogReader {
                store: None,
                seen: None,
                requests_served: 0,
            }),
            first: tokio::sync::OnceCell::const_new(),
            is_listed: AtomicBool::new(false),
            is_catching_up: AtomicBool::new(false),
            changes: AtomicU32::new(0),
        }
    }
}

impl Outbox {
    pub fn add(&mut self, invalidations: impl IntoIterator<Item = Invalidation>) {
        self.invalidations.extend(invalidations);
        if self.invalidations.len() > MAX_INVALIDATIONS {
            let clears = self.invalidations.contains(&Invalidation::Everything);
            self.invalidations = vec![if clears {
                Invalidation::Everything
            } else {
                Invalidation::Local
            }];
        }
    }
}
