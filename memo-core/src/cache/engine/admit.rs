//! Making room for an entry under the exact bound, and putting it there.

use std::sync::atomic::Ordering::Relaxed;

use super::departures::{Departures, Held};
use super::shard::{Claim, Place, Shard};
use super::{Core, Engine, Hash};
use crate::cache::Cause;
use crate::cache::expiry::{Times, nanos};
use crate::cache::policy::Worth;
use crate::cache::table::{Entry, Slot};
use crate::raw::{Backoff, WriteGuard};

/// Where a new entry goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    Kept,
    Borrowed,
    Nowhere,
}

type Prepare<'a, K, V> = dyn FnMut(&mut Shard<K, V>, &mut Departures<'_, K, V>) -> bool + 'a;

/// A shard that should not, or cannot, make the room itself.
enum Elsewhere {
    /// This other shard may hold dead entries, which go before any live one.
    Dead(usize),
    /// It has far less than its share.
    Larger,
}

impl Core {
    /// For a value whose run was not timed, which is taken to cost as much as any other.
    #[inline]
    pub(super) fn untimed_claim(&self, weight: u64) -> Claim {
        Claim {
            weight,
            worth: Worth::new(self.pace.typical(), weight),
            recursive: false,
        }
    }

    /// Takes room for one entry of this weight.
    #[inline]
    pub(super) fn hold(&self, held: &mut Held, weight: u64) -> bool {
        let room = &self.meter.room;
        room.entries.hold(&mut held.entries, 1)
            && (self.settings.max_weight.is_none() || room.weight.hold(&mut held.weight, weight))
    }
}

impl<K, V> Engine<K, V> {
    /// Whether `cache_if` lets a computed value in.
    #[inline]
    pub(crate) fn accepts(&self, value: &V) -> bool {
        self.hooks.cache_if.get().is_none_or(|test| test(value))
    }

    #[inline]
    pub(crate) fn ttl_of(&self, value: &V) -> u64 {
        let own = self.hooks.ttl_of.as_ref();
        own.map_or(self.core.settings.ttl, |ttl_of| nanos(ttl_of(value)))
    }

    pub(super) fn weigh(&self, key: &K, value: &V) -> u64 {
        let weigh = self.hooks.weigh.as_ref();
        weigh.map_or(1, |weigh| weigh(key, value).max(1))
    }

    /// The times of a value stored now, if it has any.
    #[inline]
    pub(super) fn times_for(&self, value: &V) -> Option<Times> {
        let (ttl, lifetimes) = (self.ttl_of(value), &self.core.settings.lifetimes);
        lifetimes
            .limit(ttl)
            .then(|| Times::of_value(self.core.clock.start_of(ttl, lifetimes), ttl, lifetimes))
    }

    /// Stores a value in place of the key's entry and of any run in progress for it.
    #[inline]
    pub(crate) fn insert(&self, hash: Hash, key: K, value: V, same: fn(&K, &K) -> bool) {
        let (number, hash) = (self.shard_of(hash), hash.in_shard());
        if self.core.is_plain {
            let claim = self.core.untimed_claim(1);
            let shard = self.shard(number).write();
            if shard.flights.is_empty() {
                match shard.find(hash, |stored| same(&key, stored)) {
                    None => {
                        if let Some(way) = self.plain_way(&shard, false) {
                            return self.place_plainly(
                                number,
                                shard,
                                way,
                                hash,
                                (key, value),
                                claim,
                            );
                        }
                    }
                    Some(place @ Place::Kept(slot)) if shard.value(place).is_some() => {
                        return self.overwrite_plainly(shard, slot, (key, value));
                    }
                    Some(_) => {}
                }
            }
        }
        self.insert_slowly(number, hash, key, value, same);
    }

    #[inline(never)]
    fn insert_slowly(&self, number: usize, hash: u32, key: K, value: V, same: fn(&K, &K) -> bool) {
        let claim = self.core.untimed_claim(self.weigh(&key, &value));
        let times = self.times_for(&value);
        let mut gone = Departures::new(self);
        let room = self.lock_with_room(
            number,
            claim,
            times.as_ref().map(Times::when_new),
            &mut gone,
            &mut |shard, gone| {
                Self::forget(
                    shard,
                    hash,
                    |stored| same(&key, stored),
                    Cause::Replaced,
                    gone,
                );
                true
            },
        );
        if let Some((mut shard, fit)) = room {
            let entry = Entry {
                slot: Slot::value(hash, key, value),
                times,
            };
            let unkept = self.place(number, &mut shard, entry, claim, fit, &mut gone);
            drop(shard);
            drop(unkept);
        }
    }

    /// Whether a shard has nothing, or under three quarters of its share.
    #[inline]
    pub(super) fn is_starved(&self, shard: &Shard<K, V>) -> bool {
        shard.kept.len() as u64 * 4 * self.core.shard_count() as u64
            <= self.core.meter.room.entries.used() * 3
    }

