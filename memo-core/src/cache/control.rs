//! Changes from outside, to any cache.

use std::any::Any;

use super::Cause;
use super::dependency::registry::Selection;
use super::hash::Hash;
use crate::raw::ThreadSlot;

pub(super) type Predicate<'a> = dyn FnMut(&dyn Any, &dyn Any) -> bool + 'a;

/// What can be done to a cache without knowing its types, or its thread.
pub(crate) trait Control {
    /// Returns how many values were removed, where the change counts them.
    fn apply(&self, change: Change<'_, '_>) -> usize;

    /// Whether it has accepted changes that its entries do not show yet.
    fn is_behind(&self) -> bool {
        false
    }
}

pub(crate) enum Change<'a, 'b> {
    Clear,
    SetCapacity(usize),
    PurgeExpired,
    InvalidateIf(&'a mut Predicate<'b>),
    /// Forgets every key with this hash.
    InvalidateHash(Hash),
    /// Removes the entries with this hash whose nodes have changed.
    RemoveChanged(Hash, Cause),
    /// Removes the values of recursions, if their node has changed.
    RemoveGroup {
        cause: Cause,
        /// The thread's runs have made the change, and go on.
        is_own: bool,
    },
    /// Evicts overflow values until they take this many bytes.
    ShrinkOverflow(u64),
    /// See `switch.rs`.
    FollowSwitch,
    /// Adds copies of the keys that have a live value.
    ListKeys(&'a mut Vec<Box<dyn Any>>),
    /// For [`Paused`] alone.
    Pause,
    Resume,
}

impl Change<'_, '_> {
    /// The keys whose dependents have to go.
    pub fn selection(&self) -> Option<Selection> {
        match self {
            Self::Clear => Some(Selection::All),
            Self::InvalidateIf(_) => Some(Selection::Removed),
            Self::InvalidateHash(hash) => Some(Selection::One(hash.leaf())),
            _ => None,
        }
    }
}

pub(crate) type SharedControl = dyn Control + Send + Sync;

/// While an invalidation goes from shard to shard, or from cache to cache, a run may read what has
/// yet to be removed. So no run's result is stored during the pause, nor that of one it overlaps.
pub(crate) struct Paused<'a, C: Control + ?Sized>(&'a C);

impl<'a, C: Control + ?Sized> Paused<'a, C> {
    pub fn new(cache: &'a C) -> Self {
        ThreadSlot::new().assert_holds_no_lock();
        cache.apply(Change::Pause);
        Self(cache)
    }
}

impl<C: Control + ?Sized> Drop for Paused<'_, C> {
    fn drop(&mut self) {
        self.0.apply(Change::Resume);
    }
}
