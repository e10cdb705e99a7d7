//! Values that a recursion holds outside the bound, where the user has stated none. They sit in the
//! same table as all others, but the policy does not know them, and they are counted in bytes.

use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::admit::Admission;
use super::removed::Removed;
use super::shard::Shard;
use crate::cache::policy::{Cost, Overflow};
use crate::cache::table::SlotKind;
use crate::cache::{Cause, budget};

/// A shard takes at least this many bytes from the budget at a time.
const LEAST_CHARGE: u64 = 4096;

impl Engine {
    /// Whether a recursion's value is to be held as overflow. If so, its bytes are counted.
    #[inline(always)]
    pub(super) fn admit_overflow(
        &self,
        shard: &mut Shard,
        hash: u32,
        admission: &Admission,
        removed: &mut Removed<'_>,
    ) -> bool {
        let Some(hits) = admission.hits.filter(|_| self.overflows.load(Relaxed)) else {
            return false;
        };
        let bytes = self.slot_bytes + admission.heap;
        let admitted = shard.overflow.earn(hash, hits)
            && (self.has_bytes(shard, bytes) || self.evict_for(shard, bytes, removed));
        if admitted {
            self.count_overflow(shard, bytes);
        }
        admitted
    }

    /// The same, with no search for credit and no new charge.
    #[inline(always)]
    pub(super) fn admit_earned_overflow(&self, shard: &mut Shard, heap: u64, hits: u32) -> bool {
        let (overflow, bytes) = (&mut shard.overflow, self.slot_bytes + heap);
        if overflow.bytes + bytes > overflow.charged {
            return false;
        }
        if hits > 0 && self.overflows.load(Relaxed) {
            overflow.deposit(hits);
        }
        let admitted = overflow.credit > 0;
        if admitted {
            self.count_overflow(shard, bytes);
        }
        admitted
    }

    #[inline]
    fn count_overflow(&self, shard: &mut Shard, bytes: u64) {
        shard.overflow.credit -= 1;
        shard.overflow.bytes += bytes;
        shard.overflow.len += 1;
        (self.counters.bounds.overflow).set_len(shard.number, shard.overflow.len);
    }

    /// Whether the shard has this many bytes to spare, or can take them from the budget.
    #[inline]
    fn has_bytes(&self, shard: &mut Shard, bytes: u64) -> bool {
        shard.overflow.bytes + bytes <= shard.overflow.charged
            || self.charge(&mut shard.overflow, bytes)
    }

    #[cold]
    fn charge(&self, overflow: &mut Overflow, bytes: u64) -> bool {
        let more = (overflow.charged / 8).max(LEAST_CHARGE).max(bytes);
        let is_charged = budget::charge(&self.counters, &self.control, more);
        overflow.charged += if is_charged { more } else { 0 };
        is_charged
    }

    /// Takes bytes from the shard's oldest values.
    #[cold]
    fn evict_for(&self, shard: &mut Shard, bytes: u64, removed: &mut Removed<'_>) -> bool {
        while bytes <= shard.overflow.charged && shard.overflow.len > 0 {
            self.evict_overflow(shard, removed);
            if shard.overflow.bytes + bytes <= shard.overflow.charged {
                return true;
            }
        }
        false
    }

    /// The shard must have an overflow value.
    fn evict_overflow(&self, shard: &mut Shard, removed: &mut Removed<'_>) {
        loop {
            let slot = shard.overflow.hand % shard.table.slots.len();
            shard.overflow.hand = slot + 1;
            if shard.table.kind(slot) == SlotKind::Overflow {
                return removed.remove(shard, slot, Cause::Evicted);
            }
        }
    }

    /// Stops counting an overflow value that owned this many bytes.
    pub(super) fn forget_overflow(&self, shard: &mut Shard, heap: u64) {
        let (overflow, account) = (&mut shard.overflow, &self.counters.bounds.overflow);
        overflow.len -= 1;
        overflow.bytes -= self.slot_bytes + heap;
        account.set_len(shard.number, overflow.len);
        if overflow.bytes <= overflow.charged / 2 {
            self.release_spare_bytes(overflow);
        }
    }

    fn release_spare_bytes(&self, overflow: &mut Overflow) {
        self.counters
            .bounds
            .overflow
            .release(overflow.charged - overflow.bytes);
        overflow.charged = overflow.bytes;
    }

    /// Evicts a batch of a shard's overflow values, and says whether they are down to this size.
    pub(super) fn evict_overflow_to(
        &self,
        shard: &mut Shard,
        bytes: u64,
        removed: &mut Removed<'_>,
    ) -> bool {
        for _ in 0..4096 {
            if shard.overflow.bytes <= bytes {
                self.release_spare_bytes(&mut shard.overflow);
                return true;
            }
            self.evict_overflow(shard, removed);
        }
        false
    }

    /// For when a bound is stated after all: the newest values move under it while it has room.
    pub(super) fn end_overflow(&self, shard: &mut Shard, removed: &mut Removed<'_>) {
        shard.overflow.credit = 0;
        shard.has_grouped |= shard.overflow.len > 0;
        for slot in (0..shard.table.slots.len()).rev() {
            if shard.table.kind(slot) != SlotKind::Overflow {
                continue;
            }
            if self.counters.bounds.entries.hold(&mut 0, 1) {
                let heap = shard.weight(slot) - 1;
                self.forget_overflow(shard, heap);
                shard.table.set_kind(slot, SlotKind::Value);
                shard.set_weight(slot, 1);
                shard.add_to_order(slot, shard.table.hash(slot), Cost::default(), false);
            } else {
                removed.remove(shard, slot, Cause::Evicted);
            }
        }
    }
}
