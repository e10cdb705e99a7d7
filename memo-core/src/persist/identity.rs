//! How a store names a function and its results.
//!
//! A result's id is (namespace, `Memoized`, family, revision and generation, hash of the key).

use crate::store::backend::RecordId;
use crate::store::{Error, ErrorKind, Kind, Store, id};

const GENERATION_DIGITS: usize = 16;

pub(super) fn invalid_input(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, cause)
}

/// The first `digits` of a digest in which the parts cannot run into each other.
pub(super) fn digest(parts: &[impl AsRef<[u8]>], digits: usize) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts.iter().map(AsRef::as_ref) {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().to_hex()[..digits].into()
}

/// A function as stores know it.
pub(super) struct Identity {
    /// For operators.
    pub name: String,
    /// Names the function at this version or build, without doubt.
    pub digest: String,
    /// Of the revisions of one family, only the latest is still wanted. These two guide eviction.
    pub family: String,
    pub revision: String,
}

impl Identity {
    pub fn of_version(name: String, version: &str) -> Identity {
        Identity {
            digest: digest(&[name.as_str(), version], 32),
            family: digest(&[&name], 8),
            revision: digest(&[version], 8),
            name,
        }
    }

    /// How the ids of its results begin.
    pub fn prefix(&self, store: &Store, generation: u64) -> Result<Vec<u8>, Error> {
        let scope = format!("{}{generation:0GENERATION_DIGITS$x}", self.revision);
        id::scope_prefix(store.namespace(), Kind::Memoized, &self.family, scope)
    }
}

/// Which revision of its family a result's record belongs to.
pub(super) fn revision_of(id: &RecordId) -> &str {
    let scope = id.scope().unwrap_or_default();
    let revision = scope.get(..scope.len().saturating_sub(GENERATION_DIGITS));
    revision.unwrap_or_default()
}

pub(super) fn generation_of(id: &RecordId) -> Option<u64> {
    u64::from_str_radix(id.scope()?.strip_prefix(revision_of(id))?, 16).ok()
}
