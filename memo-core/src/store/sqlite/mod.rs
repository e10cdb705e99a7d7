//! The backend behind `sqlite://`.

mod connection;
mod fork;
pub(crate) mod statements;
mod writer;

use std::path::Path;
use std::sync::Arc;

use self::connection::{Durability, LazyConnection};
use self::writer::{GroupCommit, WriterThread};
use super::backend::{
    Backend, Batch, Draft, Expect, Insertion, OwnedDraft, RecordId, Reply, Scan, Stored,
};
use super::{Error, ErrorKind, Kind, background};

pub(crate) struct Sqlite {
    durable: WriterThread,
    /// For what a cache can afford to lose.
    quick: WriterThread,
    is_cache_file: bool,
}

impl Sqlite {
    pub(super) async fn open(path: &Path, may_create: bool) -> Result<Sqlite, Error> {
        require_safe_log(rusqlite::version_number())?;
        let sqlite = Sqlite {
            durable: WriterThread::new(LazyConnection::new(path, Durability::Records)?),
            quick: WriterThread::new(LazyConnection::new(path, Durability::Results)?),
            is_cache_file: false,
        };
        let lazy = Arc::clone(&sqlite.durable.lazy);
        background::unblock(move || {
            if may_create {
                lazy.create()
            } else {
                lazy.find()
            }
        })
        .await?;
        Ok(sqlite)
    }

    /// Blocks while it opens a file for memoized results alone.
    pub(crate) fn open_cache(path: &Path, max_bytes: u64) -> Result<Sqlite, Error> {
        let sqlite = Sqlite {
            durable: WriterThread::new(LazyConnection::new(
                path,
                Durability::CacheFileInvalidations { max_bytes },
            )?),
            quick: WriterThread::new(LazyConnection::new(
                path,
                Durability::CacheFile { max_bytes },
            )?),
            is_cache_file: true,
        };
        sqlite.quick.lazy.create()?;
        Ok(sqlite)
    }

    fn run<T: Send + 'static>(
        &self,
        may_be_lost: bool,
        job: impl FnOnce(&mut GroupCommit<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Reply<T> {
        match may_be_lost {
            true if background::may_block() => self.quick.run_here(job),
            true => self.quick.run(job),
            false => self.durable.run(job),
        }
    }

    /// Where scans and purges run.
    fn upkeep(&self) -> &WriterThread {
        match self.is_cache_file {
            true => &self.quick,
            false => &self.durable,
        }
    }
}

/// Other versions can lose commits when one connection writes while another resets the log. Every
/// rusqlite in our range bundles a safe one, but a program can link the system's, or SQLCipher.
fn require_safe_log(version: i32) -> Result<(), Error> {
    if let 3_044_006..3_045_000 | 3_050_007..3_051_000 | 3_051_003.. = version {
        return Ok(());
    }
    let [major, minor, patch] = [version / 1_000_000, version / 1000 % 1000, version % 1000];
    let message = format_args!(
        "SQLite {major}.{minor}.{patch} could lose records through its WAL-reset bug; \
         link 3.51.3 or later, as rusqlite bundles since 0.39"
    );
    Err(Error::new(ErrorKind::NotDurable, message))
}

impl Backend for Sqlite {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        let (id, draft) = (id.clone(), OwnedDraft::from(draft));
        self.run(id.is_cached(), move |group| {
            // A replay needs no write lock.
            if !group.is_writing()
                && let Some(record) = statements::get(group.for_reading()?, &id)?
            {
                return Ok(Insertion::Exists(record));
            }
            statements::insert(group.for_writing()?, &id, &draft.as_draft())
        })
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        let (id, draft) = (id.clone(), OwnedDraft::from(draft));
        // An invalidation ends by replacing its log, which takes the commits before it to disk.
        self.run(id.kind() == Some(Kind::Memoized), move |group| {
            statements::replace(group.for_writing()?, &id, expect, &draft.as_draft())
        })
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        let id = id.clone();
        self.run(id.is_cached(), move |group| {
            statements::remove(group.for_writing()?, &id, expect)
        })
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let id = id.clone();
        self.run(id.is_cached(), move |group| {
            statements::get(group.for_reading()?, &id)
        })
    }

    fn get_many(&self, ids: &[RecordId]) -> Reply<Vec<Option<Stored>>> {
        let ids = ids.to_vec();
        self.upkeep().run(move |group| {
            let get = |id| statements::get(group.for_reading()?, id);
            ids.iter().map(get).collect()
        })
    }

    fn read_ahead(
        &self,
        id: &RecordId,
        prefix: &[u8],
        limit: usize,
        max_bytes: usize,
    ) -> Reply<Vec<(RecordId, Stored)>> {
        let (id, prefix) = (id.clone(), prefix.to_vec());
        self.run(id.is_cached(), move |group| {
            statements::read_ahead(group.for_reading()?, &id, &prefix, limit, max_bytes)
        })
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let scan = scan.clone();
        self.upkeep()
            .run(move |group| statements::scan(group.for_reading()?, &scan))
    }

    fn count(&self, prefix: &[u8]) -> Reply<Option<u64>> {
        let prefix = prefix.to_vec();
        self.upkeep()
            .run(move |group| statements::count(group.for_reading()?, &prefix).map(Some))
    }

    fn purge(&self, limit: usize) -> Reply<usize> {
        self.upkeep().run(move |group| {
            if !statements::has_expired_records(group.for_reading()?)? {
                return Ok(0);
            }
            statements::purge(group.for_writing()?, limit)
        })
    }

    fn clear(&self, prefix: &[u8], limit: usize) -> Reply<usize> {
        let prefix = prefix.to_vec();
        self.durable
            .run(move |group| statements::clear(group.for_writing()?, &prefix, limit))
    }

    fn next_number(&self) -> Reply<u64> {
        self.durable
            .run(|group| statements::next_number(group.for_writing()?))
    }
}

#[test]
fn a_version_that_can_lose_commits_is_refused() {
    for version in [3_040_001, 3_044_005, 3_046_000, 3_050_004, 3_051_002] {
        assert_eq!(
            require_safe_log(version).unwrap_err().kind(),
            ErrorKind::NotDurable
        );
    }
    for version in [3_044_006, 3_050_007, 3_051_003, rusqlite::version_number()] {
        assert_eq!(require_safe_log(version), Ok(()));
    }
}
