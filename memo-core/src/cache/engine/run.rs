//! A miss without its types: its hold on a slot, and its place on the thread's stack of runs.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::admit::Admission;
use super::removed::Removed;
use super::shard::Shard;
use super::{AnyEngine, Core, Hash};
use crate::cache::expiry::Age;
use crate::cache::load::{Ending, LoadId, Stopwatch, stack};
use crate::cache::meter::Tally;
use crate::cache::table::Kind;
use crate::cache::{Cause, budget};
use crate::key::passed::{self, Passed};

/// With this many loads in one shard, the cache is crowded.
const CROWD: u32 = 128;

/// Names a load. Removing the load from its slot is what cancels it: a runner stores its result only
/// if it finds the same id still there.
#[derive(Clone, Copy)]
pub(super) struct Reservation {
    pub hash: Hash,
    pub slot: u32,
    pub id: u32,
}

/// Where a run stands on the thread's stack.
#[derive(Clone, Copy, PartialEq)]
enum Frame {
    Off,
    /// No other run of its cache encloses it.
    Root,
    Nested,
}

pub(super) struct Run {
    /// For a run with no slot, the id is the shard's count of changes when it began.
    pub reservation: Reservation,
    stopwatch: Stopwatch,
    /// The bytes that the key owns.
    pub key_bytes: u32,
    pub is_reserved: bool,
    /// It is among the thread's unreserved runs.
    pub is_listed: bool,
    /// An explicit refresh, which wants its own result even if that is an error.
    pub is_forced: bool,
    /// Its references are on the thread's list, for nested calls to recognise.
    pub passes_inputs: bool,
    frame: Frame,
    has_begun: bool,
    was_root: bool,
    /// It is counted among the cache's suspended recursions.
    is_suspended: bool,
    /// If earlier polls showed it to be part of a recursion: their hits.
    earlier_hits: Option<u8>,
}

impl Run {
    #[inline]
    pub fn new(hash: Hash, is_forced: bool) -> Self {
        Self {
            reservation: Reservation {
                hash,
                slot: 0,
                id: 0,
            },
            stopwatch: Stopwatch::OFF,
            key_bytes: 0,
            is_reserved: false,
            is_listed: false,
            is_forced,
            passes_inputs: false,
            frame: Frame::Off,
            has_begun: false,
            is_suspended: false,
            earlier_hits: None,
            was_root: false,
        }
    }

    /// Starts a load, whose slot the caller fills before anything else.
    #[inline]
    pub fn reserve(&mut self, core: &Core, shard: &mut Shard) {
        shard.loads += 1;
        if shard.loads == CROWD || shard.loads == 1 {
            core.note_loads(shard.loads);
        }
        self.reservation.slot = shard.allocate(self.reservation.hash.in_shard());
        (self.reservation.id, self.is_reserved) = (shard.allocations, true);
    }

    /// Puts the run on the thread's stack, before its body runs or is polled.
    #[inline]
    pub fn enter(&mut self, core: &Core) {
        stack::push(match self.is_reserved {
            true => core.load_id(self.reservation),
            false => (0, 0),
        });
        let is_first = !mem::replace(&mut self.has_begun, true);
        core.meter.count(|tally| {
            tally.misses.add(u64::from(is_first));
            self.frame = if tally.enter() {
                Frame::Root
            } else {
                Frame::Nested
            };
            // The outermost run's time includes that of the others.
            if is_first && self.frame == Frame::Root {
                self.stopwatch = Stopwatch::start(tally);
            }
        });
    }

    /// What the result of a body that has just returned asks of the cache.
    #[inline]
    pub fn conclude(&mut self, engine: &dyn AnyEngine, core: &Core) -> Admission {
        let (nanos, misses, hits) = (core.meter).count(|tally| {
            (
                self.stopwatch.stop(tally),
                tally.misses.get(),
                self.take_hits(tally),
            )
        });
        if let Some(nanos) = nanos {
            core.run_time.record(nanos);
            core.meter.telemetry.record_run(nanos);
        }
        if core.is_sweep_due(misses) {
            engine.sweep();
        }
        let mut admission = Admission::new(self.reservation.hash, nanos.unwrap_or(0), true);
        admission.hits = match hits {
            None if core.recurses_in_tasks() => Some(0),
            hits => hits,
        };
        admission
    }

    /// The hits in this cache that the run is credited with, if it is part of a recursion.
    #[inline]
    fn take_hits(&self, tally: &Tally) -> Option<u32> {
        let hits = match self.frame {
            Frame::Root => tally.hits_inside(),
            _ => Some(tally.take_hits()),
        };
        match self.earlier_hits {
            Some(earlier) => Some(hits.unwrap_or(0).saturating_add(earlier.into())),
            None => hits,
        }
    }

