//! Dropping dead entries. There is no thread for it: callers do a little each.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::departures::Departures;
use super::shard::{Place, Shard};
use super::{Core, Engine};
use crate::cache::Cause;
use crate::cache::expiry::NEVER;

/// One call in this many looks for dead entries in all shards.
const CALLS_PER_SWEEP: u64 = 32;
/// The most that one sweep, or one hold of a lock, removes.
const BATCH: usize = 256;

impl Core {
    #[inline]
    pub(super) fn can_expire(&self) -> bool {
        self.quiet_until.get().is_some()
    }

    /// The shards that may hold dead entries.
    #[inline]
    pub(super) fn shards_due(&self, now: u64) -> impl Iterator<Item = usize> {
        let times = self.quiet_until.get().map_or(&[][..], |times| times);
        (0..times.len()).filter(move |&number| times[number].load(Relaxed) <= now)
    }

    /// Called under the shard's lock.
    pub(super) fn note_quiet_until(&self, number: usize, time: u64) {
        let times = self.quiet_until.get_or_init(|| {
            (0..=self.shard_mask)
                .map(|_| AtomicU64::new(NEVER))
                .collect()
        });
        if times[number].load(Relaxed) != time {
            times[number].store(time, Relaxed);
        }
    }
}

impl<K, V> Engine<K, V> {
    /// `calls` is a count that each call raises by one.
    #[inline]
    pub(super) fn reclaim_now_and_then(&self, calls: u64, now: impl FnOnce() -> u64) {
        if calls.is_multiple_of(CALLS_PER_SWEEP) && self.core.can_expire() {
            self.sweep(now());
        }
    }

    #[inline(never)]
    fn sweep(&self, now: u64) {
        let mut left = BATCH;
        for number in self.core.shards_due(now) {
            if left == 0 || crate::raw::Lease::new().holds_a_lock() {
                break;
            }
            left -= self.reclaim_shard(number, left, &mut Departures::new(self));
        }
    }

    pub(super) fn reclaim_all(&self) -> usize {
        let mut purged = 0;
        for number in self.core.shards_due(self.core.clock.now()) {
            loop {
                let batch = self.reclaim_shard(number, BATCH, &mut Departures::new(self));
                purged += batch;
                if batch < BATCH {
                    break;
                }
            }
        }
        purged
    }

    pub(super) fn reclaim_shard(
        &self,
        number: usize,
        most: usize,
        gone: &mut Departures<'_, K, V>,
    ) -> usize {
        self.reclaim_locked(
            number,
            &mut self.shard(number).write(),
            self.core.clock.now(),
            most,
            gone,
        )
    }

    pub(super) fn reclaim_locked(
        &self,
        number: usize,
        shard: &mut Shard<K, V>,
        now: u64,
        most: usize,
        gone: &mut Departures<'_, K, V>,
    ) -> usize {
        let mut reclaimed = 0;
        while reclaimed < most
            && let Some(slot) = shard.kept.dead(now, &self.core.settings.lifetimes)
        {
            gone.remove(shard, Place::Kept(slot), Cause::Expired);
            reclaimed += 1;
        }
        self.core.note_quiet_until(number, shard.kept.quiet_until());
        reclaimed
    }
}
