//! A miss without its types: its hold on a slot, and its place on the thread's stack of runs.

use std::mem;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::admit::Admission;
use super::removed::Removed;
use super::shard::Shard;
use super::{AnyEngine, Core, Hash};
use crate::cache::expiry::Age;
use crate::cache::load::{Ending, LoadId, Stopwatch, stack};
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
    pub reservation: Reservation,
    stopwatch: Stopwatch,
    /// The bytes that the key owns.
    pub key_bytes: u32,
    /// Without a reservation, the result is not stored.
    pub is_reserved: bool,
    /// An explicit refresh, which wants its own result even if that is an error.
    pub is_forced: bool,
    /// Its references are on the thread's list, for nested calls to recognise.
    pub passes_inputs: bool,
    frame: Frame,
    has_begun: bool,
    /// It is one of the cache's running recursions.
    is_counted: bool,
    /// Its body had a hit in its own cache.
    has_hit: bool,
    was_root: bool,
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
            stopwatch: Stopwatch::Off,
            key_bytes: 0,
            is_reserved: false,
            is_forced,
            passes_inputs: false,
            frame: Frame::Off,
            has_begun: false,
            is_counted: false,
            has_hit: false,
            was_root: false,
        }
    }

    /// Starts a load, whose slot the caller fills before anything else.
    #[inline]
    pub fn reserve(&mut self, core: &Core, shard: &mut Shard) {
        shard.loads += 1;
        shard.last_load = shard.last_load.wrapping_add(1);
        if shard.loads == CROWD || shard.loads == 1 {
            core.note_loads(shard.loads);
        }
        self.reservation.slot = shard.allocate(self.reservation.hash.in_shard());
        (self.reservation.id, self.is_reserved) = (shard.last_load, true);
    }

    /// Puts the run on the thread's stack, before its body runs or is polled.
    #[inline]
    pub fn enter(&mut self, core: &Core) {
        let is_first = !mem::replace(&mut self.has_begun, true);
        let hits = core.meter.count(|tally| {
            tally.misses.add(u64::from(is_first));
            tally.hits.get()
        });
        let load = match self.is_reserved {
            true => core.load_id(self.reservation),
            false => (0, 0),
        };
        self.frame =
            stack::with(
                |stack| match stack.push(core.identity(), load, hits, self.is_counted) {
                    Some(root) => {
                        if !mem::replace(&mut root.has_nested, true) {
                            core.meter.room.overflow.recursions.fetch_add(1, SeqCst);
                        }
                        Frame::Nested
                    }
                    None => Frame::Root,
                },
            );
        // The outermost run's time includes that of the others.
        if is_first && self.frame == Frame::Root {
            self.stopwatch = core.meter.count(Stopwatch::start);
        }
    }

    /// What the result of a body that has just returned asks of the cache.
    #[inline]
    pub fn conclude(&mut self, engine: &dyn AnyEngine, core: &Core) -> Admission {
        let mut admission = Admission::new(self.reservation.hash, 0, true);
        if !matches!(self.stopwatch, Stopwatch::Off) {
            admission.nanos = self.stop(engine, core);
        }
        let (hits, has_nested) = self.take_hits(core);
        admission.hits = (hits > 0 || has_nested).then_some(hits);
        if admission.hits.is_none() && core.recurses_in_tasks() {
            admission.hits = Some(core.is_crowded.load(Relaxed).into());
        }
        self.has_hit = admission.hits.is_some();
        admission
    }

    /// The hits in this cache that the run is credited with, and whether it is part of a recursion.
    #[inline]
    fn take_hits(&self, core: &Core) -> (u32, bool) {
        let own_hits = core.meter.own_hits();
        stack::with(|stack| {
            let Some(root) = stack.root(core.identity()) else {
                return (0, false);
            };
            let since = match self.frame {
                Frame::Nested => mem::replace(&mut root.hits, own_hits),
                _ => root.hits_at_first,
            };
            let hits = own_hits.saturating_sub(since).min(u32::MAX.into()) as u32;
            (hits.max(self.has_hit.into()), root.has_nested)
        })
    }

    /// Returns the run's time, or zero if that is not known well enough to act on.
    fn stop(&self, engine: &dyn AnyEngine, core: &Core) -> u64 {
        let (nanos, misses) =
            (core.meter).count(|tally| (self.stopwatch.stop(tally), tally.misses.get()));
        if let Some(nanos) = nanos {
            core.pace.record(nanos);
            core.meter.telemetry.record_run(nanos);
        }
        if core.is_sweep_due(misses) {
            engine.sweep();
        }
        nanos.unwrap_or(0)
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
        self.has_hit |= self.take_hits(core).0 > 0;
        if self.leave().is_some() {
            self.was_root = true;
            stack::with(|stack| stack.runs_tasks = true);
        }
    }

    #[inline]
    fn leave(&mut self) -> Option<stack::Root> {
        let root = match mem::replace(&mut self.frame, Frame::Off) {
            Frame::Off => None,
            frame => stack::with(|stack| stack.pop(frame == Frame::Root)),
        };
        self.is_counted |= root.as_ref().is_some_and(|root| root.has_nested);
        root
    }

    /// Leaves the thread and the cache in order, however the call ends.
    #[inline(never)]
    pub fn end(&mut self, engine: &dyn AnyEngine) {
        let was_root = self.leave().is_some() || self.was_root;
        if self.passes_inputs {
            passed::pop();
        }
        if self.is_reserved {
            self.give_up(engine, Ending::Abandoned);
        }
        if self.is_counted {
            engine
                .core()
                .meter
                .room
                .overflow
                .recursions
                .fetch_sub(1, SeqCst);
        }
        if (self.is_counted || (was_root && self.has_hit))
            && !crate::raw::Lease::new().holds_a_lock()
        {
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
            let is_nested = stack::with(|stack| stack.root(self.identity()).is_some());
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