    /// Puts a task's run on the thread, for one poll.
    pub fn resume(&mut self, core: &Core, inputs: &mut Vec<Passed>) {
        self.enter(core);
        if !inputs.is_empty() {
            passed::resume(inputs);
            self.passes_inputs = true;
        }
    }

    pub fn suspend(&mut self, core: &Core, inputs: &mut Vec<Passed>) {
        if mem::take(&mut self.passes_inputs) {
            passed::suspend(inputs);
        }
        self.earlier_hits = (core.meter)
            .count(|tally| self.take_hits(tally))
            .map(|hits| hits.try_into().unwrap_or(u8::MAX));
        if self.leave(core)
            && self.earlier_hits.is_some()
            && !mem::replace(&mut self.is_suspended, true)
        {
            core.meter.room.overflow.suspended.fetch_add(1, Relaxed);
        }
    }

    /// Says whether it was the outermost run.
    #[inline]
    fn leave(&mut self, core: &Core) -> bool {
        let frame = mem::replace(&mut self.frame, Frame::Off);
        if frame == Frame::Root {
            core.meter.count(Tally::leave);
            self.was_root = true;
        }
        if frame != Frame::Off {
            stack::pop();
        }
        frame == Frame::Root
    }

    /// Leaves the thread and the cache in order, however the call ends.
    #[inline(never)]
    pub fn end(&mut self, engine: &dyn AnyEngine, core: &Core) {
        self.leave(core);
        if self.passes_inputs {
            passed::pop();
        }
        if self.is_reserved {
            self.give_up(engine, Ending::Abandoned);
        }
        let account = &core.meter.room.overflow;
        if self.is_suspended {
            account.suspended.fetch_sub(1, Relaxed);
        }
        if self.was_root && account.holds_bytes() {
            budget::trim();
        }
    }

    /// Stops being a runner, with no result to store.
    #[cold]
    pub fn give_up(&mut self, engine: &dyn AnyEngine, ending: Ending) {
        let (core, mut removed) = (engine.core(), engine.removed());
        self.is_reserved = false;
        match core.write(engine.shard(core.shard_of(self.reservation.hash))) {
            Some(mut shard) => removed.leave_load(&mut shard, self.reservation, ending),
            None => core.orphan(self.reservation),
        }
    }
}

impl Removed<'_> {
    /// Takes a runner off a load, which stays for as long as it has others.
    pub fn leave_load(&mut self, shard: &mut Shard, load: Reservation, ending: Ending) {
        if !shard.holds(load) {
            return;
        }
        if ending == Ending::Abandoned {
            self.core.delay_refresh(shard, load.hash);
        }
        let mut runners = 0;
        if let Some(callers) = shard.table.slots.callers(load.slot) {
            callers.runners -= 1;
            runners = callers.runners;
            if (runners == 0 || ending != Ending::Abandoned)
                && let Some(waiters) = callers.dismiss(ending)
            {
                self.wake(shard, waiters);
            }
        }
        if runners == 0 {
            self.remove(shard, load.slot, Cause::Invalidated);
        }
    }
}

impl Shard {
    pub fn holds(&self, load: Reservation) -> bool {
        self.table.slots.head(load.slot) == (load.hash.in_shard(), Kind::Load(load.id))
    }
}

impl Core {
    #[inline]
    pub(super) fn load_id(&self, load: Reservation) -> LoadId {
        // A core has more bytes than shards.
        (self.identity() + self.shard_of(load.hash), load.id)
    }

    /// Tells a key from those of other caches too. Two keys that share it only cost each other
    /// a run that is not kept.
    #[inline]
    pub(super) fn hash_among_caches(&self, hash: Hash) -> u64 {
        hash.0 ^ self.identity() as u64
    }

    /// Whether a run may be waiting for others of this cache that it has spawned.
    #[inline]
    pub(super) fn recurses_in_tasks(&self) -> bool {
        self.settings.recurses_in_tasks || self.is_crowded.load(Relaxed)
    }

    #[inline]
    fn note_loads(&self, loads: u32) {
        let was_crowded = self.is_crowded.load(Relaxed);
        if was_crowded != (loads == CROWD) {
            // Loads that are nested on one thread's stack are known for what they are.
            let is_nested = self.meter.count(Tally::is_inside);
            self.is_crowded.store(!was_crowded && !is_nested, Relaxed);
        }
    }

    /// Only the hash is compared, since all that is at stake is the time of a refresh.
    fn delay_refresh(&self, shard: &Shard, hash: Hash) {
        if let Some(slot) = shard.table.find(hash.in_shard(), &|_| true).entry
            && self.age(shard, slot) == Age::Due
            && let Some(times) = shard.table.times(slot)
        {
            times.rest_after_cancellation(self.clock.now());
        }
    }
}
