//! Dropping dead entries. There is no thread for it: callers do a little each.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::removed::Removed;
use super::shard::Shard;
use crate::cache::Cause;
use crate::cache::expiry::NEVER;
use crate::raw::ThreadSlot;

/// One call in this many looks for dead entries in all shards.
const CALLS_PER_SWEEP: u64 = 32;
/// The most that one sweep, or one hold of a lock, removes.
const BATCH: usize = 256;

impl Engine {
    #[inline]
    pub(super) fn can_expire(&self) -> bool {
        self.quiet_until.get().is_some()
    }

    /// `calls` is a count that each call raises by one.
    #[inline]
    pub(super) fn is_sweep_due(&self, calls: u64) -> bool {
        calls.is_multiple_of(CALLS_PER_SWEEP) && self.can_expire()
    }

    #[inline]
    pub(super) fn may_hold_dead(&self, now: u64) -> bool {
        self.shards_due(now).next().is_some()
    }

    /// The shards that may hold dead entries.
    #[inline]
    pub(super) fn shards_due(&self, now: u64) -> impl Iterator<Item = usize> {
        let times = self.quiet_until.get().map_or(&[][..], |times| times);
        (0..times.len()).filter(move |&number| times[number].load(Relaxed) <= now)
    }

    pub(super) fn note_quiet_until(&self, shard: &Shard) {
        let never = || {
            (0..=self.shard_mask)
                .map(|_| AtomicU64::new(NEVER))
                .collect()
        };
        let noted = &self.quiet_until.get_or_init(never)[usize::from(shard.number)];
        let time = shard.table.quiet_until();
        if noted.load(Relaxed) != time {
            noted.store(time, Relaxed);
        }
    }

    pub(super) fn reclaim(
        &self,
        shard: &mut Shard,
        now: u64,
        most: usize,
        removed: &mut Removed<'_>,
    ) -> usize {
        let mut reclaimed = 0;
        while reclaimed < most
            && let Some(slot) = shard.table.dead(now, &self.settings.lifetimes)
        {
            removed.remove(shard, slot, Cause::Expired);
            reclaimed += 1;
        }
        self.note_quiet_until(shard);
        reclaimed
    }
}

impl Removed<'_> {
    /// `None` if the shard's lock is stuck.
    pub fn reclaim_shard(&mut self, number: usize, most: usize) -> Option<usize> {
        let engine = self.engine;
        let mut shard = engine.write(engine.shard(number))?;
        Some(engine.reclaim(&mut shard, engine.clock.now(), most, self))
    }
}

impl Engine {
    #[inline(never)]
    pub(super) fn sweep(&self) {
        let mut left = BATCH;
        for number in self.shards_due(self.clock.coarse_now()) {
            if left == 0 || ThreadSlot::new().holds_a_lock() {
                break;
            }
            left -= Removed::new(self).reclaim_shard(number, left).unwrap_or(0);
        }
    }

    pub(crate) fn purge_expired(&self) -> usize {
        let mut purged = 0;
        for number in self.shards_due(self.clock.now()) {
            while let Some(batch @ 1..) = Removed::new(self).reclaim_shard(number, BATCH) {
                purged += batch;
            }
        }
        purged
    }
}
