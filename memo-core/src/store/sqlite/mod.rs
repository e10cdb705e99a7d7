//! The backend behind `sqlite://`.

pub(crate) mod statements;
mod writer;

use self::writer::Writer;
use super::Error;
use super::backend::{
    Backend, Batch, Draft, Expect, Insertion, OwnedDraft, RecordId, Reply, Scan, Stored,
};

pub(super) struct Sqlite(Writer);

impl Sqlite {
    pub(super) async fn open(path: String) -> Result<Sqlite, Error> {
        Writer::start(path).await.map(Sqlite)
    }
}

impl Backend for Sqlite {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        let (id, draft) = (id.clone(), OwnedDraft::from(draft));
        self.0.run(move |group| {
            // A replay needs no write lock.
            if !group.is_writing()
                && let Some(record) = statements::get(group.for_reading(), &id)?
            {
                return Ok(Insertion::Exists(record));
            }
            statements::insert(group.for_writing()?, &id, &draft.as_draft())
        })
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        let (id, draft) = (id.clone(), OwnedDraft::from(draft));
        self.0.run(move |group| {
            statements::replace(group.for_writing()?, &id, expect, &draft.as_draft())
        })
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        let id = id.clone();
        self.0
            .run(move |group| statements::remove(group.for_writing()?, &id, expect))
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let id = id.clone();
        self.0
            .run(move |group| statements::get(group.for_reading(), &id))
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let scan = scan.clone();
        self.0
            .run(move |group| statements::scan(group.for_reading(), &scan))
    }

    fn purge(&self, limit: usize) -> Reply<usize> {
        self.0.run(move |group| {
            if !statements::has_expired_records(group.for_reading())? {
                return Ok(0);
            }
            statements::purge(group.for_writing()?, limit)
        })
    }

    fn clear(&self, prefix: &[u8], limit: usize) -> Reply<usize> {
        let prefix = prefix.to_vec();
        self.0
            .run(move |group| statements::clear(group.for_writing()?, &prefix, limit))
    }

    fn next_number(&self) -> Reply<u64> {
        self.0
            .run(|group| statements::next_number(group.for_writing()?))
    }
}
