//! The records of one function, in one generation. `clear` moves the function to a new one.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::entry::Sealed;
use super::health::{TIMEOUT, in_time};
use super::identity::Identity;
use super::log::{self, Position};
use super::read_ahead::{ReadAhead, Suffix};
use super::write::write_if;
use crate::store::backend::{Expect, RecordId, Stored};
use crate::store::background::{Retries, within};
use crate::store::{Error, ErrorKind, Kind, Owner, Records, Store};

const REFRESH: char = '+';

pub(super) struct Keyspace {
    pub store: Store,
    pub log_id: RecordId,
    /// Where the log stood. Each exchange makes a new keyspace.
    pub position: Position,
    pub ahead: ReadAhead,
    /// The last key that was asked for had no record.
    pub expects_absent: AtomicBool,
    /// For a marker function: tokens that were read at this position.
    pub tokens: Mutex<HashMap<u64, Owner>>,
    prefix: Vec<u8>,
}

impl Keyspace {
    pub fn new(store: Store, identity: &Identity, position: Position) -> Result<Keyspace, Error> {
        Ok(Keyspace {
            prefix: identity.prefix(&store, position.generation)?,
            log_id: log::id(&store, identity)?,
            store,
            position,
            ahead: ReadAhead::default(),
            expects_absent: AtomicBool::new(false),
            tokens: Mutex::default(),
        })
    }

    pub fn id(&self, key: &[u8]) -> RecordId {
        RecordId::from_bytes([&self.prefix[..], &suffix_of(key)].concat())
    }

    pub fn holds(&self, id: &RecordId) -> bool {
        id.as_bytes().starts_with(&self.prefix)
    }

    /// The key's id and record, if that has been read ahead.
    pub fn take_read_ahead(&self, key: &[u8]) -> Option<(RecordId, Stored)> {
        self.ahead.take(&suffix_of(key))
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

    /// Follows a [`Keyspace::get`] that found a result.
    pub async fn read_ahead(&self, id: &RecordId, found: &Stored) {
        within(
            TIMEOUT,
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
    pub async fn remove_any(&self, id: &RecordId) -> Result<Option<Stored>, Error> {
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

    pub fn records(&self) -> Records {
        let records = self.store.records().in_group(self.prefix.clone());
        records.kind(Kind::Memoized)
    }
}

/// A hash of the key, in hex. Every miss needs one, and `format!` is slow.
fn suffix_of(key: &[u8]) -> Suffix {
    let hash = XxHash3_128::oneshot(key) as u64;
    let digit = |at: u32| b"0123456789abcdef"[(hash >> (4 * at)) as usize & 0xF];
    // Gathered in a number, since reading back single bytes as a word stalls the processor.
    let digits = (0..16).fold(0, |digits, at| digits | u128::from(digit(at)) << (8 * at));
    digits.to_be_bytes()
}

#[test]
fn a_suffix_is_the_hash_in_sixteen_digits() {
    for key in (0..1000_u32).map(u32::to_le_bytes) {
        let hash = XxHash3_128::oneshot(&key) as u64;
        assert_eq!(suffix_of(&key), format!("{hash:016x}").as_bytes());
    }
}
