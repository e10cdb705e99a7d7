//! Reads: no allocation, and no write to memory that another thread uses.

use super::shard::{Place, Shard};
use super::{Core, Engine, Hash};
use crate::cache::Policy;
use crate::cache::expiry::Age;
use crate::cache::meter::Tally;
use crate::cache::table::{Mark, Slot, Table};
use crate::cache::telemetry::{Telemetry, event};
use crate::hint::cold_path;
use crate::key::query::Lookup;
use crate::raw::{Lease, Lock};

pub(super) enum Glance<V> {
    /// With this thread's count of hits.
    Hit(V, u64),
    Absent,
    Unsure,
}

impl<K, V: Clone> Engine<K, V> {
    /// The part of a lookup that is inlined into its caller.
    #[inline(always)]
    pub(super) fn first_look(&self, hash: Hash, query: &impl Lookup<Stored = K>) -> Glance<V> {
        if self.core.checks_hits {
            cold_path();
            return Glance::Unsure;
        }
        self.glance(hash, query, |_, _, mark| mark.hit_simply())
    }

    /// A fresh value. `None` proves nothing: this thread may be unable to read just now.
    #[inline(always)]
    pub(super) fn second_look(&self, hash: Hash, query: &impl Lookup<Stored = K>) -> Option<V> {
        let Core {
            clock, settings, ..
        } = &self.core;
        if self.core.values_expire && settings.policy != Policy::Lru {
            let now = clock.coarse_now();
            let is_fresh = |table: &Table<K, V>, slot, mark: &Mark| {
                mark.is_used()
                    && table
                        .times(slot)
                        .is_some_and(|times| times.is_surely_fresh(now, &settings.lifetimes))
            };
            match self.glance(hash, query, is_fresh) {
                Glance::Hit(value, hits) => {
                    self.reclaim_now_and_then(hits, || now);
                    return Some(value);
                }
                Glance::Absent => return None,
                Glance::Unsure => {}
            }
        }
        self.search(hash, query)
    }

    /// The usual hit, in straight-line code. `is_simple` says that it needs no more than that.
    #[inline(always)]
    fn glance(
        &self,
        hash: Hash,
        query: &impl Lookup<Stored = K>,
        is_simple: impl FnOnce(&Table<K, V>, u32, &Mark) -> bool,
    ) -> Glance<V> {
        if let Some(shard) = self.shards[self.shard_of(hash)]
            .get()
            .and_then(Lock::read_at_once)
        {
            if let Some((
                slot,
                Slot::Value {
                    mark, key, value, ..
                },
            )) = shard.kept.guess(hash.in_shard())
                && query.matches(key)
                && is_simple(&shard.kept, slot, mark)
                && let Some(tally) = self.core.meter.existing_tally(shard.thread())
            {
                let value = value.clone();
                drop(shard);
                let hits = tally.hits.add(1);
                self.report_hit(tally, hits);
                return Glance::Hit(value, hits);
            }
            cold_path();
            if shard.annex.is_none() && shard.kept.rules_out(hash.in_shard()) {
                return Glance::Absent;
            }
        }
        cold_path();
        Glance::Unsure
    }

    #[inline(never)]
    fn search(&self, hash: Hash, query: &impl Lookup<Stored = K>) -> Option<V> {
        let shard = self.shards[self.shard_of(hash)].get()?.read()?;
        let matches = |key: &K| query.matches(key);
        let (mut table, mut order) = (&shard.kept, Some(&shard.order));
        let mut found = table.find_value(hash.in_shard(), matches);
        if found.is_none() {
            (table, order) = (&shard.annex.as_ref()?.table, None);
            found = table.find_value(hash.in_shard(), matches);
        }
        let (slot, mark, value) = found?;
        let mut now = 0;
        if let Some(times) = table.times(slot) {
            now = times.use_if_fresh(&self.core.clock, &self.core.settings.lifetimes)?;
        }
        order.inspect(|order| order.hit(slot));
        mark.hit();
        let (value, tally) = (value.clone(), self.core.meter.tally(shard.thread()));
        drop(shard);
        let hits = tally.hits.add(1);
        self.report_hit(tally, hits);
        self.reclaim_now_and_then(hits, || now);
        Some(value)
    }

    #[inline]
    fn report_hit(&self, tally: &Tally, hits: u64) {
        if Telemetry::publishes_hit(hits) {
            self.core.meter.publish(tally);
        }
        event!(trace, self.core.meter.telemetry, "hit");
    }

    /// A value that has not expired, counted as a hit or a miss.
    #[inline(always)]
    pub(crate) fn get(&self, query: &impl Lookup<Stored = K>) -> Option<V> {
        let hash = self.core.hash(query);
        match self.first_look(hash, query) {
            Glance::Hit(value, _) => Some(value),
            Glance::Absent => self.count_get(None),
            Glance::Unsure => self.get_slowly(hash, query),
        }
    }

    #[inline(never)]
    fn get_slowly(&self, hash: Hash, query: &impl Lookup<Stored = K>) -> Option<V> {
        self.second_look(hash, query).or_else(|| {
            self.count_get(self.read(hash, query, |shard, place| {
                self.use_live_value(shard, place).cloned()
            }))
        })
    }

    #[inline(never)]
    fn count_get(&self, value: Option<V>) -> Option<V> {
        let count = self.core.meter.count(|tally| match value {
            Some(_) => tally.hits.add(1),
            None => {
                tally.empty_gets.add(1);
                tally.misses.add(1)
            }
        });
        self.reclaim_now_and_then(count, || self.core.clock.now());
        value
    }

    /// A value that has not expired. Looking does not count as a use.
    pub(crate) fn peek(&self, query: &impl Lookup<Stored = K>) -> Option<V> {
        self.read(self.core.hash(query), query, |shard, place| {
            self.live_entry(shard, place)
                .map(|(_, value)| value.clone())
        })
    }

    #[inline(never)]
    fn read(
        &self,
        hash: Hash,
        query: &impl Lookup<Stored = K>,
        look: impl FnOnce(&Shard<K, V>, Place) -> Option<V>,
    ) -> Option<V> {
        let _lease = Lease::new();
        let shard = self.shards[self.shard_of(hash)].get()?.read()?;
        look(
            &shard,
            shard.find(hash.in_shard(), |key| query.matches(key))?,
        )
    }
}

impl<K, V> Engine<K, V> {
    pub(super) fn age(&self, shard: &Shard<K, V>, place: Place) -> Age {
        let Core {
            clock, settings, ..
        } = &self.core;
        shard.times(place).map_or(Age::Fresh, |times| {
            times.age(clock.now(), &settings.lifetimes)
        })
    }

    /// The key and value at a place, unless it holds an error or has expired.
    pub(super) fn live_entry<'a>(
        &self,
        shard: &'a Shard<K, V>,
        place: Place,
    ) -> Option<(&'a K, &'a V)> {
        shard
            .value(place)
            .filter(|_| matches!(self.age(shard, place), Age::Fresh | Age::Due))
    }

    pub(super) fn use_live_value<'a>(&self, shard: &'a Shard<K, V>, place: Place) -> Option<&'a V> {
        self.live_entry(shard, place)?;
        self.touch(shard, place);
        shard.use_value(place)
    }

    /// Starts an entry's `idle` time again.
    pub(super) fn touch(&self, shard: &Shard<K, V>, place: Place) {
        if let Some(times) = shard.times(place) {
            times.touch(self.core.clock.now(), &self.core.settings.lifetimes);
        }
    }
}
