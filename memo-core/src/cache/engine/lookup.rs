//! The two lookups. Neither allocates, or writes to memory that another thread uses.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::TypeId;

use super::shard::{Shard, TypedShard};
use super::{AnyEngine, Core, Engine, Hash};
use crate::cache::expiry::{Age, Times};
use crate::cache::meter::Tally;
use crate::cache::outcome::{Answer, Status};
use crate::cache::table::{Found, Mark, Slot};
use crate::cache::telemetry::{Telemetry, event};
use crate::hint::cold_path;
use crate::key::query::Lookup;
use crate::raw::Lease;

/// What a fast lookup that found nothing passes on.
#[derive(Clone, Copy)]
pub struct NoHit {
    pub(super) hash: Hash,
    /// If the key surely had no slot: its shard's count of changes.
    pub(super) absence: Option<u32>,
}

/// Why an entry is looked up, which decides how old it may be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// To answer a call, which accepts kept errors of this type.
    Call(Option<TypeId>),
    Get,
    /// Like `Get`, but it is no use of the entry.
    Peek,
    /// To take the place of an error.
    Fallback,
}

impl<K: 'static, V: Clone + 'static> Engine<K, V> {
    /// The fast lookup, in straight-line code. It tries one slot, and finds nearly all hits.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn try_hit(&self, query: &impl Lookup<Stored = K>) -> Result<V, NoHit> {
        let hash = self.core.hash(query);
        let mut absence = None;
        if let Some(lock) = self.shards[self.core.shard_of(hash)].get()
            && let Some(shard) = lock.read_at_once()
        {
            if let Some((
                slot,
                Slot::Value {
                    mark, hash: its_hash, key, value, ..
                },
            )) = shard.table.guess(hash.in_shard())
                // A key that owns memory may be slow to compare.
                && (!std::mem::needs_drop::<K>() || *its_hash == hash.in_shard())
                && query.matches(key)
                && let Some(tally) = self.core.meter.existing_tally(shard.thread())
                && (mark.is_clear() || self.core.check_hit(&*shard, slot, mark))
            {
                let value = value.clone();
                drop(shard);
                let hits = tally.hits.add(1);
                if Core::has_chores(hits) {
                    cold_path();
                    self.erased().do_chores(tally, hits);
                }
                event!(trace, self.core.meter.telemetry, "hit");
                return Ok(value);
            }
            absence = Shard::absence(&*shard, hash.in_shard());
        }
        Err(NoHit { hash, absence })
    }

    /// The full lookup. From under a lock it finds nothing. An error is as [`NoHit::absence`].
    #[inline(never)]
    pub(super) fn lookup(
        &self,
        hash: Hash,
        matches: &dyn Fn(&K) -> bool,
        purpose: Purpose,
    ) -> Result<(Answer<V>, Status), Option<u32>> {
        let _lease = Lease::new();
        let Some(lock) = self.shards[self.core.shard_of(hash)].get() else {
            return Err(None);
        };
        let Some(shard) = lock.read() else {
            return Err(None);
        };
        let found = shard.find(hash, matches);
        let (Some(slot), Some(status)) = (found.entry, self.status_of(&shard, found, purpose))
        else {
            return Err((found.entry.is_none() && found.load.is_none()).then_some(shard.changes));
        };
        let answer = match shard.table.slot(slot) {
            Slot::Value { value, .. } => Answer::Value(value.clone()),
            Slot::Error { error, .. } => Answer::Error(error.clone()),
            _ => return Err(None),
        };
        self.core.record_use(&*shard, slot, purpose);
        drop(shard);
        if let Purpose::Call(_) | Purpose::Get = purpose {
            self.erased().count_hit();
        }
        Ok((answer, status))
    }

    /// `None` unless the key's entry serves the purpose.
    pub(super) fn status_of(
        &self,
        shard: &TypedShard<K, V>,
        found: Found,
        purpose: Purpose,
    ) -> Option<Status> {
        let slot = found.entry?;
        match (shard.table.slot(slot), purpose) {
            (Slot::Value { .. }, _) => {
                self.core
                    .status_of(shard, slot, found.load.is_some(), purpose)
            }
            (Slot::Error { error, .. }, Purpose::Call(error_type))
                if error.is(error_type) && self.core.age(shard, slot) == Age::Fresh =>
            {
                Some(Status::Hit)
            }
            _ => None,
        }
    }

    pub(super) fn value(
        &self,
        hash: Hash,
        matches: &dyn Fn(&K) -> bool,
        purpose: Purpose,
    ) -> Option<V> {
        match self.lookup(hash, matches, purpose) {
            Ok((Answer::Value(value), _)) => Some(value),
            _ => None,
        }
    }

    /// A value that has not expired, counted as a hit or a miss.
    #[inline(always)]
    pub(crate) fn get(&self, query: &impl Lookup<Stored = K>) -> Option<V> {
        let value = match self.try_hit(query) {
            Ok(value) => return Some(value),
            Err(NoHit {
                absence: Some(_), ..
            }) => None,
            Err(NoHit { hash, .. }) => self.value(hash, &|key| query.matches(key), Purpose::Get),
        };
        if value.is_none() {
            self.erased().count_empty_get();
        }
        value
    }

    /// A value that has not expired. Looking does not count as a use.
    pub(crate) fn peek(&self, query: &impl Lookup<Stored = K>) -> Option<V> {
        self.value(
            self.core.hash(query),
            &|key| query.matches(key),
            Purpose::Peek,
        )
    }
}

