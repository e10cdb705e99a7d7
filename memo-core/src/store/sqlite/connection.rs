//! Connections to a file, each set up for how much its writes matter.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, MutexGuard};
use rusqlite::{Connection, OpenFlags};

use super::fork::{Barrier, ConnectionSlot};
use super::statements::{SCHEMA, failure};
use crate::store::{Error, ErrorKind};

const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// How many pauses a connection waits for the write lock. A cache has better things to do.
const RECORD_PAUSES: i32 = 4000;
const RESULT_PAUSES: i32 = 1000;
const PAGE_BYTES: u64 = 4096;
/// The first process to open a file reads its whole log, so a cache keeps that short.
const MAX_CACHE_LOG_BYTES: u64 = 1 << 20;
const USUAL_CACHE_LOG_PAGES: u64 = 48;

#[derive(Clone, Copy)]
pub(super) enum Durability {
    /// Each commit is on the disk before it is answered.
    Records,
    /// Memoized results beside records. A power failure may undo commits, but harms nothing else.
    Results,
    /// Results in a file of their own, which a power failure may ruin.
    CacheFile { max_bytes: u64 },
    /// Invalidations in such a file. Each commit forces all before it to the disk.
    CacheFileInvalidations { max_bytes: u64 },
}

impl Durability {
    fn pragmas(self) -> String {
        // Without `fullfsync`, macOS acknowledges writes that are still in the drive's cache.
        let durable = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;";
        // The cap belongs to a connection, so each that writes to the file needs it.
        let cap = |max_bytes: u64| {
            let pages = (max_bytes / PAGE_BYTES).min(i32::MAX as u64);
            format!("PRAGMA max_page_count = {pages};")
        };
        match self {
            Durability::Records => durable.into(),
            Durability::Results => "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;".into(),
            Durability::CacheFile { max_bytes } => format!(
                "PRAGMA synchronous = OFF; {}
                PRAGMA wal_autocheckpoint = {USUAL_CACHE_LOG_PAGES}; PRAGMA cache_size = -8192;",
                cap(max_bytes),
            ),
            Durability::CacheFileInvalidations { max_bytes } => {
                format!(
                    "{durable} {} PRAGMA wal_autocheckpoint = 1;",
                    cap(max_bytes)
                )
            }
        }
    }

    fn pause_while_busy(self) -> fn(i32) -> bool {
        match self {
            Durability::Records => pause_up_to::<RECORD_PAUSES>,
            _ => pause_up_to::<RESULT_PAUSES>,
        }
    }
}

/// SQLite's own handler backs off to 100 ms, which starves a process beside a busy one.
fn pause_up_to<const PAUSES: i32>(pauses: i32) -> bool {
    std::thread::sleep(BUSY_PAUSE);
    pauses < PAUSES
}

/// A connection that is made when it is first needed, and that threads take turns at.
pub(super) struct LazyConnection {
    path: PathBuf,
    log: PathBuf,
    durability: Durability,
    connection: ConnectionSlot,
}

impl LazyConnection {
    pub(super) fn new(path: &Path, durability: Durability) -> Result<LazyConnection, Error> {
        // An absolute path is never taken for a `file:` URI.
        let path = std::path::absolute(path).map_err(|e| Error::new(ErrorKind::InvalidUrl, e))?;
        let mut log = path.clone().into_os_string();
        log.push("-wal");
        Ok(LazyConnection {
            path,
            log: log.into(),
            durability,
            connection: ConnectionSlot::new(),
        })
    }

    /// Connects now, and makes the file and its tables if there are none.
    pub(super) fn create(&self) -> Result<(), Error> {
        if self.path.parent().is_some_and(|folder| !folder.is_dir()) {
            return Err(Error::new(ErrorKind::Unreachable, "no such folder"));
        }
        // SQLite takes a file of one byte for an empty one, and would overwrite it.
        if self.path.metadata().is_ok_and(|file| file.len() == 1) {
            return Err(Error::new(ErrorKind::Unreadable, "file is not a database"));
        }
        let barrier = Barrier::new();
        let connection = self.connect(OpenFlags::default())?;
        // While another process switches the file to WAL, SQLite says busy without waiting.
        let (start, patience) = (Instant::now(), BUSY_PAUSE * RECORD_PAUSES.unsigned_abs());
        while let Err(error) = set_up(&connection).map_err(failure) {
            if error.kind() != ErrorKind::Busy || start.elapsed() > patience {
                return Err(error);
            }
            std::thread::sleep(BUSY_PAUSE);
        }
        *self.slot(&barrier)? = Some(connection);
        Ok(())
    }

    /// Connects now, and fails unless the file holds a store.
    pub(super) fn find(&self) -> Result<(), Error> {
        if !self.path.exists() {
            return Err(Error::new(ErrorKind::Unreachable, "no such file"));
        }
        let barrier = Barrier::new();
        let connection = self.lock(&barrier)?;
        match has_tables(&connection).map_err(failure)? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Unreadable, "the file holds no store")),
        }
    }

    fn slot<'a>(
        &'a self,
        barrier: &'a Barrier,
    ) -> Result<MutexGuard<'a, Option<Connection>>, Error> {
        // Longer than its holder waits for the write lock.
        let patience = BUSY_PAUSE * RESULT_PAUSES.unsigned_abs() * 2;
        let busy = || Error::new(ErrorKind::Busy, "SQLite: the connection is busy");
        self.connection.lock(barrier, patience).ok_or_else(busy)
    }

    pub(super) fn lock<'a>(
        &'a self,
        barrier: &'a Barrier,
    ) -> Result<MappedMutexGuard<'a, Connection>, Error> {
        let mut held = self.slot(barrier)?;
        let connection = match held.take() {
            Some(connection) => connection,
            None => self.connect(OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?,
        };
        Ok(MutexGuard::map(held, |held| held.insert(connection)))
    }

    /// Follows a commit. SQLite's own checkpoints leave a long log in place.
    pub(super) fn shorten_log(&self, connection: &Connection) {
        let is_long = |log: std::fs::Metadata| log.len() > MAX_CACHE_LOG_BYTES;
        if matches!(self.durability, Durability::CacheFile { .. })
            && self.log.metadata().is_ok_and(is_long)
        {
            // If it fails, the next commit tries again.
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
    }

    fn connect(&self, flags: OpenFlags) -> Result<Connection, Error> {
        #[allow(unused_mut, reason = "only newer versions of rusqlite need it")]
        let mut connection = Connection::open_with_flags(&self.path, flags).map_err(failure)?;
        let handler = connection.busy_handler(Some(self.durability.pause_while_busy()));
        handler.map_err(failure)?;
        let pragmas = connection.execute_batch(&self.durability.pragmas());
        pragmas.map_err(failure)?;
        Ok(connection)
    }
}

fn set_up(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    // Looking first lets a store open while someone else holds the write lock.
    if !has_tables(connection)? {
        connection.execute_batch(SCHEMA)?;
    }
    Ok(())
}

fn has_tables(connection: &Connection) -> rusqlite::Result<bool> {
    let find_table = "SELECT 1 FROM sqlite_master WHERE name = 'memo_counter'";
    connection.prepare(find_table)?.exists([])
}
