//! From a miss to one of three things: an answer after all, a load to run, or a wait.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::TypeId;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::lookup::Purpose;
use super::run::Run;
use super::shard::TypedShard;
use super::wait::Wait;
use super::{Engine, Hash, NoHit};
use crate::cache::Cause;
use crate::cache::load::unreserved;
use crate::cache::meter::Tally;
use crate::cache::outcome::{Answer, Outcome, Status, deliver};
use crate::cache::table::{Found, Slot};
use crate::key::passed;
use crate::key::query::Query;
use crate::raw::{Lease, WriteGuard};

pub enum Start<'a, K: 'static, V: 'static, R> {
    Done((R, Status)),
    Miss(Miss<'a, K, V>),
}

/// A call that the cache could not answer at once. It no longer borrows the arguments, so the body
/// can have them.
pub struct Miss<'a, K: 'static, V: 'static> {
    /// `None` if the call has nothing to do with the cache.
    pub(super) engine: Option<&'a Engine<K, V>>,
    pub(super) same: fn(&K, &K) -> bool,
    pub(super) run: Run,
    /// The key of a quick nested run, which has no slot to hold it.
    pub(super) unreserved: Option<K>,
    /// Boxed, since a recursion keeps a miss on the stack for each level.
    pub(super) extra: Option<Box<Extra<K, V>>>,
}

/// What only some misses need.
pub(super) struct Extra<K, V> {
    /// A copy for `weigh`, which must not run under the lock that guards the slot's.
    pub key_to_weigh: Option<K>,
    pub wait: Wait,
    /// While the call waits: its key, and where the result will be.
    pub waiting: Option<(K, Arc<OnceBox<Answer<V>>>)>,
    /// The time to live of the value that the body gave, if `cache_if` let it in.
    pub accepted_ttl: Option<u64>,
}

/// How a call treats a load that is already under way.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Wait,
    /// The same, for a body that runs to its end at once, and so may be too quick to reserve a slot.
    WaitOnThread,
    RunBeside,
    Supersede,
}

pub(super) type Answered<V> = Option<(Answer<V>, Status)>;

impl<K: 'static, V: Clone + 'static> Engine<K, V> {
    /// Starts a run whatever the cache holds.
    pub(crate) fn start_refresh<R, Q, O>(&self, query: &Q, outcome: &O) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        if Lease::new().holds_a_lock() {
            return Start::Miss(Miss::bypass());
        }
        let (hash, absence) = (self.core.hash(query), Some(0));
        self.start(Manner::Supersede, NoHit { hash, absence }, query, outcome)
    }

    #[inline(never)]
    pub(crate) fn start<R, Q, O>(
        &self,
        manner: Manner,
        NoHit { hash, mut absence }: NoHit,
        query: &Q,
        outcome: &O,
    ) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        let error_type = outcome.error_type();
        if absence.is_none() {
            match self.lookup(hash, &|key| query.matches(key), Purpose::Call(error_type)) {
                Ok((answer, status)) => return Start::Done((deliver(outcome, answer), status)),
                Err(None) if Lease::new().holds_a_lock() => return Start::Miss(Miss::bypass()),
                Err(found) => absence = found,
            }
        }
        // As when it meets its own load, a call inside the run of its key keeps nothing.
        if manner != Manner::Supersede && unreserved::contains(self.core.hash_among_caches(hash)) {
            return Start::Miss(Miss::bypass());
        }
        let key = query.store();
        let key_to_weigh = if self.hooks.weigh.is_some() {
            Some(query.store())
        } else {
            None
        };
        let mut run = Run::new(hash, manner == Manner::Supersede);
        run.key_bytes = query.heap().min(u32::MAX as usize) as u32;
        if query.brings_an_input() {
            run.passes_inputs = true;
            passed::open();
            query.pass_down(&key);
        }
        let (engine, same) = (Some(self), Q::same);
        if let (Some(changes), Manner::WaitOnThread, None, None) =
            (absence, manner, error_type, &key_to_weigh)
            && self.core.meter.count(Tally::begin_unreserved)
        {
            (run.reservation.id, run.is_listed) = (changes, true);
            unreserved::push(self.core.hash_among_caches(hash));
            return Start::Miss(Miss {
                engine,
                same,
                run,
                unreserved: Some(key),
                extra: None,
            });
        }
        let mut miss = Miss {
            engine,
            same,
            run,
            unreserved: None,
            extra: None,
        };
        if key_to_weigh.is_some() {
            miss.extra().key_to_weigh = key_to_weigh;
        }
        match miss.find_or_reserve(self, key, manner, error_type) {
            Some((answer, status)) => Start::Done((deliver(outcome, answer), status)),
            None => Start::Miss(miss),
        }
    }
}