    /// Removes a key's entry and cancels its flight. Says whether it had a live value.
    #[inline]
    pub(super) fn forget(
        shard: &mut Shard<K, V>,
        hash: u32,
        matches: impl Fn(&K) -> bool,
        cause: Cause,
        gone: &mut Departures<'_, K, V>,
    ) -> bool {
        if !shard.flights.is_empty() {
            gone.flights.extend(shard.flights.cancel(hash, &matches));
        }
        shard.find(hash, matches).is_some_and(|place| {
            let had_value = shard.value(place).is_some();
            gone.supersede(shard, place, cause) && had_value
        })
    }

    /// Locks a shard and finds a fit for the claim. Room may have to come from other shards, with
    /// this one unlocked, so `prepare` runs after each locking; if it says no, so does this.
    pub(super) fn lock_with_room(
        &self,
        number: usize,
        claim: Claim,
        times_and_now: Option<(&Times, u64)>,
        gone: &mut Departures<'_, K, V>,
        prepare: &mut Prepare<'_, K, V>,
    ) -> Option<(WriteGuard<'_, Shard<K, V>>, Fit)> {
        let now = times_and_now.map(|(_, now)| now);
        let now = now.or_else(|| self.core.can_expire().then(|| self.core.clock.now()));
        let lifetimes = &self.core.settings.lifetimes;
        let stillborn = times_and_now.is_some_and(|(times, now)| times.dead_at(lifetimes) <= now);
        let mut backoff = Backoff::default();
        let mut may_evict_here = false;
        loop {
            let mut shard = self.shard(number).write();
            if !prepare(&mut shard, gone) {
                return None;
            }
            if stillborn {
                return Some((shard, Fit::Nowhere));
            }
            let elsewhere =
                match self.make_room(number, &mut shard, claim, now, may_evict_here, gone) {
                    Ok(fit) => return Some((shard, fit)),
                    Err(elsewhere) => elsewhere,
                };
            let len = shard.kept.len();
            drop(shard);
            match elsewhere {
                Elsewhere::Dead(other) => _ = self.reclaim_shard(other, 1, gone),
                Elsewhere::Larger if self.evict_from_larger(len, gone) => {}
                Elsewhere::Larger if len > 0 => may_evict_here = true,
                Elsewhere::Larger => {
                    // Other callers hold all the room, and may be waiting for what this one holds.
                    self.core.release(&mut gone.held);
                    backoff.pause();
                }
            }
        }
    }

    fn make_room(
        &self,
        number: usize,
        shard: &mut Shard<K, V>,
        claim: Claim,
        now: Option<u64>,
        may_evict_here: bool,
        gone: &mut Departures<'_, K, V>,
    ) -> Result<Fit, Elsewhere> {
        let (core, room) = (&self.core, &self.core.meter.room);
        if claim.recursive && core.can_borrow() {
            return Ok(Fit::Borrowed);
        }
        if room.entries.limit() == 0 || claim.weight > room.weight.limit() {
            return Ok(Fit::Nowhere);
        }
        if let Some(now) = now {
            // Two out for one in, so that a backlog of dead entries shrinks.
            self.reclaim_locked(number, shard, now, 2, gone);
        }
        while !core.hold(&mut gone.held, claim.weight) {
            if let Some(now) = now {
                if self.reclaim_locked(number, shard, now, 1, gone) > 0 {
                    continue;
                }
                if let Some(other) = core.shards_due(now).next() {
                    return Err(Elsewhere::Dead(other));
                }
            }
            if shard.kept.len() == 0 || (self.is_starved(shard) && !may_evict_here) {
                return Err(Elsewhere::Larger);
            }
            gone.evict(shard, claim.recursive);
        }
        Ok(Fit::Kept)
    }

    /// Evicts one entry from a shard that has more than `len`, if there is one.
    pub(super) fn evict_from_larger(&self, len: usize, gone: &mut Departures<'_, K, V>) -> bool {
        let first = self.core.next_donor.fetch_add(1, Relaxed) as usize;
        let numbers = (0..self.core.shard_count())
            .map(|step| first.wrapping_add(step) & self.core.shard_mask);
        numbers
            .filter_map(|number| self.shards[number].get())
            .any(|lock| {
                let mut shard = lock.write();
                let larger = shard.kept.len() > len;
                if larger {
                    gone.evict(&mut shard, false);
                }
                larger
            })
    }

    /// Puts an entry where room was made for it. One that fits nowhere comes back, to be dropped
    /// after the lock.
    pub(super) fn place(
        &self,
        number: usize,
        shard: &mut Shard<K, V>,
        entry: Entry<K, V>,
        claim: Claim,
        fit: Fit,
        gone: &mut Departures<'_, K, V>,
    ) -> Option<Entry<K, V>> {
        match fit {
            Fit::Nowhere => {
                // Its `Drop` may call the function, and need the room.
                self.core.release(&mut gone.held);
                return Some(entry);
            }
            Fit::Borrowed => {
                self.core.release(&mut gone.held);
                self.borrow(number, shard, |annex| {
                    annex.insert_entry(entry, &self.core.settings.lifetimes)
                });
            }
            Fit::Kept => {
                let expires = entry.times.is_some();
                shard.keep(entry, claim, &self.core.settings.lifetimes);
                (gone.held.entries, gone.held.weight) = (0, 0);
                if expires {
                    self.core.note_quiet_until(number, shard.kept.quiet_until());
                }
            }
        }
        None
    }
}
