//! Stands in for the backend of a store that was opened before a fork.

use super::backend::{Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored};
use super::{Error, ErrorKind};

pub(super) struct Inherited;

fn refuse<T>() -> Reply<T> {
    let message = "this store was opened before the process forked; open it again in the child";
    Reply::ready(Err(Error::new(ErrorKind::Other, message)))
}

impl Backend for Inherited {
    fn insert(&self, _: &RecordId, _: &Draft<'_>) -> Reply<Insertion> {
        refuse()
    }

    fn replace(&self, _: &RecordId, _: Expect, _: &Draft<'_>) -> Reply<bool> {
        refuse()
    }

    fn remove(&self, _: &RecordId, _: Expect) -> Reply<bool> {
        refuse()
    }

    fn get(&self, _: &RecordId) -> Reply<Option<Stored>> {
        refuse()
    }

    fn scan(&self, _: &Scan) -> Reply<Batch> {
        refuse()
    }

    fn purge(&self, _: usize) -> Reply<usize> {
        refuse()
    }

    fn clear(&self, _: &[u8], _: usize) -> Reply<usize> {
        refuse()
    }

    fn next_number(&self) -> Reply<u64> {
        refuse()
    }

    fn check_durability(&self) -> Reply<()> {
        refuse()
    }
}
