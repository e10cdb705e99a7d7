//! Chooses which of a shard's slots to evict.

use super::table::Table;
use adaptive::Adaptive;
pub(super) use cost::Cost;
use exact::Lru;
pub(super) use overflow::Overflow;

mod adaptive;
mod cost;
mod exact;
mod history;
mod overflow;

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
    Lru(Box<Lru>),
}

impl Order {
    pub fn new(policy: Policy) -> Self {
        match policy {
            Policy::Adaptive => Self::Adaptive(Adaptive::default()),
            Policy::Lru => Self::Lru(Box::new(Lru::new())),
        }
    }

    #[inline]
    pub fn hit(&self, slot: u32) {
        if let Self::Lru(order) = self {
            order.hit(slot);
        }
    }

    #[inline]
    pub fn insert(&mut self, slot: u32, hash: u32, cost: Cost, recursive: bool) {
        match self {
            Self::Adaptive(order) => order.insert(slot, hash, cost, recursive),
            Self::Lru(order) => order.insert(slot),
        }
    }

    pub fn remove(&mut self, slot: u32) {
        match self {
            Self::Adaptive(order) => order.remove(slot),
            Self::Lru(order) => order.remove(slot),
        }
    }

    /// Removes a slot of its choice. The table must not be empty.
    #[inline]
    pub fn evict(&mut self, table: &Table, recursive: bool) -> u32 {
        match self {
            Self::Adaptive(order) => order.evict(
                |slot| table.mark(slot).take(),
                |slot| table.hash(slot),
                recursive,
            ),
            Self::Lru(order) => order.evict(),
        }
    }

    /// Of a slot that is in use or was just removed.
    pub fn cost(&self, slot: u32) -> Cost {
        match self {
            Self::Adaptive(order) => order.cost(slot),
            Self::Lru(_) => Cost::default(),
        }
    }

    pub fn shrink_to_fit(&mut self) {
        if let Self::Adaptive(order) = self {
            order.shrink_to_fit();
        }
    }
}
