//! What one lock guards.

use std::mem;

use crate::cache::Policy;
use crate::cache::erased::NewKey;
use crate::cache::expiry::Lifetimes;
use crate::cache::hash::Hash;
use crate::cache::policy::{Cost, Order, Overflow};
use crate::cache::table::{SlotKind, Slots, Table, grow_to};
use crate::raw::SlotMut;

#[repr(C)]
pub(super) struct Shard {
    pub table: Table,
    pub number: u8,
    has_evicted: bool,
    /// An entry under the bound may be `Mark::GROUPED`.
    pub has_grouped: bool,
    /// How many slots hold a load.
    pub loads: u32,
    /// How many slots have been taken, which gives each load its id. It wraps.
    pub allocations: u32,
    /// How many entries are under the bound, and so in `order`.
    pub len: u32,
    pub overflow: Overflow,
    pub order: Order,
    /// By slot; slots past its end have 1. For an overflow value: one more than the bytes it owns.
    weights: Vec<u64>,
}

impl Shard {
    pub fn new(number: usize, policy: Policy, slots: Slots) -> Self {
        Self {
            number: number as u8,
            loads: 0,
            allocations: 0,
            len: 0,
            has_evicted: false,
            has_grouped: false,
            overflow: Overflow::default(),
            order: Order::new(policy),
            weights: Vec::new(),
            table: Table::new(slots),
        }
    }

    /// Takes a slot, which the caller fills before anything else.
    #[inline(always)]
    pub fn allocate(&mut self, hash: u32, kind: SlotKind) -> (u32, SlotMut<'_, SlotKind>) {
        self.allocations = self.allocations.wrapping_add(1);
        self.table.allocate(hash, kind, self.overflow.len > 0)
    }

    /// Tells the policy of a use.
    #[inline]
    pub fn record_use(&self, slot: u32) {
        self.table.mark(slot).hit();
        self.order.hit(slot);
    }

    #[inline]
    pub fn add_to_order(&mut self, slot: u32, hash: u32, cost: Cost, recursive: bool) {
        self.len += 1;
        self.order.insert(slot, hash, cost, recursive);
    }

    /// Takes a slot out of the policy's order, for the caller to empty.
    #[inline]
    pub fn choose_victim(&mut self, recursive: bool) -> u32 {
        if !self.has_evicted {
            self.stop_growing();
        }
        self.order.evict(&self.table, recursive)
    }

    /// The policy's history takes the place of the room that was set aside for growth.
    #[cold]
    fn stop_growing(&mut self) {
        self.has_evicted = true;
        self.table.shrink_to_fit();
        self.order.shrink_to_fit();
    }

    #[inline]
    pub fn weight(&self, slot: u32) -> u64 {
        self.weights.get(slot as usize).copied().unwrap_or(1)
    }

    #[inline]
    pub fn set_weight(&mut self, slot: u32, weight: u64) {
        if weight != 1 || (slot as usize) < self.weights.len() {
            *grow_to(&mut self.weights, slot, || 1) = weight;
        }
    }

    /// Empties the shard. Returns its table, and the weight to release. Only a cache with a
    /// `max_weight` uses that, and such a cache has no overflow.
    pub fn take_all(&mut self, policy: Policy) -> (Table, u64) {
        let extra_weight: u64 = self.weights.iter().map(|weight| weight - 1).sum();
        let weight = u64::from(self.len) + extra_weight;
        (self.loads, self.len, self.has_evicted) = (0, 0, false);
        (self.overflow, self.order) = (Overflow::default(), Order::new(policy));
        self.weights = Vec::new();
        let empty = Table::new(self.table.slots.empty());
        (mem::replace(&mut self.table, empty), weight)
    }

    /// Gives back the memory of vacant slots, at the price of what the policy has learnt. A load
    /// knows its slot by number, so there must be none.
    pub fn compact(&mut self, policy: Policy, lifetimes: &Lifetimes) {
        let mut order = mem::replace(&mut self.order, Order::new(policy));
        let mut weakest_first = Vec::new();
        for _ in 0..mem::take(&mut self.len) {
            let slot = order.evict(&self.table, false);
            weakest_first.push((slot, self.table.hash(slot), order.cost(slot)));
        }
        let numbers = self.table.compact(lifetimes);
        for (weight, &slot) in mem::take(&mut self.weights).into_iter().zip(&numbers) {
            if weight != 1 {
                self.set_weight(slot, weight);
            }
        }
        for (slot, hash, cost) in weakest_first {
            self.add_to_order(numbers[slot as usize], hash, cost, false);
        }
        self.overflow.restart_hand();
    }
}

/// Names a load. Removing the load from its slot is what cancels it: a runner stores its result only
/// if it finds the same id still there.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    pub shard: u8,
    pub slot: u32,
    pub id: u32,
}

impl Shard {
    #[inline(always)]
    pub fn reserve(
        &mut self,
        hash: Hash,
        key: &mut dyn NewKey,
        kind: SlotKind,
        mark: u8,
    ) -> Reservation {
        self.loads += 1;
        let (shard, id) = (self.number, self.allocations.wrapping_add(1));
        let (slot, mut load) = self.allocate(hash.in_shard(), kind);
        load.set_mark(mark);
        load.put_key(id, |place| key.put(place));
        Reservation { shard, slot, id }
    }

    pub fn load_in(&self, slot: u32) -> Option<Reservation> {
        let (shard, id) = (self.number, self.table.load_id(slot)?);
        Some(Reservation { shard, slot, id })
    }

    #[inline(always)]
    pub fn holds(&self, load: Reservation) -> bool {
        self.table.load_id(load.slot) == Some(load.id)
    }
}
