//! A record as the memory store holds it.

use std::sync::Arc;

use crate::store::backend::{Draft, RecordId, Stored};
use crate::store::{Owner, State};

/// What an entry takes in the index, the expiry queue and the allocator's books.
const OVERHEAD_BYTES: usize = 48;
/// The cheap clock moves in steps. Adding one, in milliseconds, keeps records from expiring early.
const LONGEST_TICK: i64 = 16;

/// From this size, copying a value costs more than an allocation of its own.
const LARGE_VALUE_BYTES: usize = 4096;

/// A [`Stored`] with its bytes in one allocation, so that a replay misses the cache less.
pub(super) struct Entry {
    pub hash: u64,
    pub state: State,
    pub started_at: i64,
    /// `i64::MAX` is never.
    pub expires_at: i64,
    owner: Owner,
    fingerprint: [u8; 16],
    lease_until: i64,
    retain: Option<i64>,
    id_length: u16,
    value_length: u16,
    /// The id, the value unless it is large, and the note.
    bytes: Box<[u8]>,
    large_value: Option<Arc<[u8]>>,
}

impl Entry {
    #[inline]
    pub(super) fn new(
        hash: u64,
        id: &RecordId,
        draft: &Draft<'_>,
        started_at: i64,
        now: i64,
    ) -> Entry {
        let id = id.as_bytes();
        let (value, large_value) = match draft.value.len() {
            ..LARGE_VALUE_BYTES => (draft.value, None),
            _ => (&[][..], Some(draft.value.into())),
        };
        Entry {
            hash,
            large_value,
            bytes: [id, value, draft.note.as_bytes()].concat().into(),
            id_length: id.len() as u16,
            value_length: value.len() as u16,
            state: draft.state,
            owner: draft.owner,
            fingerprint: draft.fingerprint,
            started_at,
            lease_until: now + draft.lease,
            expires_at: draft.expires_at(now + LONGEST_TICK).unwrap_or(i64::MAX),
            retain: draft.retain,
        }
    }

    pub(super) fn size(&self) -> usize {
        let large = self.large_value.as_deref().map_or(0, <[u8]>::len);
        size_of::<Entry>() + OVERHEAD_BYTES + self.bytes.len() + large
    }

    #[inline]
    pub(super) fn id(&self) -> &[u8] {
        &self.bytes[..self.id_length.into()]
    }

    #[inline]
    fn value_and_note(&self) -> (&[u8], &[u8]) {
        let (value, note) = self.bytes[self.id_length.into()..].split_at(self.value_length.into());
        (self.large_value.as_deref().unwrap_or(value), note)
    }

    #[inline]
    pub(super) fn shared_value(&self) -> Arc<[u8]> {
        let copy = || self.value_and_note().0.into();
        self.large_value.clone().unwrap_or_else(copy)
    }

    #[inline]
    pub(super) fn read(&self, now: i64, with_value: bool) -> Stored {
        let (value, note) = self.value_and_note();
        Stored {
            state: self.state,
            owner: self.owner,
            fingerprint: self.fingerprint,
            started_at: self.started_at,
            lease_until: self.lease_until,
            retain: self.retain,
            value: match with_value {
                true => value.to_vec(),
                false => Vec::new(),
            },
            note: match note {
                [] => String::new(),
                _ => String::from_utf8_lossy(note).into(),
            },
            read_at: now,
        }
    }
}
