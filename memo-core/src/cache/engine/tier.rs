//! What a slower tier behind the cache needs: to answer a miss in place of its body, with a value
//! that has an age already. Times are nanoseconds.

use super::admit::Fit;
use super::departures::Departures;

use super::{Engine, Miss};
use crate::cache::Cause;
use crate::cache::expiry::{Age, Lifetimes, NEVER, ORIGIN, Times};
use crate::cache::flight::Ending;
use crate::cache::outcome::Answer;

use crate::cache::table::{Entry, Slot};
use crate::raw::Lease;

/// The options that the tier follows too.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    /// No value is older than this, whatever time it was given when it was stored.
    pub longest_ttl: u64,
    pub lifetimes: Lifetimes,
    pub max_wait: Option<u64>,
}

/// Where a value stands in its life.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub ttl: u64,
    pub age: u64,
    pub unused_for: u64,
}

impl Life {
    /// That of a value which is in use now.
    pub fn at_age(ttl: u64, age: u64) -> Life {
        let unused_for = 0;
        Life {
            ttl,
            age,
            unused_for,
        }
    }

    fn times(self, now: u64, lifetimes: &Lifetimes) -> Times {
        let times = Times::of_value(now.saturating_sub(self.age), self.ttl, lifetimes);
        times.touch(now.saturating_sub(self.unused_for), lifetimes);
        times
    }

    pub fn stage(self, lifetimes: &Lifetimes) -> Age {
        self.times(ORIGIN, lifetimes).age(ORIGIN, lifetimes)
    }

    /// How long the value can still be of use, if only in place of an error.
    pub fn remaining(self, lifetimes: &Lifetimes) -> u64 {
        let dead_at = self.times(ORIGIN, lifetimes).dead_at(lifetimes);
        dead_at.saturating_sub(ORIGIN)
    }
}

/// A value from the tier.
pub(crate) struct Recalled<V> {
    pub value: V,
    pub life: Life,
    /// If it is due for a refresh, none is tried for this long.
    pub rest: u64,
}

impl<K, V> Engine<K, V> {
    pub(crate) fn terms(&self) -> Terms {
        let settings = &self.core.settings;
        Terms {
            longest_ttl: self.hooks.ttl_of.as_ref().map_or(settings.ttl, |_| NEVER),
            lifetimes: settings.lifetimes,
            max_wait: settings.max_wait,
        }
    }
}

impl<K, V: Clone> Miss<'_, K, V> {
    /// False for a call that is to leave the cache alone, as one that re-enters its own key is.
    pub(crate) fn is_in_flight(&self) -> bool {
        self.flight.is_some()
    }

    /// How long the call may wait for a run of its key that it did not find in flight. One that runs
    /// beside another has had its wait.
    pub(crate) fn patience(&self) -> u64 {
        let alone = self.engine.zip(self.flight).filter(|&(engine, id)| {
            let _lease = Lease::new();
            let shard = engine.shard_for(self.hash).read();
            let flight = shard
                .as_ref()
                .and_then(|shard| shard.flights.get(self.hash.in_shard(), id));
            flight.is_none_or(|flight| flight.runners == 1)
        });
        alone.map_or(0, |(Engine { core, .. }, _)| {
            core.settings
                .max_wait
                .unwrap_or_else(|| core.pace.patience())
        })
    }

    /// Ends the flight with `recalled` in place of a run. Returns the value, and whether the flight
    /// had not been cancelled.
    pub(crate) fn answer_with(&mut self, key: K, recalled: Recalled<V>) -> (V, bool) {
        let value = recalled.value.clone();
        let was_in_flight = self.hold_meanwhile(key, recalled);
        if let Some(engine) = self.engine {
            let mut gone = Departures::new(engine);
            let served = || Ending::Served(Answer::Value(value.clone()));
            self.leave_with(engine.shard_for(self.hash).write(), &mut gone, served);
        }
        (value, was_in_flight)
    }

    /// Makes `recalled` the entry that this call's run is to replace. False if it was cancelled.
    pub(crate) fn hold_meanwhile(&mut self, key: K, recalled: Recalled<V>) -> bool {
        let (Some(engine), Some(id)) = (self.engine, self.flight) else {
            return false;
        };
        let Recalled { value, life, rest } = recalled;
        let claim = engine.core.untimed_claim(engine.weigh(&key, &value));
        let lifetimes = &engine.core.settings.lifetimes;
        let now = (engine.core.values_expire && lifetimes.limit(life.ttl))
            .then(|| engine.core.clock.now());
        let times = now.map(|now| {
            let times = life.times(now, lifetimes);
            times.rest_until(now.saturating_add(rest));
            times
        });
        let (hash, number) = (self.hash.in_shard(), engine.shard_of(self.hash));
        let mut gone = Departures::new(engine);
        let mut make_way = |shard: &mut _, gone: &mut Departures<'_, K, V>| {
            let older = self.older_entry(shard, id);
            if let Some(Some(place)) = older {
                gone.supersede(shard, place, Cause::Replaced);
            }
            older.is_some()
        };
        let room = engine.lock_with_room(
            number,
            claim,
            times.as_ref().zip(now),
            &mut gone,
            &mut make_way,
        );
        let Some((mut shard, fit)) = room else {
            return false;
        };
        let flight = shard.flights.get_mut(hash, id);
        flight.expect("it was found under this lock").replaces = true;
        let fit = match engine.core.is_paused() {
            true => Fit::Nowhere,
            false => fit,
        };
        let slot = Slot::value(hash, key, value);
        let entry = Entry { slot, times };
        let unkept = engine.place(number, &mut shard, entry, claim, fit, &mut gone);
        drop(shard);
        drop(unkept);
        true
    }
}
