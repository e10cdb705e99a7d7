//! What only some misses need.

use super::CallMode;
use crate::cache::dependency::Sources;
use crate::cache::erased::{NewKey, Same};
use crate::cache::hash::Hash;
use crate::cache::load::{SharedResult, Waiter};

#[derive(Default)]
pub(super) struct Extra {
    /// A copy for `weigh`, which must not run under the lock that guards the slot's.
    pub key_to_weigh: Option<Box<dyn NewKey>>,
    pub wait: Option<Box<Wait>>,
    /// An explicit refresh, which is a change to its key.
    pub is_forced: bool,
    /// See [`CallMode::Renew`].
    pub keeps_old: bool,
    /// Its run is counted as a refresh, and not as a miss.
    pub is_refresh: bool,
    /// The time to live of the value that the body gave, if `cache_if` let it in.
    pub accepted_ttl: Option<u64>,
    /// What that value depends on.
    pub sources: Option<Sources>,
}

pub(super) struct Wait {
    pub hash: Hash,
    /// Held while the call has yet to find an answer or a load to run.
    pub key: Option<Box<dyn NewKey>>,
    pub same: Same,
    /// Without one, the call has met an entry, and is to look at it.
    pub waiter: Option<(Waiter, SharedResult)>,
    /// How it goes on if that entry does not answer it.
    pub mode: CallMode,
    /// It has looked at the key's entry, which did not answer it.
    pub has_looked: bool,
    /// The load has failed, and left the last good value.
    pub has_fallen_back: bool,
    /// See [`CallMode::ServeDue`], which holds however the call goes on.
    pub serves_due: bool,
    /// When the call first had to wait.
    pub since: Option<u64>,
    /// How many of the loads that it waited for were invalidated.
    pub invalidations: u32,
}
