//! What one lock guards. A key has at most one entry, in either table, and at most one flight.

use std::collections::VecDeque;

use crate::cache::Policy;
use crate::cache::expiry::{Lifetimes, Times};
use crate::cache::flight::Flights;
use crate::cache::policy::{Order, Worth};
use crate::cache::table::{Entry, Slot, Table, grow_to};

/// Entries lent to recursions. They are outside the bound, and the policy cannot evict them.
pub(super) struct Annex<K, V> {
    pub table: Table<K, V>,
    /// Slots in the order they were filled, each with the newest loan at the time. A slot that was
    /// emptied since may be listed twice.
    pub queue: VecDeque<(u32, u32)>,
}

/// Where an entry is.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Kept(u32),
    Borrowed(u32),
}

/// `kept` comes first, to share a cache line with the lock's state.
#[repr(C)]
pub(super) struct Shard<K, V> {
    pub kept: Table<K, V>,
    pub annex: Option<Box<Annex<K, V>>>,
    pub flights: Flights<K, V>,
    pub order: Order,
    /// By slot of `kept`. Slots past its end weigh 1.
    weights: Vec<u64>,
    /// How often entries have moved to other slots.
    pub compactions: u32,
    has_evicted: bool,
}

impl<K, V> Shard<K, V> {
    pub fn new(policy: Policy) -> Self {
        Self {
            kept: Table::default(),
            annex: None,
            flights: Flights::default(),
            order: Order::new(policy),
            weights: Vec::new(),
            compactions: 0,
            has_evicted: false,
        }
    }

    #[inline]
    pub fn find(&self, hash: u32, matches: impl Fn(&K) -> bool) -> Option<Place> {
        match self.kept.find(hash, &matches) {
            Some(slot) => Some(Place::Kept(slot)),
            None => self
                .annex
                .as_ref()?
                .table
                .find(hash, matches)
                .map(Place::Borrowed),
        }
    }

    /// The table of a place that `find` returned, and the slot in it.
    #[inline]
    fn at(&self, place: Place) -> (&Table<K, V>, u32) {
        match (place, &self.annex) {
            (Place::Borrowed(slot), Some(annex)) => (&annex.table, slot),
            (Place::Kept(slot) | Place::Borrowed(slot), _) => (&self.kept, slot),
        }
    }

    #[inline]
    pub fn slot(&self, place: Place) -> &Slot<K, V> {
        let (table, slot) = self.at(place);
        &table.slots()[slot as usize]
    }

    pub fn value(&self, place: Place) -> Option<(&K, &V)> {
        match self.slot(place) {
            Slot::Value { key, value, .. } => Some((key, value)),
            _ => None,
        }
    }

    /// The value at a place, of any age, telling the policy of the use.
    #[inline]
    pub fn use_value(&self, place: Place) -> Option<&V> {
        let (_, value) = self.value(place)?;
        self.record_use(place);
        Some(value)
    }

    /// An error has no mark, so only the exact order learns of its use.
    #[inline]
    pub fn record_use(&self, place: Place) {
        if let Slot::Value { mark, .. } = self.slot(place) {
            mark.hit();
        }
        if let Place::Kept(slot) = place {
            self.order.hit(slot);
        }
    }

    #[inline]
    pub fn times(&self, place: Place) -> Option<&Times> {
        let (table, slot) = self.at(place);
        table.times(slot)
    }

    /// Adds an entry for which room is held.
    pub fn keep(&mut self, entry: Entry<K, V>, claim: Claim, lifetimes: &Lifetimes) {
        let slot = self.kept.insert_entry(entry, lifetimes);
        self.order
            .insert(slot, self.kept.hash_of(slot), claim.worth, claim.recursive);
        if claim.weight != 1 || (slot as usize) < self.weights.len() {
            *grow_to(&mut self.weights, slot, || 1) = claim.weight;
        }
    }

    /// Takes a slot out of the policy's order, for the caller to empty.
    #[inline]
    pub fn choose_victim(&mut self, recursive: bool) -> u32 {
        if !self.has_evicted {
            self.stop_growing();
        }
        self.order.evict(&self.kept, recursive)
    }

    /// The policy's history takes the place of the room that was set aside for growth.
    #[cold]
    fn stop_growing(&mut self) {
        self.has_evicted = true;
        self.kept.shrink_to_fit();
        self.order.shrink_to_fit();
    }

    #[inline]
    pub fn weight(&self, slot: u32) -> u64 {
        self.weights.get(slot as usize).copied().unwrap_or(1)
    }

    pub fn total_weight(&self) -> u64 {
        let weighed = self
            .weights
            .iter()
            .zip(self.kept.slots())
            .filter(|(_, slot)| slot.key().is_some());
        self.kept.len() as u64 + weighed.map(|(weight, _)| weight - 1).sum::<u64>()
    }

    /// Gives memory back after the bound has shrunk, at the price of what the policy has learnt.
    pub fn compact(&mut self, policy: Policy, lifetimes: &Lifetimes) {
        self.flights.shrink_to_fit();
        if self.kept.slots().len() > self.kept.len() * 4 {
            let mut compact = Self::new(policy);
            while self.kept.len() > 0 {
                let slot = self.choose_victim(false);
                let claim = Claim {
                    weight: self.weight(slot),
                    worth: self.order.worth(slot),
                    recursive: false,
                };
                compact.keep(self.kept.remove(slot), claim, lifetimes);
            }
            (self.kept, self.order, self.weights) = (compact.kept, compact.order, compact.weights);
            self.compactions = self.compactions.wrapping_add(1);
        }
    }
}

/// What an entry asks of the bound and the policy.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub weight: u64,
    pub worth: Worth,
    pub recursive: bool,
}
