//! Values that a recursion holds outside the bound, where the user has stated none. They sit in the
//! same table as all others, but the policy does not know them, and they are counted in bytes.
//!
//! Room is earned. Each time that a recursion meets a state again, it may add a few dozen values.

use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::admit::Admission;
use super::removed::Removed;
use super::shard::Shard;
use crate::cache::policy::Worth;
use crate::cache::table::Kind;
use crate::cache::{Cause, budget};

const CREDIT_PER_HIT: u32 = 64;
/// Hits long ago do not pay for a phase that has none.
const MAX_CREDIT: u32 = 4096;
/// A shard takes at least this many bytes from the budget at a time.
const LEAST_CHARGE: u64 = 4096;

/// A shard's overflow values.
#[derive(Default)]
pub(super) struct Overflow {
    pub len: u32,
    /// How many more values have been earned.
    credit: u32,
    /// The slot at which eviction goes on. Slots are filled in order, so it meets old values first.
    hand: u32,
    bytes: u64,
    /// What the shard has taken from the budget, which is at least `bytes`.
    charged: u64,
    computed: Option<Box<Sample>>,
}

/// Some of the states that were computed with no credit, so that a recursion which comes back to
/// them after they were evicted earns room too. Row `n` samples one state in `2 << n`, and so reaches
/// twice as far back as the row before it.
struct Sample([[u32; 16]; 16]);

impl Sample {
    /// Notes a state. If it was here already, returns how many states it stands for.
    fn repeats(&mut self, hash: u32) -> u32 {
        let row = ((hash >> 4) | 1 << 15).trailing_zeros();
        let cell = &mut self.0[row as usize][hash as usize % 16];
        if std::mem::replace(cell, hash) == hash {
            2 << row
        } else {
            0
        }
    }
}

impl Overflow {
    #[inline]
    fn deposit(&mut self, hits: u32) {
        if self.credit < MAX_CREDIT {
            self.credit += hits.min(MAX_CREDIT / CREDIT_PER_HIT) * CREDIT_PER_HIT;
        }
    }

    /// Says whether there is credit for a value.
    #[inline]
    fn earn(&mut self, hash: u32, hits: u32) -> bool {
        self.deposit(hits);
        if self.credit == 0 {
            self.earn_by_repeats(hash);
        }
        self.credit > 0
    }

    #[inline(never)]
    fn earn_by_repeats(&mut self, hash: u32) {
        let sample = self
            .computed
            .get_or_insert_with(|| Box::new(Sample([[0; 16]; 16])));
        self.credit = sample.repeats(hash) * CREDIT_PER_HIT;
    }

    pub fn charged(&self) -> u64 {
        self.charged
    }

    pub fn restart_hand(&mut self) {
        self.hand = 0;
    }
}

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
        (self.counters.room.overflow).set_len(shard.number, shard.overflow.len);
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
            if shard.table.kind(slot) == Kind::Overflow {
                return removed.remove(shard, slot, Cause::Evicted);
            }
        }
    }

    /// Stops counting an overflow value that owned this many bytes.
    pub(super) fn forget_overflow(&self, shard: &mut Shard, heap: u64) {
        let (overflow, account) = (&mut shard.overflow, &self.counters.room.overflow);
        overflow.len -= 1;
        overflow.bytes -= self.slot_bytes + heap;
        account.set_len(shard.number, overflow.len);
        if overflow.bytes <= overflow.charged / 2 {
            self.release_spare_bytes(overflow);
        }
    }

    fn release_spare_bytes(&self, overflow: &mut Overflow) {
        self.counters
            .room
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
            if shard.table.kind(slot) != Kind::Overflow {
                continue;
            }
            if self.counters.room.entries.hold(&mut 0, 1) {
                let heap = shard.weight(slot) - 1;
                self.forget_overflow(shard, heap);
                shard.table.set_kind(slot, Kind::Value);
                shard.set_weight(slot, 1);
                shard.add_to_order(slot, shard.table.hash(slot), Worth::default(), false);
            } else {
                removed.remove(shard, slot, Cause::Evicted);
            }
        }
    }
}
