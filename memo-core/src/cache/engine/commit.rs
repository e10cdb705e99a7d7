//! The one way into the table, and the end of a run: store the result or do not, and tell the waiters.

use super::admit::{Admission, Fit};
use super::lookup::Purpose;
use super::removed::Removed;
use super::run::Reservation;
use super::shard::{Shard, TypedShard};
use super::{Core, Engine, Hash, Miss};
use crate::cache::Cause;
use crate::cache::expiry::{NEVER, Times, nanos};
use crate::cache::heap;
use crate::cache::load::Ending;
use crate::cache::meter::Tally;
use crate::cache::outcome::{Answer, Outcome, SharedError, Status};
use crate::cache::table::{Found, Mark, Shared, Slot};
use crate::cache::telemetry::event;
use crate::raw::Lease;

/// Where a new entry gets its key.
pub(super) enum Source<K> {
    /// From a load, whose slot it takes.
    Load(Reservation),
    /// From the caller. Any load of the key is cancelled.
    Insert(K),
    /// From a run with no slot, which began at this count of the shard's changes.
    Unreserved(K, u32),
    /// From a runner of this load, which goes on and will replace the entry.
    #[cfg(feature = "store")]
    Beside(Reservation, K),
}

impl Core {
    /// Gives a value that is stored now its times, if it has any.
    #[inline]
    fn set_times(&self, admission: &mut Admission, ttl: u64) {
        let lifetimes = &self.settings.lifetimes;
        if self.values_expire && lifetimes.limit(ttl) {
            let start = self.clock.start_of(ttl, lifetimes);
            admission.set_times(Times::of_value(start, ttl, lifetimes));
        }
    }
}

impl<K: 'static, V: 'static> TypedShard<K, V> {
    /// `None` if the load was cancelled. Otherwise the slot of its key's entry, if there is one.
    #[inline(always)]
    fn entry_beside(&mut self, load: Reservation, same: fn(&K, &K) -> bool) -> Option<Option<u32>> {
        if load.slot as usize >= self.table.slots.len() {
            return None;
        }
        match self.table.slot_mut(load.slot).load(load.id) {
            Some(false) => Some(None),
            Some(true) => Some(self.find_again(load, same)),
            None => None,
        }
    }

    #[inline(never)]
    fn find_again(&self, load: Reservation, same: fn(&K, &K) -> bool) -> Option<u32> {
        let key = self.table.slot(load.slot).key()?;
        self.find(load.hash, &|stored| same(key, stored)).entry
    }
}

impl<K: 'static, V: Clone + 'static> Engine<K, V> {
    #[inline]
    pub(crate) fn ttl_of(&self, value: &V) -> u64 {
        match &self.hooks.ttl_of {
            Some(ttl_of) => nanos(ttl_of(value)),
            None => self.core.settings.ttl,
        }
    }

    #[inline]
    pub(super) fn weigh(&self, key: &K, value: &V) -> u64 {
        match &self.hooks.weigh {
            Some(weigh) => weigh(key, value).max(1),
            None => 1,
        }
    }

    /// Stores a value in place of the key's entry and of any run in progress for it.
    #[inline(never)]
    pub(crate) fn insert(&self, hash: Hash, key: K, value: V, same: fn(&K, &K) -> bool) {
        // A value whose run was not timed is taken to cost as much as any other.
        let mut admission = Admission::new(hash, self.core.run_time.typical(), false);
        admission.weight = self.weigh(&key, &value);
        self.core.set_times(&mut admission, self.ttl_of(&value));
        self.commit(
            Source::Insert(key),
            same,
            &mut admission,
            Answer::Value(value),
            None,
        );
    }

