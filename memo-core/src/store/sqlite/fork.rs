//! Closing every connection before a `fork`. Each is made again when it is next needed.
//!
//! SQLite shares a file's locks among a process's connections, and a child inherits that record but
//! not the locks. Beside an inherited connection a new one would hold none, and another process
//! could remove the log from under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

type SharedSlot = Arc<Mutex<Option<Connection>>>;

static SLOTS: Mutex<Vec<SharedSlot>> = Mutex::new(Vec::new());
/// How many threads are in a [`Barrier`], and how many are about to fork.
static BARRIERS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Holds forks back while a connection is in use. Barriers must not nest, and no code of the user's
/// may run in one.
pub(super) struct Barrier(());

impl Barrier {
    pub(super) fn new() -> Barrier {
        loop {
            BARRIERS.fetch_add(1, SeqCst);
            let barrier = Barrier(());
            if FORKS.load(SeqCst) == 0 {
                return barrier;
            }
            drop(barrier);
            wait_for_zero(&FORKS);
        }
    }
}

impl Drop for Barrier {
    fn drop(&mut self) {
        BARRIERS.fetch_sub(1, SeqCst);
    }
}

fn wait_for_zero(count: &AtomicU32) {
    while count.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// A place for a connection, which a fork empties.
pub(super) struct ConnectionSlot(SharedSlot);

impl ConnectionSlot {
    pub(super) fn new() -> ConnectionSlot {
        #[cfg(unix)]
        watch();
        let (shared, _barrier) = (SharedSlot::default(), Barrier::new());
        SLOTS.lock().push(Arc::clone(&shared));
        ConnectionSlot(shared)
    }

    /// `None` if another thread keeps it for longer than `patience`.
    pub(super) fn lock<'a>(
        &'a self,
        _: &'a Barrier,
        patience: Duration,
    ) -> Option<MutexGuard<'a, Option<Connection>>> {
        self.0.try_lock_for(patience)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let _barrier = Barrier::new();
        drop(self.0.lock().take());
        SLOTS.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

#[cfg(unix)]
fn watch() {
    use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        wait_for_zero(&BARRIERS);
        for connection in SLOTS.lock().iter().filter_map(|slot| slot.lock().take()) {
            // A checkpoint would only make the fork wait for the disk.
            let _ = connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        BARRIERS.store(0, SeqCst);
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    REGISTERED
        .call_once(|| crate::raw::fork::on_fork(Some(before), Some(in_parent), Some(in_child)));
}
