//! A process's copy of stored results, as the code that knows no types sees it.

use std::any::Any;
use std::time::Instant;

use super::entry::StoredEntry;
use crate::cache::expiry::Lifetimes;
use crate::store::Error;

/// The stored forms of keys, each with the time of its last use.
pub(super) type Uses = Vec<(Vec<u8>, Instant)>;

/// The cache of one instantiation, in memory.
pub(super) trait LocalCache: Sync {
    /// Forgets the key with this stored form, if it is one of this instantiation's.
    fn forget(&self, name: &[u8]);
    fn clear(&self);
    /// The key and value of an entry, if it is one of this instantiation's.
    fn decode(&self, entry: &StoredEntry<'_>) -> Option<[Box<dyn Any>; 2]>;
    /// If it is time to write its uses to the store, gives the nanoseconds since the last time.
    fn begin_touch(&self) -> Option<u64> {
        None
    }
    /// The keys that were used in the last `span` nanoseconds.
    fn uses_within(&self, _span: u64) -> (Uses, Lifetimes) {
        (Uses::new(), Lifetimes::UNLIMITED)
    }
    /// Counts and reports a failure.
    fn fail(&self, error: &Error);
}
