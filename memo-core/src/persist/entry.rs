//! A result as a record holds it.
//!
//! The record's value is the tuple (key, value, ttl, age, time unused), as of the write, with its
//! manifest as a sixth part if it has one. Its fingerprint is that tuple's length, which scans can see,
//! and a checksum. It is written with a lease of zero, so `lease_until` is the store's time of the write.

use std::time::Duration;

use twox_hash::XxHash3_128;

use crate::cache::engine::Life;
use crate::cache::expiry::{Lifetimes, nanos};
use crate::store::backend::{Draft, RecordId, Stored, millis};
use crate::store::codec::{self, Blob};
use crate::store::{Error, ErrorKind, Owner, State};

pub(super) const KEEP_UNUSED: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// About what a backend needs for a record beside its value, indexes included.
const OVERHEAD_BYTES: u64 = 320;

pub(super) struct StoredEntry<'a> {
    /// The record's id holds only a short hash of it.
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub life: Life,
    /// Encoded, or empty.
    pub manifest: &'a [u8],
}

/// An [`StoredEntry`] that is ready to be written.
pub(super) struct Sealed {
    bytes: Vec<u8>,
    seal: [u8; 16],
    expires_in: i64,
}

impl<'a> StoredEntry<'a> {
    pub fn open(id: &RecordId, record: &'a Stored) -> Result<StoredEntry<'a>, Error> {
        if record.fingerprint != seal(id, &record.value) {
            let message = "a stored result was damaged";
            return Err(Error::new(ErrorKind::Unreadable, message));
        }
        let (key, value, ttl, age, unused_for, manifest) = match codec::decode_own(&record.value) {
            Ok((key, value, ttl, age, unused_for)) => (key, value, ttl, age, unused_for, &[][..]),
            Err(_) => codec::decode_own(&record.value)?,
        };
        let since_written = nanos(time_since_write(record));
        let life = Life {
            ttl,
            age: since_written.saturating_add(age),
            unused_for: since_written.saturating_add(unused_for),
        };
        Ok(StoredEntry {
            key,
            value,
            life,
            manifest,
        })
    }

    pub fn seal(&self, id: &RecordId, lifetimes: &Lifetimes) -> Result<Sealed, Error> {
        let (key, value, life) = (Blob(self.key), Blob(self.value), self.life);
        // Nothing but its size can be at fault.
        let encoded = match self.manifest {
            [] => codec::encode(&(key, value, life.ttl, life.age, life.unused_for)),
            manifest => codec::encode(&(
                key,
                value,
                life.ttl,
                life.age,
                life.unused_for,
                Blob(manifest),
            )),
        };
        let bytes = encoded.map_err(|_| {
            Error::new(
                ErrorKind::InvalidInput,
                "the key and the result are over 16 MiB together",
            )
        })?;
        let remaining = Duration::from_nanos(self.life.remaining(lifetimes));
        Ok(Sealed {
            seal: seal(id, &bytes),
            bytes,
            expires_in: millis(remaining.min(KEEP_UNUSED)),
        })
    }
}

impl Sealed {
    pub fn draft(&self, owner: Owner) -> Draft<'_> {
        Draft {
            fingerprint: self.seal,
            ..finished(owner, &self.bytes, self.expires_in)
        }
    }

    pub fn kept_for(mut self, at_least: Duration) -> Sealed {
        self.expires_in = self.expires_in.max(millis(at_least));
        self
    }

    pub fn size(&self) -> u64 {
        size_in(&self.seal)
    }
}

/// A record that needs no lease.
pub(super) fn finished(owner: Owner, value: &[u8], expires_in: i64) -> Draft<'_> {
    Draft {
        state: State::Done,
        owner,
        fingerprint: [0; 16],
        lease: 0,
        expires_in: Some(expires_in),
        retain: None,
        value,
        note: "",
    }
}

/// The store's time of the last write of a [`finished`] record.
pub(super) fn written_at(record: &Stored) -> i64 {
    record.lease_until
}

/// If the store's clock was set back, the record does not become younger.
pub(super) fn time_since_write(record: &Stored) -> Duration {
    Duration::from_millis(record.read_at.abs_diff(written_at(record)))
}

/// The bytes that a result's record takes. It needs no value, so it works on a scan's records.
pub(super) fn stored_size(record: &Stored) -> u64 {
    size_in(&record.fingerprint)
}

fn size_in(seal: &[u8; 16]) -> u64 {
    u64::from(u128::from_le_bytes(*seal) as u32) + OVERHEAD_BYTES
}

/// It covers the id too, since a damaged index can lead to another function's record.
fn seal(id: &RecordId, bytes: &[u8]) -> [u8; 16] {
    let checksum = XxHash3_128::oneshot(bytes) ^ XxHash3_128::oneshot(id.as_bytes());
    (checksum << 32 | bytes.len() as u128).to_le_bytes()
}