    /// Makes room for an entry and puts it there. `original` is copied for the waiters of a load that
    /// ends. Returns false if the load had been cancelled.
    #[inline]
    pub(super) fn commit(
        &self,
        source: Source<K>,
        same: fn(&K, &K) -> bool,
        admission: &mut Admission,
        answer: Answer<V>,
        original: Option<Answer<&V>>,
    ) -> bool {
        let (core, hash) = (&self.core, admission.hash);
        let lock = self.typed_shard(core.shard_of(hash));
        let mut spare = Slot::<K, V>::Vacant;
        let mut removed = Removed::new(self, core, Some(&mut spare));
        // Room may have to come from other shards, with this one unlocked.
        let (mut shard, fit) = loop {
            let (mut shard, older);
            match &source {
                Source::Insert(key) => {
                    let Some(guard) = self.erased().write_or_condemn(lock) else {
                        return false;
                    };
                    shard = guard;
                    let Found { entry, load } = shard.find(hash, &|stored| same(key, stored));
                    if let Some(slot) = load {
                        removed.remove(&mut *shard, slot, Cause::Replaced);
                    }
                    older = entry;
                }
                Source::Unreserved(key, changes) => {
                    let Some(guard) = core.write(lock) else {
                        return false;
                    };
                    shard = guard;
                    let Found { entry, load } = shard.find(hash, &|stored| same(key, stored));
                    if entry.is_some() || load.is_some() || shard.changes != *changes {
                        drop(shard);
                        core.meter.count(Tally::note_wasted_run);
                        return false;
                    }
                    older = None;
                }
                Source::Load(load) => {
                    let Some(guard) = core.write(lock) else {
                        core.orphan(*load);
                        return false;
                    };
                    shard = guard;
                    let Some(entry) = shard.entry_beside(*load, same) else {
                        return false;
                    };
                    older = entry;
                }
                #[cfg(feature = "store")]
                Source::Beside(load, _) => {
                    let Some(guard) = core.write(lock) else {
                        return false;
                    };
                    shard = guard;
                    let Some(entry) = shard.entry_beside(*load, same) else {
                        return false;
                    };
                    if let Some(replaces) = shard.table.slot_mut(load.slot).load(load.id) {
                        *replaces = true;
                    }
                    older = entry;
                }
            }
            match core.make_room(&mut *shard, older, admission, &mut removed) {
                Ok(fit) => break (shard, fit),
                Err(elsewhere) => {
                    drop(shard);
                    removed.make_room_elsewhere(elsewhere, admission);
                }
            }
        };
        if fit == Fit::Nowhere {
            let mut shared = None;
            if let Source::Load(load) = source {
                shared = shard.table.slot_mut(load.slot).take_shared();
                removed.remove(&mut *shard, load.slot, Cause::Replaced);
            }
            drop(shard);
            // The entry's `Drop` may call the function, and need the room.
            core.release(&mut removed.held);
            serve(shared, original);
            return true;
        }
        let (slot, (key, shared)) = match source {
            Source::Load(load) => {
                shard.loads -= 1;
                (load.slot, shard.table.slot_mut(load.slot).take_load())
            }
            Source::Insert(key) | Source::Unreserved(key, _) => {
                (Shard::allocate(&mut *shard, hash.in_shard()), (key, None))
            }
            #[cfg(feature = "store")]
            Source::Beside(_, key) => (Shard::allocate(&mut *shard, hash.in_shard()), (key, None)),
        };
        let is_checked = admission.times.is_some() || core.checks_hits;
        let mark = Mark::new(is_checked, fit == Fit::Overflow);
        shard.table.fill(
            slot,
            Slot::entry(hash.in_shard(), key, answer, mark, fit == Fit::Overflow),
        );
        core.record_entry(&mut *shard, slot, fit, admission, &mut removed);
        drop(shard);
        if shared.is_some() {
            serve(shared, original);
        }
        true
    }
}

/// Gives the waiters of a load its result.
#[cold]
fn serve<V: Clone>(shared: Option<Box<Shared<V>>>, original: Option<Answer<&V>>) {
    if let (Some(mut shared), Some(original)) = (shared, original)
        && let Some(_waiters) = shared.callers.dismiss(Ending::Served)
    {
        let _ = shared.result.set(Box::new(match original {
            Answer::Value(value) => Answer::Value(value.clone()),
            Answer::Error(error) => Answer::Error(error),
        }));
    }
}

