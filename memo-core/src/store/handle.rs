//! The handle that users clone.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backend::{Draft, Insertion, Owner, RecordId, Stored};
use super::shared::Shared;
use super::telemetry::Measured;
use super::{Error, EventKind, background};

pub(crate) const PURGE_BATCH: usize = 500;
const PURGE_INTERVAL: Duration = Duration::from_secs(1);
const DRAIN_ON_DROP: Duration = Duration::from_secs(5);

/// A handle to the place where records live. Clones are cheap and share their connections.
///
/// It works from plain threads and from any async runtime: connections and lease renewal run on a
/// few threads that all stores share.
///
/// If some outcomes are not yet recorded when the last clone is dropped, the drop waits up to five
/// seconds for them. A store in a `static` is never dropped, so call [`Store::drain`] before exit.
///
/// In the child of a `fork`, open the store again: an inherited one fails at once, unless it is in
/// memory.
#[derive(Clone)]
pub struct Store(Arc<UserHandle>);

/// Counts users' clones apart from background work, which holds only the [`Shared`].
struct UserHandle(Arc<Shared>);

impl Store {
    pub(super) fn new(shared: Shared) -> Store {
        Store(Arc::new(UserHandle(Arc::new(shared))))
    }

    /// The file of a SQLite store, for a program that keeps tables of its own in it.
    pub fn sqlite_file(&self) -> Option<&std::path::Path> {
        self.shared()
            .label
            .strip_prefix("sqlite://")
            .map(AsRef::as_ref)
    }

    /// Waits until every outcome that an outage held up is recorded. Call it at shutdown.
    ///
    /// # Errors
    ///
    /// Some are still unrecorded after `timeout`. If the process ends now, they become unknown.
    pub fn drain(&self, timeout: Duration) -> Result<(), Error> {
        background::block_on(self.drain_async(timeout))
    }

    /// [`Store::drain`] without blocking the thread.
    pub async fn drain_async(&self, timeout: Duration) -> Result<(), Error> {
        match self.shared().is_inherited() {
            // What is waiting there is the parent's to record.
            true => Ok(()),
            false => self.shared().backlog.drain(timeout).await,
        }
    }

    /// Whether other processes, and so other releases, can have records in it.
    #[inline]
    pub(crate) fn outlives_process(&self) -> bool {
        !self.shared().in_process
    }

    /// An owner that no other attempt in this store has, in any copy of this process.
    #[inline]
    pub(crate) fn new_owner(&self) -> Result<Owner, Error> {
        match self.outlives_process() {
            true => Owner::random(),
            false => Owner::counted(),
        }
    }

    #[inline]
    pub(crate) fn namespace(&self) -> &str {
        &self.shared().namespace
    }

    /// The one `T` that a user of this store keeps with it.
    pub(crate) fn extension<T: Send + Sync + 'static>(&self, make: impl Fn() -> T) -> &T {
        self.shared().extensions.get_or_init(make)
    }

    pub(crate) fn is_clone_of(&self, other: &Store) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres_schema(&self) -> &super::postgres::Schema {
        &self.shared().postgres_schema
    }

    /// Names the store in messages.
    pub(crate) fn label(&self) -> &str {
        &self.shared().label
    }

    /// Writes a record that needs no lease, or returns the one that is in the way.
    pub(crate) async fn insert(
        &self,
        id: &RecordId,
        draft: &Draft<'_>,
    ) -> Result<Option<Stored>, Error> {
        loop {
            match background::Retries::run(|| self.backend().insert(id, draft)).await? {
                Insertion::Inserted => return Ok(None),
                Insertion::Exists(record) => return Ok(Some(record)),
                Insertion::Contended => {}
            }
        }
    }

    pub(crate) async fn get(&self, id: &RecordId) -> Result<Option<Stored>, Error> {
        background::Retries::run(|| self.backend().get(id)).await
    }

    pub(crate) fn report(&self, kind: EventKind, id: &RecordId, cause: impl ToString) {
        self.shared().report(kind, id, cause);
    }

    /// Follows a write: starts removing expired records, unless that was done a moment ago.
    pub(crate) fn purge_if_due(&self) {
        let shared = self.shared();
        let now = Instant::now();
        {
            let mut next = shared.next_purge.lock();
            if now < *next {
                return;
            }
            *next = now + PURGE_INTERVAL;
        }
        // Started here, so that even a program that makes one call and exits purges a batch.
        let mut batch = shared.backend().purge(PURGE_BATCH);
        let shared = Arc::downgrade(shared);
        background::spawn(async move {
            while batch.await == Ok(PURGE_BATCH) {
                let Some(shared) = shared.upgrade() else {
                    return;
                };
                *shared.next_purge.lock() = Instant::now() + PURGE_INTERVAL;
                batch = shared.backend().purge(PURGE_BATCH);
            }
        });
    }

    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    #[inline]
    pub(crate) fn backend(&self) -> Measured<'_> {
        self.shared().backend()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("at", &self.shared().label)
            .field("namespace", &self.namespace())
            .finish()
    }
}

// Every write is atomic and a panic in a body is recorded, so a store is whole after one.
impl std::panic::UnwindSafe for Store {}
impl std::panic::RefUnwindSafe for Store {}

impl Drop for UserHandle {
    fn drop(&mut self) {
        if self.0.is_inherited() {
            // Closing a connection would take it out of the poller that the parent still uses.
            return std::mem::forget(Arc::clone(&self.0));
        }
        // Each write that is still waiting has been reported as an event already.
        let _ = background::block_on(self.0.backlog.drain(DRAIN_ON_DROP));
    }
}
