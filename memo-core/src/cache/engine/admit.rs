//! Making room for an entry under the exact bound.

use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::removed::Removed;
use super::shard::Shard;
use crate::cache::Cause;
use crate::cache::dependency::Sources;
use crate::cache::expiry::Times;
use crate::cache::policy::Cost;
use crate::cache::table::SlotKind;
use crate::raw::Backoff;

/// What a new entry asks of the cache.
pub(super) struct Admission<'a> {
    pub weight: u64,
    /// How long its run took, or zero if that was not timed.
    pub nanos: u64,
    pub times: Option<Times>,
    /// When the times were made.
    pub now: Option<u64>,
    /// For a value of a recursion: how many states that has met again since its last value.
    pub hits: Option<u32>,
    /// For such a value: the bytes that it and its key own.
    pub heap: u64,
    /// See `Mark::GROUPED`.
    pub is_grouped: bool,
    pub sources: Option<&'a Sources>,
    /// It may be older than an invalidation that is under way.
    pub is_computed: bool,
    may_evict_here: bool,
    pub is_refused: bool,
    backoff: Backoff,
}

impl Admission<'_> {
    #[inline]
    pub fn new(nanos: u64, is_computed: bool) -> Self {
        Self {
            weight: 1,
            nanos,
            times: None,
            now: None,
            hits: None,
            heap: 0,
            is_grouped: false,
            sources: None,
            is_computed,
            may_evict_here: false,
            is_refused: false,
            backoff: Backoff::default(),
        }
    }

    #[inline]
    pub fn set_times(&mut self, times: Times) {
        (self.now, self.times) = (Some(times.last_used()), Some(times));
    }
}

/// Where a new entry goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    Bounded,
    Overflow,
    /// In the slot of the value that it overwrites, whose room and standing it takes.
    InPlace(u32),
    Nowhere,
}

/// A shard that should not, or cannot, make the room itself.
pub(super) enum Elsewhere {
    /// This other shard may hold dead entries, which go before any live one.
    Dead(usize),
    /// It has only this many entries, which is far less than its share.
    Larger(u32),
}

impl Engine {
    /// Removes the key's older entry, and finds a fit for the new one.
    #[inline(always)]
    pub(super) fn make_room(
        &self,
        shard: &mut Shard,
        hash: u32,
        older: Option<u32>,
        may_overwrite: bool,
        admission: &Admission,
        removed: &mut Removed<'_>,
    ) -> Result<Fit, Elsewhere> {
        let is_dead =
            |times: &Times| Some(times.dead_at(&self.settings.lifetimes)) <= admission.now;
        let is_refused = admission.is_refused
            || (admission.is_computed && self.is_paused())
            || admission.times.as_ref().is_some_and(is_dead);
        if let Some(slot) = older {
            if may_overwrite
                && !is_refused
                && shard.table.kind(slot) == SlotKind::Value
                && shard.weight(slot) == admission.weight
            {
                removed.take_contents(shard, slot, self.cause(shard, slot, Cause::Replaced));
                shard.table.clear_times_and_node(slot);
                return Ok(Fit::InPlace(slot));
            }
            removed.supersede(shard, slot, Cause::Replaced);
        }
        if is_refused {
            return Ok(Fit::Nowhere);
        }
        if self.admit_overflow(shard, hash, admission, removed) {
            return Ok(Fit::Overflow);
        }
        self.make_room_under_bound(shard, admission, removed)
    }

    #[inline(always)]
    fn make_room_under_bound(
        &self,
        shard: &mut Shard,
        admission: &Admission,
        removed: &mut Removed<'_>,
    ) -> Result<Fit, Elsewhere> {
        let bounds = &self.counters.bounds;
        if bounds.entries.limit() == 0 || admission.weight > bounds.weight.limit() {
            return Ok(Fit::Nowhere);
        }
        let now = (admission.now).or_else(|| self.can_expire().then(|| self.clock.now()));
        let mut dead_elsewhere = None;
        if let Some(now) = now.filter(|&now| self.may_hold_dead(now)) {
            // Two out for one in, so that a backlog of dead entries shrinks.
            self.reclaim(shard, now, 2, removed);
            dead_elsewhere = Some(now);
        }
        while !self.hold(&mut removed.held, admission.weight) {
            if let Some(now) = dead_elsewhere {
                if self.reclaim(shard, now, 1, removed) > 0 {
                    continue;
                }
                if let Some(other) = self.shards_due(now).next() {
                    return Err(Elsewhere::Dead(other));
                }
            }
            // With under three quarters of its share, it takes room from another.
            let is_starved =
                u64::from(shard.len) * 4 * self.shard_count() as u64 <= bounds.entries.used() * 3;
            if shard.len == 0 || (is_starved && !admission.may_evict_here) {
                return Err(Elsewhere::Larger(shard.len));
            }
            removed.evict(shard, admission.hits.is_some());
        }
        Ok(Fit::Bounded)
    }

    /// Records an entry that has been put where room was made for it.
    #[inline(always)]
    pub(super) fn record_entry(
        &self,
        shard: &mut Shard,
        slot: u32,
        hash: u32,
        fit: Fit,
        admission: &mut Admission,
        removed: &mut Removed<'_>,
    ) {
        match fit {
            Fit::Overflow => shard.set_weight(slot, admission.heap + 1),
            Fit::InPlace(_) => shard.order.hit(slot),
            _ => {
                let cost = Cost::new(admission.nanos, admission.weight);
                shard.add_to_order(slot, hash, cost, admission.hits.is_some());
                shard.set_weight(slot, admission.weight);
                (removed.held.entries, removed.held.weight) = (0, 0);
            }
        }
        if let Some(times) = admission.times.take() {
            shard.table.set_times(slot, times, &self.settings.lifetimes);
            self.note_quiet_until(shard);
        }
    }
}

impl Removed<'_> {
    /// Call it with no lock held.
    #[cold]
    pub fn make_room_elsewhere(&mut self, elsewhere: Elsewhere, admission: &mut Admission) {
        match elsewhere {
            Elsewhere::Dead(other) => {
                if self.reclaim_shard(other, 1).is_none() {
                    // Its lock is stuck, so times are of no help.
                    admission.now = Some(0);
                }
            }
            Elsewhere::Larger(len) if self.evict_from_larger(len) => {}
            Elsewhere::Larger(1..) => admission.may_evict_here = true,
            // Where the room is behind a stuck lock, the entry is not kept.
            Elsewhere::Larger(0) if self.engine.is_stuck() => admission.is_refused = true,
            Elsewhere::Larger(0) => {
                // Other callers hold all the room, and may be waiting for what this one holds.
                self.engine.release(&mut self.held);
                admission.backoff.pause();
            }
        }
    }

    /// Evicts one entry from a shard that has more than `len`, if there is one.
    pub fn evict_from_larger(&mut self, len: u32) -> bool {
        let engine = self.engine;
        let first = engine.next_donor.fetch_add(1, Relaxed) as usize;
        (0..engine.shard_count())
            .filter_map(|step| engine.shards[first.wrapping_add(step) & engine.shard_mask].get())
            .filter_map(|lock| engine.write(lock))
            .find(|shard| shard.len > len)
            .map(|mut shard| self.evict(&mut shard, false))
            .is_some()
    }
}
