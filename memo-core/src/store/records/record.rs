//! One record, as an operator sees it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;

use crate::store::backend::note::RECOVERED;
use crate::store::backend::{RecordId, Stored};
use crate::store::{Error, Owner, State, codec};

/// One record, as it was when it was read.
#[derive(Clone, Debug)]
pub struct Record {
    pub(crate) id: RecordId,
    pub(crate) stored: Stored,
}

impl Record {
    pub(crate) fn fingerprint(&self) -> [u8; 16] {
        self.stored.fingerprint
    }

    /// The kind, name, scope and key.
    pub fn id(&self) -> &RecordId {
        &self.id
    }

    /// How far the call had come.
    pub fn state(&self) -> State {
        self.stored.current_state()
    }

    /// The attempt that made the record.
    pub fn owner(&self) -> Owner {
        self.stored.owner
    }

    /// When the call started, by the store's clock.
    pub fn started_at(&self) -> SystemTime {
        UNIX_EPOCH + span(self.stored.started_at)
    }

    /// How long before the read the call started.
    pub fn age(&self) -> Duration {
        span(self.stored.read_at.saturating_sub(self.stored.started_at))
    }

    /// What the call gave as its `label`.
    pub fn label(&self) -> Option<&str> {
        Some(self.stored.label()).filter(|label| !label.is_empty())
    }

    /// Whether it is done on the word of a call's `recover`.
    pub fn is_recovered(&self) -> bool {
        self.stored.remark() == RECOVERED
    }

    /// How much of a running record's lease was left at the read.
    pub fn lease_left(&self) -> Duration {
        span(self.stored.lease_until.saturating_sub(self.stored.read_at))
    }

    /// The recorded result, if there is one. Listings leave results out; see
    /// [`Records::reload`](super::Records::reload).
    ///
    /// # Errors
    ///
    /// It does not decode as a `T`.
    pub fn value<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let value = Some(&self.stored.value).filter(|value| !value.is_empty());
        value.map(|value| codec::decode_own(value)).transpose()
    }

    /// Why the outcome is unknown. For a record that is done: why it has no result, or that it was
    /// resolved.
    pub fn cause(&self) -> Option<&str> {
        self.stored.cause()
    }
}

fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.try_into().unwrap_or(0))
}
