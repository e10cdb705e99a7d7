//! The names of the store's keys. Each begins with the URL's `prefix`.

use crate::store::backend::RecordId;

const RECORD: &[u8] = b"memo:";
const GROUP: &[u8] = b"memo-group:";

pub(super) struct KeyNames {
    prefix: Vec<u8>,
}

impl KeyNames {
    pub(super) fn new(prefix: &str) -> KeyNames {
        KeyNames {
            prefix: prefix.into(),
        }
    }

    /// For an id, or the beginning of some.
    pub(super) fn record(&self, id: &[u8]) -> Vec<u8> {
        [&self.prefix, RECORD, id].concat()
    }

    pub(super) fn id_of(&self, record: &[u8]) -> RecordId {
        RecordId::from_bytes(record[self.prefix.len() + RECORD.len()..].to_vec())
    }

    pub(super) fn counter(&self) -> Vec<u8> {
        [&self.prefix[..], b"memo-counter"].concat()
    }

    pub(super) fn group(&self, group: &[u8]) -> Vec<u8> {
        [&self.prefix, GROUP, group].concat()
    }

    /// The hash tag gives it the group's slot, unless the group's own name has braces.
    pub(super) fn index(&self, group: &[u8]) -> Vec<u8> {
        self.group(&[b"{", &self.group(group)[..], b"}"].concat())
    }

    /// No group has this name, since each ends in a separator.
    pub(super) fn cleared_groups(&self) -> Vec<u8> {
        self.group(b"cleared")
    }
}

/// Matches what begins with `start`. Every byte is escaped, so none is a wildcard.
pub(super) fn pattern(start: &[u8]) -> Vec<u8> {
    let literal = start.iter().flat_map(|&byte| [b'\\', byte]);
    literal.chain([b'*']).collect()
}