impl<K, V> Miss<'_, K, V> {
    /// A call that runs its body and leaves the cache alone.
    #[inline]
    pub fn bypass() -> Self {
        let run = Run::new(Hash(0), false);
        Self {
            engine: None,
            same: |_, _| false,
            run,
            unreserved: None,
            extra: None,
        }
    }

    pub(super) fn extra(&mut self) -> &mut Extra<K, V> {
        let extra = match self.extra.take() {
            Some(extra) => extra,
            None => Box::new(Extra {
                key_to_weigh: None,
                wait: Wait::default(),
                waiting: None,
                accepted_ttl: None,
            }),
        };
        self.extra.insert(extra)
    }
}

impl<K, V: Clone> Miss<'_, K, V> {
    /// With no answer, the call is left running or waiting.
    #[inline(never)]
    pub(super) fn find_or_reserve(
        &mut self,
        engine: &Engine<K, V>,
        key: K,
        manner: Manner,
        error_type: Option<TypeId>,
    ) -> Answered<V> {
        let (core, hash, same) = (&engine.core, self.run.reservation.hash, self.same);
        if core.is_stuck() {
            engine.erased().recover();
        }
        let mut shard = core.write(engine.typed_shard(core.shard_of(hash)))?;
        match shard.find(hash, &|stored| same(&key, stored)) {
            Found {
                entry: None,
                load: None,
            } if manner != Manner::Supersede => {
                self.reserve(engine, &mut shard, key, false);
                None
            }
            found => self.meet(engine, shard, found, key, manner, error_type),
        }
    }

    #[inline(always)]
    fn reserve(
        &mut self,
        engine: &Engine<K, V>,
        shard: &mut TypedShard<K, V>,
        key: K,
        replaces: bool,
    ) {
        self.run.reserve(&engine.core, shard);
        let load = self.run.reservation;
        let (hash, id) = (load.hash.in_shard(), load.id);
        shard.table.fill(
            load.slot,
            Slot::Load {
                replaces,
                hash,
                id,
                key,
            },
        );
    }

    /// The rest of `find_or_reserve`, for a key that has an entry or a load.
    #[inline(never)]
    fn meet(
        &mut self,
        engine: &Engine<K, V>,
        shard: WriteGuard<'_, TypedShard<K, V>>,
        found: Found,
        key: K,
        manner: Manner,
        error_type: Option<TypeId>,
    ) -> Answered<V> {
        let (hash, same, purpose) = (
            self.run.reservation.hash,
            self.same,
            Purpose::Call(error_type),
        );
        let mut removed = engine.erased().removed();
        let mut shard = shard;
        if manner != Manner::Supersede && engine.status_of(&shard, found, purpose).is_some() {
            // A value is cloned only under a read lock, for which nobody waits without end.
            drop(shard);
            return match engine.lookup(hash, &|stored| same(&key, stored), purpose) {
                Err(_) => self.find_or_reserve(engine, key, manner, error_type),
                Ok(answered) => Some(answered),
            };
        }
        match found.load {
            Some(slot) if manner != Manner::Supersede => {
                let head = shard.table.slot(slot).head();
                let shared = shard.table.slot_mut(slot).share();
                let result = shared.result.clone();
                let mut wait = std::mem::take(&mut self.extra().wait);
                let waits = wait.join(
                    &engine.core,
                    &mut self.run,
                    (slot, head.1),
                    &mut shared.callers,
                    manner,
                );
                drop(shard);
                self.extra().wait = wait;
                if waits {
                    self.extra().waiting = Some((key, result));
                }
            }
            load => {
                // A refresh also beats the runs that have no slot.
                shard.changes = shard.changes.wrapping_add(1);
                if let Some(slot) = load {
                    removed.remove(&mut *shard, slot, Cause::Replaced);
                }
                self.reserve(engine, &mut shard, key, found.entry.is_some());
            }
        }
        None
    }
}

impl<K, V> Drop for Miss<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        if self.run.is_listed {
            unreserved::pop();
        }
        if let Some(engine) = self.engine {
            self.run.end(engine, &engine.core);
        }
    }
}
