//! The two lookups. A plain hit outside a run allocates nothing, and writes only its entry's mark and
//! its thread's counts.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{Any, TypeId};
use std::mem::needs_drop;
use std::sync::Arc;
use std::time::Duration;

use super::removed::Removed;
use super::shard::Shard;
use super::{CallMode, Engine};
use crate::cache::Cause;
use crate::cache::counts::Counts;
use crate::cache::dependency::registry::Selection;
use crate::cache::erased::Receiver;
use crate::cache::expiry::{Age, Times};
use crate::cache::hash::Hash;
use crate::cache::outcome::{SharedError, Status};
use crate::cache::table::{Found, Mark, SlotKind};
use crate::cache::telemetry::{Telemetry, event};
use crate::hint::cold_path;
use crate::key::query::Lookup;
use crate::raw::{Head, ReadGuard, ThreadSlot};

/// What a fast lookup that found nothing passes on.
#[derive(Clone, Copy)]
pub struct NoHit {
    pub(super) hash: Hash,
    /// The key surely had no slot.
    pub(super) is_absent: bool,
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

/// An answer from the cache. Unless it is an error, a [`Receiver`] has its value.
pub(super) type Answered = Option<(Status, Option<SharedError>)>;

/// What a call learns before it would reserve a slot.
pub(super) enum Verdict {
    Found(Status, Option<SharedError>),
    Missing,
    /// It is to run its body and leave the cache alone.
    Bypass,
}

/// What few lookups need to know of the entry that they have found.
#[derive(Default)]
pub(super) struct EntryDetails {
    /// For a peek: the value's age and the time that it has left.
    pub times: Option<(Duration, Option<Duration>)>,
    allocations: u32,
}

impl Engine {
    /// The fast lookup, in straight-line code. It tries one slot, and finds nearly all hits. Unless
    /// `IS_USE`, it leaves no trace.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn try_hit<const IS_USE: bool, Q: Lookup, V: Clone + 'static>(
        &self,
        query: &Q,
    ) -> Result<V, NoHit> {
        let (hash, mut is_absent) = (self.hash(query), false);
        let marks = self.before_read(hash);
        let has_one_key = size_of::<Q::Stored>() == 0;
        if let Some((guard, slot)) = self.guess(hash, has_one_key, &mut is_absent)
            && let Some((head, key, value)) = guard.table.slots.entry::<Q::Stored, V>(slot)
            // A key that owns memory may be slow to compare.
            && (!needs_drop::<Q::Stored>() || head.hash == hash.in_shard())
            && query.matches(key)
        {
            if !IS_USE {
                if !Mark::of(head).has(marks & !Mark::UNUSED) {
                    return Ok(value.clone());
                }
            } else if let Some(counts) = self.admit_hit(&guard, slot, head, marks) {
                let value = value.clone();
                drop(guard);
                self.count_fast_hit(counts);
                return Ok(value);
            }
        }
        Err(NoHit { hash, is_absent })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn guess(
        &self,
        hash: Hash,
        has_one_key: bool,
        is_absent: &mut bool,
    ) -> Option<(ReadGuard<'_, Shard>, u32)> {
        let shard = self.shards[self.shard_of(hash)].get()?.read()?;
        // A key type with one value needs no index.
        let slot = match has_one_key {
            true => 0,
            false => shard.table.guess(hash.in_shard(), is_absent)?,
        };
        Some((shard, slot))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn admit_hit(
        &self,
        shard: &ReadGuard<'_, Shard>,
        slot: u32,
        head: &Head<SlotKind>,
        marks: u8,
    ) -> Option<&Counts> {
        let (counts, mark) = (
            self.counters.existing_counts(shard.thread())?,
            Mark::of(head),
        );
        (!mark.has(marks) || self.check_hit(shard, slot, mark)).then_some(counts)
    }

    /// Records a hit, and says whether the value is fresh.
    #[inline(never)]
    fn check_hit(&self, shard: &Shard, slot: u32, mark: Mark<'_>) -> bool {
        if mark.hit() {
            let is_fresh =
                |times: &Times| times.use_if_fresh(&self.clock, &self.settings.lifetimes);
            if mark.has(Mark::SLOW) || !shard.table.times(slot).is_none_or(is_fresh) {
                return false;
            }
            shard.order.hit(slot);
        }
        self.after_read(shard, slot);
        true
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn count_fast_hit(&self, counts: &Counts) {
        let hits = counts.hits.add(1);
        if hits.is_multiple_of(32) || Telemetry::publishes_hit(hits) {
            cold_path();
            self.do_maintenance(counts, hits);
        }
        event!(trace, self.counters.telemetry, "hit");
    }

    #[inline(never)]
    fn do_maintenance(&self, counts: &Counts, hits: u64) {
        if Telemetry::publishes_hit(hits) {
            self.counters.publish(counts);
        }
        if self.is_sweep_due(hits) {
            self.sweep();
        }
    }

    /// The full lookup, if a call in this mode makes one.
    pub(super) fn answer(
        &self,
        mode: CallMode,
        hash: Hash,
        matches: &dyn Fn(&dyn Any) -> bool,
        error_type: Option<TypeId>,
        receiver: &mut dyn Receiver,
    ) -> Verdict {
        let answered = match mode {
            CallMode::Supersede | CallMode::Update => None,
            _ if mode == CallMode::Bypass || self.is_off() => return Verdict::Bypass,
            CallMode::Renew => None,
            CallMode::ServeDue => (self.lookup(hash, matches, Purpose::Get, receiver))
                .or_else(|| self.lookup(hash, matches, Purpose::Call(error_type), receiver)),
            _ => self.lookup(hash, matches, Purpose::Call(error_type), receiver),
        };
        match answered {
            Some((status, error)) => Verdict::Found(status, error),
            None if Self::is_called_under_a_lock() => Verdict::Bypass,
            None => Verdict::Missing,
        }
    }

    /// The full lookup. From under a lock it finds nothing.
    pub(super) fn lookup(
        &self,
        hash: Hash,
        matches: &dyn Fn(&dyn Any) -> bool,
        purpose: Purpose,
        receiver: &mut dyn Receiver,
    ) -> Answered {
        let answer = match self.hooks.valid_if {
            None => self.read(hash, matches, purpose, receiver, None)?,
            Some(_) => self.read_valid(
                hash,
                matches,
                purpose,
                receiver,
                &mut EntryDetails::default(),
            )?,
        };
        if let Purpose::Call(_) | Purpose::Get = purpose {
            let hits = self.counters.count_hit();
            event!(trace, self.counters.telemetry, "hit");
            if self.is_sweep_due(hits) {
                self.sweep();
            }
        }
        Some(answer)
    }

    /// Reads an entry, and removes it if `valid_if` refuses it.
    #[inline(never)]
    pub(super) fn read_valid(
        &self,
        hash: Hash,
        matches: &dyn Fn(&dyn Any) -> bool,
        purpose: Purpose,
        receiver: &mut dyn Receiver,
        details: &mut EntryDetails,
    ) -> Answered {
        let mut tries = 0;
        loop {
            let answer = self.read(hash, matches, purpose, receiver, Some(details))?;
            if !self.rejects(receiver) {
                return Some(answer);
            }
            // On a busy shard, a newer value may go in the end. That only costs a run.
            tries += 1;
            if self.remove_invalid(hash, matches, (tries < 4).then_some(details.allocations)) {
                return None;
            }
        }
    }

    /// Asks `valid_if`. No lock may be held.
    pub(super) fn rejects(&self, receiver: &mut dyn Receiver) -> bool {
        (self.hooks.valid_if.as_ref()).is_some_and(|test| receiver.reject(&**test))
    }

    /// Removes the key's entry, unless the shard has had a new one since it had these `allocations`.
    /// A load stays, so callers that find the same value invalid share one run.
    #[cold]
    pub(super) fn remove_invalid(
        &self,
        hash: Hash,
        matches: &dyn Fn(&dyn Any) -> bool,
        allocations: Option<u32>,
    ) -> bool {
        let mut removed = Removed::new(self);
        let _changing;
        let Some(mut shard) = self.write_or_poison(self.shard(self.shard_of(hash))) else {
            return true;
        };
        if allocations.is_some_and(|allocations| allocations != shard.allocations) {
            return false;
        }
        if let Some(slot) = shard.table.find(hash.in_shard(), matches).entry {
            _changing = self.changing(Selection::One(hash.leaf()));
            removed.supersede(&mut shard, slot, Cause::Invalidated);
        }
        true
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn read(
        &self,
        hash: Hash,
        matches: &dyn Fn(&dyn Any) -> bool,
        purpose: Purpose,
        receiver: &mut dyn Receiver,
        details: Option<&mut EntryDetails>,
    ) -> Answered {
        let _thread_slot = ThreadSlot::new();
        let mut checked = None;
        let (shard, found) = loop {
            let shard = self.shards[self.shard_of(hash)].get()?.read()?;
            let found = shard.table.find(hash.in_shard(), matches);
            let is_checked = |node| checked.as_ref().is_some_and(|it| Arc::ptr_eq(it, node));
            let node = shard.table.node(found.entry?);
            let Some(node) = node
                .filter(|node| node.has_files() && !is_checked(node))
                .cloned()
            else {
                break (shard, found);
            };
            drop(shard);
            if !checked.insert(node).check_files() {
                self.remove_changed(hash, Cause::File);
                return None;
            }
        };
        let (slot, status) = (found.entry?, self.status_of(&shard, found, purpose)?);
        let mut error = None;
        match shard.table.slots.value(slot) {
            Some(value) => receiver.receive(value),
            None => error = shard.table.error(slot).cloned(),
        }
        self.record_use(&shard, slot, purpose);
        self.after_full_read(&shard, slot);
        if let Some(details) = details {
            let times = shard.table.times(slot).filter(|_| purpose == Purpose::Peek);
            details.times = times
                .map(|times| times.age_and_time_left(self.clock.now(), &self.settings.lifetimes));
            details.allocations = shard.allocations;
        }
        Some((status, error))
    }

    /// `None` unless the key's entry serves the purpose.
    pub(super) fn status_of(
        &self,
        shard: &Shard,
        found: Found,
        purpose: Purpose,
    ) -> Option<Status> {
        let slot = found.entry?;
        let age = self.age(shard, slot);
        if shard.table.kind(slot) == SlotKind::Error {
            let is_accepted = |error: &SharedError| matches!(purpose, Purpose::Call(of_type) if error.is(of_type));
            let is_hit = age == Age::Fresh && shard.table.error(slot).is_some_and(is_accepted);
            return is_hit.then_some(Status::Hit);
        }
        let is_backing_off = || {
            (shard.table.times(slot)).is_some_and(|times| times.is_backing_off(self.clock.now()))
        };
        match (age, purpose) {
            (Age::Dead, _) => None,
            (_, Purpose::Fallback) => Some(Status::Stale),
            (Age::Fresh, _) | (Age::Due, Purpose::Get | Purpose::Peek) => Some(Status::Hit),
            (Age::Due, _) => (found.load.is_some() || is_backing_off()).then_some(Status::Hit),
            (Age::Stale, Purpose::Call(_)) => is_backing_off().then_some(Status::Stale),
            (Age::Stale, _) => None,
        }
    }

    #[inline]
    pub(super) fn age(&self, shard: &Shard, slot: u32) -> Age {
        let age = |times: &Times| times.age(self.clock.now(), &self.settings.lifetimes);
        shard.table.times(slot).map_or(Age::Fresh, age)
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

    pub(super) fn count_empty_get(&self) {
        let misses = self.counters.count(|counts| {
            counts.empty_gets.add(1);
            counts.misses.add(1)
        });
        if self.is_sweep_due(misses) {
            self.sweep();
        }
    }
}
