//! Locking a shard to change it, with no unbounded wait.
//!
//! A reader may be inside a `Clone` that waits for something which the writer holds. The lock is then
//! *stuck*. A call gives up and does without the cache. A change that must take effect condemns the
//! shard, which reads as empty until it can be emptied.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::run::{Reservation, Run};
use super::shard::Shard;
use super::{AnyEngine, Core};
use crate::cache::Cause;
use crate::cache::load::Ending;
use crate::raw::{Intent, Lock, WriteGuard};

/// How many pauses a writer waits: about two seconds, and a few milliseconds once a lock is stuck.
const PATIENCE: [u32; 2] = [2500, 64];

impl Core {
    /// For a change that can be skipped.
    #[inline(always)]
    pub(super) fn write<'a, S: ?Sized>(&self, lock: &'a Lock<S>) -> Option<WriteGuard<'a, S>> {
        self.write_for(Intent::Optional, lock)
    }

    #[inline(always)]
    fn write_for<'a, S: ?Sized>(
        &self,
        intent: Intent,
        lock: &'a Lock<S>,
    ) -> Option<WriteGuard<'a, S>> {
        let guard = lock.write(intent, PATIENCE[usize::from(self.is_stuck())]);
        if guard.is_none() {
            self.is_stuck.store(true, Relaxed);
        }
        guard
    }

    #[inline]
    pub(super) fn is_stuck(&self) -> bool {
        self.is_stuck.load(Relaxed)
    }

    #[cold]
    pub(super) fn orphan(&self, load: Reservation) {
        self.orphans.lock().push(load);
        self.is_stuck.store(true, Relaxed);
    }
}

impl dyn AnyEngine + '_ {
    /// For a removal that must take effect. With `None` it has, since the whole shard is condemned.
    #[inline]
    pub(super) fn write_or_condemn<'a, S: ?Sized>(
        &self,
        lock: &'a Lock<Shard<S>>,
    ) -> Option<WriteGuard<'a, Shard<S>>> {
        let core = self.core();
        if core.is_stuck() {
            self.recover();
        }
        let mut shard = core.write_for(Intent::Required, lock)?;
        shard.changes = shard.changes.wrapping_add(1);
        Some(shard)
    }

    /// Empties condemned shards, frees the slots of orphans, and finds out whether a lock is still stuck.
    #[cold]
    pub(super) fn recover(&self) {
        let (core, mut is_stuck) = (self.core(), false);
        for lock in self.used_shards() {
            if lock.is_condemned() {
                let slots =
                    (core.write_for(Intent::Reset, lock)).map(|mut shard| core.empty(&mut shard));
                self.dispose(slots, Cause::Invalidated);
            }
            is_stuck |= core.write::<Shard>(lock).is_none();
        }
        let orphans = mem::take(&mut *core.orphans.lock());
        for load in orphans {
            let mut run = Run::new(load.hash, false);
            run.reservation = load;
            run.give_up(self, Ending::NotKept);
        }
        let orphans = core.orphans.lock();
        core.is_stuck
            .store(is_stuck || !orphans.is_empty(), Relaxed);
    }
}
