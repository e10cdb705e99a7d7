//! Where records live: in memory, SQLite, PostgreSQL, Redis or a [backend] of your own.
//!
//! ```
//! use memo_core::store::{State, Store};
//!
//! let store = Store::open("memory://")?;
//! assert_eq!(store.records().state(State::Unknown).count()?, 0);
//! # Ok::<(), memo_core::store::Error>(())
//! ```

pub mod backend;
pub(crate) mod background;
mod backlog;
mod builder;
pub(crate) mod codec;
#[cfg(feature = "test-util")]
pub mod conformance;
mod error;
mod event;
pub(crate) mod fork;
mod health;
pub(crate) mod id;
pub(crate) mod lease;
mod location;
mod lock;
mod memory;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod quota;
mod records;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
pub(crate) mod telemetry;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::backend::{Owner, State};
pub use self::builder::Builder;
pub use self::error::{Error, ErrorKind};
pub use self::event::{Event, EventKind};
pub use self::id::Kind;
pub use self::lock::{Lock, LockToken};
#[cfg(feature = "postgres")]
pub use self::postgres::postgres_schema;
pub use self::records::{Pages, Record, Records, Summary};
pub use crate::persist::Persisted;

use self::backend::{Backend, Draft, Insertion, RecordId, Stored};
use self::backlog::Backlog;
use self::quota::Quota;
use self::telemetry::Measured;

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
pub struct Store(Arc<Handle>);

/// Counts users' clones apart from background work, which holds only the [`Shared`].
struct Handle(Arc<Shared>);

struct Shared {
    backend: Box<dyn Backend>,
    /// Of the process that opened it; see [`fork::generation`].
    generation: u32,
    /// Names the store in messages, so it never holds a password.
    label: Arc<str>,
    namespace: String,
    /// Records end with this process, so no lease can be outlived, and writes purge by themselves.
    in_process: bool,
    on_event: event::Hook,
    backlog: Backlog,
    next_purge: Mutex<Instant>,
    quota: Quota,
    #[cfg(feature = "metrics")]
    watching: std::sync::Once,
    /// Where a call in the caller's transaction writes its record.
    #[cfg(feature = "postgres")]
    postgres_schema: Arc<postgres::Schema>,
}

impl Store {
    /// Opens a store and creates its tables if it has none.
    ///
    /// | URL | feature |
    /// |---|---|
    /// | `memory://` | `store` |
    /// | `sqlite://PATH` | `sqlite` |
    /// | `postgres://user:password@host/database` | `postgres` |
    /// | `redis://host`, or `rediss://host` for TLS; also a sentinel or a cluster's node | `redis` |
    ///
    /// Any of them takes `?namespace=NAME`; see [`Builder`] for that and the other settings.
    ///
    /// # Errors
    ///
    /// The URL is malformed, its feature is off, the server cannot be reached, or the file is not a
    /// database.
    pub fn open(url: impl AsRef<str>) -> Result<Store, Error> {
        Store::builder().open(url)
    }

    /// [`Store::open`] without blocking the thread.
    pub async fn open_async(url: impl AsRef<str>) -> Result<Store, Error> {
        Store::builder().open_async(url).await
    }

    /// Starts a store with settings, an existing pool or a backend of your own.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The records of idempotent calls, HTTP requests and job steps, to count, list and resolve.
    pub fn records(&self) -> Records {
        Records::new(self.clone())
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

    pub(crate) fn quota(&self) -> &Quota {
        &self.shared().quota
    }

    pub(crate) fn is_clone_of(&self, other: &Store) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres_schema(&self) -> &postgres::Schema {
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

    /// Starts the gauges of unknown records. A store that holds only memoized results has none.
    #[inline]
    pub(crate) fn watch_unknown_records(&self) {
        #[cfg(feature = "metrics")]
        telemetry::unknown::watch(self.shared());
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
    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    #[inline]
    pub(crate) fn backend(&self) -> Measured<'_> {
        self.shared().backend()
    }
}

impl Shared {
    #[inline]
    fn is_inherited(&self) -> bool {
        !self.in_process && self.generation != fork::generation()
    }

    #[inline]
    fn backend(&self) -> Measured<'_> {
        Measured {
            backend: match self.is_inherited() {
                true => &fork::Inherited,
                false => &*self.backend,
            },
            #[cfg(feature = "metrics")]
            store: &self.label,
        }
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

impl Drop for Handle {
    fn drop(&mut self) {
        if self.0.is_inherited() {
            // Closing a connection would take it out of the poller that the parent still uses.
            return std::mem::forget(Arc::clone(&self.0));
        }
        // Each write that is still waiting has been reported as an event already.
        let _ = background::block_on(self.0.backlog.drain(DRAIN_ON_DROP));
    }
}
