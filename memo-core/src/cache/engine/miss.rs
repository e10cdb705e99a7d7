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
pub(super) enum Manner {
    Wait,
    RunBeside,
    Supersede,
}

pub(super) type Answered<V> = Option<(Answer<V>, Status)>;

impl<K: 'static, V: Clone + 'static> Engine<K, V> {
    #[inline]
    pub(crate) fn start<R, Q, O>(&self, no_hit: NoHit, query: &Q, outcome: &O) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        self.start_as(Manner::Wait, no_hit, query, outcome)
    }

    /// Starts a run whatever the cache holds.
    pub(crate) fn start_refresh<R, Q, O>(&self, query: &Q, outcome: &O) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        let (hash, is_absent) = (self.core.hash(query), true);
        self.start_as(Manner::Supersede, NoHit { hash, is_absent }, query, outcome)
    }

    #[inline(never)]
    fn start_as<R, Q, O>(
        &self,
        manner: Manner,
        NoHit { hash, is_absent }: NoHit,
        query: &Q,
        outcome: &O,
    ) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        let error_type = outcome.error_type();
        if !is_absent
            && let Some((answer, status)) =
                self.lookup(hash, &|key| query.matches(key), Purpose::Call(error_type))
        {
            return Start::Done((deliver(outcome, answer), status));
        }
        if Lease::new().holds_a_lock() {
            return Start::Miss(Miss::bypass());
        }
        let run = Run::new(hash, manner == Manner::Supersede);
        let mut miss = Miss {
            engine: Some(self),
            same: Q::same,
            run,
            extra: None,
        };
        let key = query.store();
        miss.run.key_bytes = query.heap().min(u32::MAX as usize) as u32;
        if self.hooks.weigh.is_some() {
            miss.extra().key_to_weigh = Some(query.store());
        }
        if query.brings_an_input() {
            miss.run.passes_inputs = true;
            passed::open();
            query.pass_down(&key);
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
    #[inline(always)]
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
            } => {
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
                None => self.retry(engine, key, manner, error_type),
                answered => answered,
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
                if let Some(slot) = load {
                    removed.remove(&mut *shard, slot, Cause::Replaced);
                }
                self.reserve(engine, &mut shard, key, found.entry.is_some());
            }
        }
        None
    }

    #[inline(never)]
    pub(super) fn retry(
        &mut self,
        engine: &Engine<K, V>,
        key: K,
        manner: Manner,
        error_type: Option<TypeId>,
    ) -> Answered<V> {
        self.find_or_reserve(engine, key, manner, error_type)
    }
}

impl<K, V> Drop for Miss<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        if let Some(engine) = self.engine {
            self.run.end(engine);
        }
    }
}
