//! The records of one function, in one generation. `clear` moves the function to a new one.
//!
//! An id is (namespace, `Memoized`, family, edition and generation, hash of the key).

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::bulletin::{self, Position};
use super::entry::Sealed;
use super::health::{PATIENCE, in_time};
use super::identity::Identity;
use super::read_ahead::ReadAhead;
use super::trim;
use crate::store::backend::{Draft, Expect, RecordId, Reply, Scan, Stored};
use crate::store::background::{Retries, within};
use crate::store::{Error, ErrorKind, Kind, Owner, Store, id};

const GENERATION_DIGITS: usize = 16;
const REFRESH: char = '+';
const SCAN_BATCH: usize = 1000;

pub(super) struct Shelf {
    pub store: Store,
    pub bulletin: RecordId,
    /// Where the bulletin stood. Each exchange makes a new shelf.
    pub position: Position,
    pub ahead: ReadAhead,
    /// The last key that was asked for had no record.
    pub expects_absent: AtomicBool,
    /// For a marker log: tokens that were read at this position.
    pub tokens: Mutex<HashMap<u64, Owner>>,
    prefix: Vec<u8>,
}

impl Shelf {
    pub fn new(store: Store, identity: &Identity, position: Position) -> Result<Shelf, Error> {
        let generation = position.generation;
        let scope = format!("{}{generation:0GENERATION_DIGITS$x}", identity.edition);
        Ok(Shelf {
            prefix: id::scope_prefix(store.namespace(), Kind::Memoized, &identity.family, scope)?,
            bulletin: bulletin::id(&store, identity)?,
            store,
            position,
            ahead: ReadAhead::default(),
            expects_absent: AtomicBool::new(false),
            tokens: Mutex::default(),
        })
    }

    pub fn id(&self, key: &[u8]) -> Result<RecordId, Error> {
        let hash = XxHash3_128::oneshot(key) as u64;
        RecordId::in_group(&self.prefix, format_args!("{hash:016x}"))
    }

    /// Where the claim to recompute a key goes, while its old result stays in use.
    pub fn refresh_id(&self, id: &RecordId) -> Result<RecordId, Error> {
        RecordId::in_group(&self.prefix, format_args!("{}{REFRESH}", id.key()))
    }

    /// The record whose result the holder of this claim is to write.
    pub fn claimed_id(&self, claim: &RecordId) -> Result<RecordId, Error> {
        RecordId::in_group(&self.prefix, claim.key().trim_end_matches(REFRESH))
    }

    pub async fn get(&self, id: &RecordId) -> Result<Option<Stored>, Error> {
        in_time(self.store.get(id)).await
    }

    pub async fn get_many(&self, ids: &[RecordId]) -> Result<Vec<Option<Stored>>, Error> {
        in_time(Retries::run(|| self.store.backend().get_many(ids))).await
    }

    /// Follows a [`Shelf::get`] that found a result.
    pub async fn read_ahead(&self, id: &RecordId, found: &Stored) {
        within(
            PATIENCE,
            self.ahead.follow(&self.store, &self.prefix, id, found),
        )
        .await;
    }

    /// Refuses a result that would push out most others.
    pub fn admit(&self, sealed: Sealed) -> Result<Sealed, Error> {
        let largest = self.store.quota().max_bytes / 2;
        if sealed.size() > largest {
            let message =
                format_args!("the result is over {largest} bytes, half the store's bound");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(sealed)
    }

    /// See [`write_if`].
    pub async fn write(
        &self,
        id: &RecordId,
        expect: Option<Expect>,
        owner: Owner,
        sealed: &Sealed,
    ) -> Result<bool, Error> {
        write_if(&self.store, id, expect, &sealed.draft(owner)).await
    }

    /// Removes whatever the id has, a claim included. Returns what that was.
    pub async fn empty(&self, id: &RecordId) -> Result<Option<Stored>, Error> {
        while let Some(record) = self.get(id).await? {
            if self.remove(id, Expect::unchanged(&record)).await? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    pub async fn remove(&self, id: &RecordId, expect: Expect) -> Result<bool, Error> {
        in_time(Retries::run(|| self.store.backend().remove(id, expect))).await
    }

    pub fn walk(&self) -> Walk<'_> {
        Walk::new(&self.store, self.prefix.clone())
    }
}

/// Writes over the record that `expect` describes, or where there is none. Says whether it did.
pub(super) async fn write_if(
    store: &Store,
    id: &RecordId,
    expect: Option<Expect>,
    draft: &Draft<'_>,
) -> Result<bool, Error> {
    let write = || async {
        match expect {
            Some(expect) => Retries::run(|| store.backend().replace(id, expect, draft)).await,
            None => Ok(store.insert(id, draft).await?.is_none()),
        }
    };
    trim::with_room(store, write).await
}

/// Which edition of its family a result's record belongs to.
pub(super) fn edition_of(id: &RecordId) -> &str {
    let scope = id.scope().unwrap_or_default();
    let edition = scope.get(..scope.len().saturating_sub(GENERATION_DIGITS));
    edition.unwrap_or_default()
}

pub(super) fn generation_of(id: &RecordId) -> Option<u64> {
    u64::from_str_radix(id.scope()?.strip_prefix(edition_of(id))?, 16).ok()
}

/// A pass over the records under a prefix, without their values.
pub(super) struct Walk<'a> {
    store: &'a Store,
    next: Option<Scan>,
}

impl<'a> Walk<'a> {
    pub fn new(store: &'a Store, prefix: Vec<u8>) -> Walk<'a> {
        let next = Some(Scan {
            prefix,
            unfinished_only: false,
            cursor: None,
            size: SCAN_BATCH,
        });
        Walk { store, next }
    }

    pub async fn next_batch(&mut self) -> Result<Option<Vec<(RecordId, Stored)>>, Error> {
        let Some(mut scan) = self.next.take() else {
            return Ok(None);
        };
        let batch = in_time(Retries::run(|| self.store.backend().scan(&scan))).await?;
        scan.cursor = batch.next;
        self.next = scan.cursor.is_some().then_some(scan);
        Ok(Some(batch.records))
    }

    /// Removes the records that `is_unwanted` picks, unless they change meanwhile.
    pub async fn remove_if(
        mut self,
        mut is_unwanted: impl FnMut(&RecordId, &Stored) -> bool,
    ) -> Result<(), Error> {
        // Enough to share commits, and few enough to leave the connections to callers.
        const AT_ONCE: usize = 64;
        while let Some(mut batch) = self.next_batch().await? {
            batch.retain(|(id, record)| is_unwanted(id, record));
            for some in batch.chunks(AT_ONCE) {
                let start = |(id, record): &_| -> Reply<bool> {
                    self.store.backend().remove(id, Expect::unchanged(record))
                };
                for removal in some.iter().map(start).collect::<Vec<_>>() {
                    removal.await?;
                }
            }
        }
        Ok(())
    }
}
