//! Locking a shard, where a writer waits for readers only so long.
//!
//! A reader may be inside a `Clone` that waits for something which the writer holds. The lock is then
//! *stuck*. A call gives up and does without the cache. A change that must take effect poisons the
//! shard, which reads as empty until it can be emptied.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::Engine;
use super::shard::{Reservation, Shard};
use crate::cache::Cause;
use crate::cache::load::Ending;
use crate::raw::{Intent, Lock, ReadGuard, WriteGuard};

/// How many pauses a writer waits: about two seconds, and a few milliseconds once a lock is stuck.
const PATIENCE: [u32; 2] = [2500, 64];

impl Engine {
    /// For a change that can be skipped.
    #[inline(always)]
    pub(super) fn write<'a>(&self, lock: &'a Lock<Shard>) -> Option<WriteGuard<'a, Shard>> {
        self.write_for(Intent::Optional, lock)
    }

    #[inline(always)]
    fn write_for<'a>(
        &self,
        intent: Intent,
        lock: &'a Lock<Shard>,
    ) -> Option<WriteGuard<'a, Shard>> {
        let guard = lock.write(intent, || PATIENCE[usize::from(self.is_stuck())]);
        if guard.is_none() {
            self.is_stuck.store(true, Relaxed);
        }
        guard
    }

    /// The shard of a load that is still there. The caller must have a `ThreadSlot`.
    pub(super) fn read_load(&self, load: Reservation) -> Option<ReadGuard<'_, Shard>> {
        (self.shard(load.shard.into()).read()).filter(|shard| shard.holds(load))
    }

    pub(super) fn write_load(&self, load: Reservation) -> Option<WriteGuard<'_, Shard>> {
        (self.write(self.shard(load.shard.into()))).filter(|shard| shard.holds(load))
    }

    #[inline]
    pub(super) fn is_stuck(&self) -> bool {
        self.is_stuck.load(Relaxed)
    }

    #[cold]
    pub(super) fn orphan(&self, load: Reservation) {
        self.orphans.get_or_init(Box::default).lock().push(load);
        self.is_stuck.store(true, Relaxed);
    }

    /// For a removal that must take effect. With `None` it has, since the whole shard is poisoned.
    #[inline(always)]
    pub(super) fn write_or_poison<'a>(
        &self,
        lock: &'a Lock<Shard>,
    ) -> Option<WriteGuard<'a, Shard>> {
        if self.is_stuck() {
            self.recover();
        }
        self.write_for(Intent::Required, lock)
    }

    /// Empties poisoned shards, frees the slots of orphans, and finds out whether a lock is still stuck.
    #[cold]
    pub(super) fn recover(&self) {
        let mut is_stuck = false;
        for lock in self.used_shards() {
            if lock.is_poisoned() {
                let slots = (self.write_for(Intent::Reset, lock))
                    .map(|mut shard| self.take_all(&mut shard));
                self.dispose(slots, Cause::Invalidated);
            }
            is_stuck |= self.write(lock).is_none();
        }
        let orphans = mem::take(&mut *self.orphans.get_or_init(Box::default).lock());
        for load in orphans {
            self.leave_load(load, Ending::NotKept);
        }
        let orphans = self.orphans.get_or_init(Box::default).lock();
        self.is_stuck
            .store(is_stuck || !orphans.is_empty(), Relaxed);
    }
}
