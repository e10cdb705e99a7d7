//! Chooses which of a shard's slots to evict.

use foldhash::fast::FixedState;
use lru::LruCache;
use parking_lot::Mutex;

use super::table::Table;
use adaptive::Adaptive;
pub(super) use adaptive::Worth;

mod adaptive;
mod history;

/// How a full cache chooses what to drop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// Weighs how recently and how often an entry was used, and how long it took to compute.
    #[default]
    Adaptive,
    /// Drops the least recently used entry, exactly. Every hit takes a lock.
    Lru,
}

pub(super) enum Order {
    Adaptive(Adaptive),
    Lru(Box<Mutex<LruCache<u32, (), FixedState>>>),
}

impl Order {
    pub fn new(policy: Policy) -> Self {
        match policy {
            Policy::Adaptive => Self::Adaptive(Adaptive::default()),
            Policy::Lru => Self::Lru(Box::new(
                LruCache::unbounded_with_hasher(FixedState::default()).into(),
            )),
        }
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Lru(_))
    }

    #[inline]
    pub fn hit(&self, slot: u32) {
        if let Self::Lru(order) = self {
            order.lock().promote(&slot);
        }
    }

    #[inline]
    pub fn insert(&mut self, slot: u32, hash: u32, worth: Worth, recursive: bool) {
        match self {
            Self::Adaptive(order) => order.insert(slot, hash, worth, recursive),
            Self::Lru(order) => _ = order.get_mut().put(slot, ()),
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) -> Worth {
        match self {
            Self::Adaptive(order) => order.remove(slot),
            Self::Lru(order) => {
                order.get_mut().pop(&slot);
                Worth::default()
            }
        }
    }

    /// The slot to remove next. The table must not be empty.
    #[inline]
    pub fn victim<K, V>(&mut self, table: &Table<K, V>, recursive: bool) -> u32 {
        match self {
            Self::Adaptive(order) => {
                let slot = order.victim(|slot| table.take_mark(slot), recursive);
                order.remember(slot, table.hash_of(slot));
                slot
            }
            Self::Lru(order) => {
                *order
                    .get_mut()
                    .peek_lru()
                    .expect("the table is not empty")
                    .0
            }
        }
    }
}