impl<K: 'static, V: 'static> TypedShard<K, V> {
    #[inline]
    pub fn find(&self, hash: Hash, matches: &dyn Fn(&K) -> bool) -> Found {
        let matches = |slot| match self.table.slot(slot).key() {
            Some(key) => matches(key),
            None => false,
        };
        (self as &Shard).table.find(hash.in_shard(), &matches)
    }
}

impl Core {
    /// Whether a thread's hit with this number has more to do than be counted.
    #[inline(always)]
    fn has_chores(hits: u64) -> bool {
        hits.is_multiple_of(32) || Telemetry::publishes_hit(hits)
    }

    /// Records a hit, and says whether the value is fresh.
    #[inline(never)]
    fn check_hit(&self, shard: &Shard, slot: u32, mark: &Mark) -> bool {
        if !mark.hit() {
            return true;
        }
        let is_fresh = (shard.table.times(slot))
            .is_none_or(|times| times.use_if_fresh(&self.clock, &self.settings.lifetimes));
        if is_fresh {
            shard.order.hit(slot);
        }
        is_fresh
    }

    pub(super) fn age(&self, shard: &Shard, slot: u32) -> Age {
        let age = |times: &Times| times.age(self.clock.now(), &self.settings.lifetimes);
        shard.table.times(slot).map_or(Age::Fresh, age)
    }

    /// For a slot that holds a value.
    pub(super) fn status_of(
        &self,
        shard: &Shard,
        slot: u32,
        is_loading: bool,
        purpose: Purpose,
    ) -> Option<Status> {
        let is_resting =
            || (shard.table.times(slot)).is_some_and(|times| times.is_resting(self.clock.now()));
        match (self.age(shard, slot), purpose) {
            (Age::Dead, _) => None,
            (_, Purpose::Fallback) => Some(Status::Stale),
            (Age::Fresh, _) | (Age::Due, Purpose::Get | Purpose::Peek) => Some(Status::Hit),
            (Age::Due, _) => (is_loading || is_resting()).then_some(Status::Hit),
            (Age::Stale, Purpose::Call(_)) => is_resting().then_some(Status::Stale),
            (Age::Stale, _) => None,
        }
    }

    pub(super) fn record_use(&self, shard: &Shard, slot: u32, purpose: Purpose) {
        if purpose == Purpose::Peek {
            return;
        }
        shard.record_use(slot);
        // A use does not bring back a value that has been idle too long.
        if let Some(times) = shard.table.times(slot)
            && matches!(self.age(shard, slot), Age::Fresh | Age::Due)
        {
            times.touch(self.clock.now(), &self.settings.lifetimes);
        }
    }
}

impl dyn AnyEngine + '_ {
    #[inline(never)]
    fn do_chores(&self, tally: &Tally, hits: u64) {
        if Telemetry::publishes_hit(hits) {
            self.core().meter.publish(tally);
        }
        if self.core().is_sweep_due(hits) {
            self.sweep();
        }
    }

    fn count_hit(&self) {
        let core = self.core();
        let hits = core.meter.count_hit();
        event!(trace, core.meter.telemetry, "hit");
        if core.is_sweep_due(hits) {
            self.sweep();
        }
    }

    fn count_empty_get(&self) {
        let misses = self.core().meter.count(|tally| {
            tally.empty_gets.add(1);
            tally.misses.add(1)
        });
        if self.core().is_sweep_due(misses) {
            self.sweep();
        }
    }
}