impl<K, V: Clone> Miss<'_, K, V> {
    /// The run stays on the thread's stack until the miss is dropped, so that a call back from
    /// `Clone` or a hook is seen as re-entry.
    #[inline(never)]
    pub(super) fn finish<R, O>(&mut self, outcome: &O, result: R) -> (R, Status)
    where
        O: Outcome<R, Value = V>,
    {
        let Some(engine) = self.engine else {
            return (result, Status::Computed);
        };
        match outcome.value(&result) {
            Some(value) if self.append(engine, value) => {}
            Some(value) => self.keep(engine, value),
            None => {
                if let Some(stale) = self.fail(engine, outcome.share_error(&result)) {
                    return (outcome.wrap(stale), Status::Stale);
                }
            }
        }
        (result, Status::Computed)
    }

    /// What [`keep`](Self::keep) comes to for most of a recursion's values: no hook is to be asked,
    /// nothing is removed, and nobody waits.
    #[inline(always)]
    fn append(&mut self, engine: &Engine<K, V>, value: &V) -> bool {
        let (
            core,
            Reservation {
                hash, id: changes, ..
            },
        ) = (&engine.core, self.run.reservation);
        if self.unreserved.is_none() || core.checks_hits || engine.hooks.cache_if.get().is_some() {
            return false;
        }
        let value = value.clone();
        let heap = self.heap(engine, &value);
        let Some(mut shard) = core.write(engine.typed_shard(core.shard_of(hash))) else {
            return true;
        };
        let Some(slot) = core.allocate_overflow(&mut *shard, hash, changes, heap) else {
            return false;
        };
        let Some(key) = self.unreserved.take() else {
            unreachable!("it was there above")
        };
        let (mark, hash) = (Mark::new(false, true), hash.in_shard());
        shard.table.fill(
            slot,
            Slot::Value {
                mark,
                is_overflow: true,
                hash,
                key,
                value,
            },
        );
        if !self.run.passes_inputs {
            // The run has left nothing to end.
            self.engine = None;
        }
        true
    }

    #[inline(always)]
    fn heap(&self, engine: &Engine<K, V>, value: &V) -> u64 {
        let of_value = match engine.hooks.heap {
            _ if !std::mem::needs_drop::<V>() => 0,
            Some(heap) => heap(value),
            None => heap::guess(value),
        };
        u64::from(self.run.key_bytes) + of_value as u64
    }

    #[inline(never)]
    fn keep(&mut self, engine: &Engine<K, V>, value: &V) {
        let admission = &mut self.run.conclude(engine, &engine.core);
        if !self.run.is_reserved && self.unreserved.is_none() {
            return;
        }
        if let Some(accepts) = engine.hooks.cache_if.get()
            && !accepts(value)
        {
            if self.run.is_reserved {
                self.discard(engine);
            }
            return;
        }
        let ttl = if engine.core.values_expire {
            engine.ttl_of(value)
        } else {
            NEVER
        };
        engine.core.set_times(admission, ttl);
        if let Some(extra) = &mut self.extra {
            extra.accepted_ttl = Some(ttl);
            if let Some(key) = &extra.key_to_weigh {
                admission.weight = engine.weigh(key, value);
            }
        }
        let copy = value.clone();
        if admission.hits.is_some() {
            admission.heap = self.heap(engine, &copy);
        }
        self.commit(engine, admission, Answer::Value(copy), Answer::Value(value));
    }

    #[inline(always)]
    pub(super) fn commit(
        &mut self,
        engine: &Engine<K, V>,
        admission: &mut Admission,
        answer: Answer<V>,
        original: Answer<&V>,
    ) -> bool {
        let source = match self.unreserved.take() {
            Some(key) => Source::Unreserved(key, self.run.reservation.id),
            None => Source::Load(self.run.reservation),
        };
        let was_running = engine.commit(source, self.same, admission, answer, Some(original));
        self.run.is_reserved = false;
        was_running
    }

    /// The old value is known to be out of date, though the new one is not kept.
    #[inline(never)]
    fn discard(&mut self, engine: &Engine<K, V>) {
        let (core, load) = (&engine.core, self.run.reservation);
        let mut removed = engine.erased().removed();
        let Some(mut shard) = core.write(engine.typed_shard(core.shard_of(load.hash))) else {
            return;
        };
        if let Some(Some(slot)) = shard.entry_beside(load, self.same) {
            removed.supersede(&mut *shard, slot, Cause::Replaced);
        }
        removed.leave_load(&mut *shard, load, Ending::NotKept);
        self.run.is_reserved = false;
    }

    /// Returns the last good value, if it may take the error's place.
    #[inline(never)]
    fn fail(&mut self, engine: &Engine<K, V>, error: Option<SharedError>) -> Option<V> {
        let admission = &mut self.run.conclude(engine, &engine.core);
        if !self.run.is_reserved {
            return None;
        }
        let (core, load) = (&engine.core, self.run.reservation);
        let error = error.filter(|_| core.settings.error_ttl > 0);
        let (mut has_good, mut stale) = (false, None);
        let _lease = Lease::new();
        if let Some(shard) = engine.typed_shard(core.shard_of(load.hash)).read()
            && Shard::holds(&*shard, load)
            && let Some(slot) = shard.find_again(load, self.same)
            && let Slot::Value { value, .. } = shard.table.slot(slot)
            && core
                .status_of(&*shard, slot, true, Purpose::Fallback)
                .is_some()
        {
            has_good = true;
            core.fall_back(&*shard, slot, error.is_some(), !self.run.is_forced);
            if !self.run.is_forced {
                stale = Some(value.clone());
            }
        }
        match error {
            Some(error) if !has_good => {
                admission.hits = None;
                admission.set_times(Times::of_error(core.clock.now(), core.settings.error_ttl));
                self.commit(
                    engine,
                    admission,
                    Answer::Error(error.clone()),
                    Answer::Error(error),
                );
            }
            _ => self.run.give_up(engine, Ending::NotKept),
        }
        if stale.is_some() {
            event!(
                debug,
                core.meter.telemetry,
                "served the last good value for an error"
            );
        }
        stale
    }
}

impl Core {
    /// Notes that a run has failed, and the value in this slot stays.
    fn fall_back(&self, shard: &Shard, slot: u32, rests: bool, is_served: bool) {
        if let Some(times) = shard.table.times(slot).filter(|_| rests) {
            times.rest_until(self.clock.now().saturating_add(self.settings.error_ttl));
        }
        if is_served {
            self.record_use(shard, slot, Purpose::Fallback);
        }
    }
}
