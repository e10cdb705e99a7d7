//! What a slower tier behind the cache needs: to answer a miss in place of its body, with a value
//! that has an age already. Times are nanoseconds.

use super::admit::Admission;
use super::commit::Source;
use super::shard::Shard;
use super::{Engine, Miss};
use crate::cache::expiry::{Age, Lifetimes, NEVER, ORIGIN, Times};
use crate::cache::outcome::Answer;
use crate::cache::table::Slot;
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
    pub(crate) fn is_reserved(&self) -> bool {
        self.run.is_reserved
    }

    /// Makes [`accepted_ttl`](Self::accepted_ttl) work.
    pub(crate) fn note_verdict(&mut self) {
        self.extra();
    }

    /// The time to live of the value that the body gave, unless `cache_if` refused it. The tier uses
    /// these verdicts, since asking the hooks again might give others.
    pub(crate) fn accepted_ttl(&self) -> Option<u64> {
        self.extra.as_ref()?.accepted_ttl
    }

    /// How long the call may wait for a run of its key in another process. One that runs beside
    /// another has had its wait.
    pub(crate) fn patience(&self) -> u64 {
        let Some(engine) = self.engine.filter(|_| self.run.is_reserved) else {
            return 0;
        };
        let (core, load, _lease) = (&engine.core, self.run.reservation, Lease::new());
        if let Some(shard) = engine.typed_shard(core.shard_of(load.hash)).read()
            && Shard::holds(&*shard, load)
            && let Slot::SharedLoad { shared, .. } = shard.table.slot(load.slot)
            && shared.callers.runners > 1
        {
            return 0;
        }
        core.settings.max_wait.unwrap_or_else(|| core.patience())
    }

    /// Ends the load with `recalled` in place of a run. Returns the value, and whether the load had
    /// not been cancelled.
    pub(crate) fn answer_with(&mut self, key: K, recalled: Recalled<V>) -> (V, bool) {
        let Some((engine, mut admission)) = self.admission(&key, &recalled) else {
            return (recalled.value, false);
        };
        let value = recalled.value;
        let was_running = self.commit(
            engine,
            &mut admission,
            Answer::Value(value.clone()),
            Answer::Value(&value),
        );
        (value, was_running)
    }

    /// Makes `recalled` the entry that this call's run is to replace.
    pub(crate) fn hold_meanwhile(&mut self, key: K, recalled: Recalled<V>) {
        if let Some((engine, mut admission)) = self.admission(&key, &recalled) {
            let source = Source::Beside(self.run.reservation, key);
            engine.commit(
                source,
                self.same,
                &mut admission,
                Answer::Value(recalled.value),
                None,
            );
        }
    }
}

impl<'a, K, V: Clone> Miss<'a, K, V> {
    fn admission(&self, key: &K, recalled: &Recalled<V>) -> Option<(&'a Engine<K, V>, Admission)> {
        let engine = self.engine.filter(|_| self.run.is_reserved)?;
        let (core, Recalled { value, life, rest }) = (&engine.core, recalled);
        let mut admission =
            Admission::new(self.run.reservation.hash, core.run_time.typical(), true);
        admission.weight = engine.weigh(key, value);
        let lifetimes = &core.settings.lifetimes;
        if core.values_expire && lifetimes.limit(life.ttl) {
            let now = core.clock.now();
            let times = life.times(now, lifetimes);
            times.rest_until(now.saturating_add(*rest));
            (admission.now, admission.times) = (Some(now), Some(times));
        }
        Some((engine, admission))
    }
}
