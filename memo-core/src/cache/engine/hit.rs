//! Reads: no allocation, and no write to memory that another thread uses.

use super::shard::{Place, Shard};
use super::{Core, Engine, Hash};
use crate::cache::expiry::Age;
use crate::cache::meter::Tally;
use crate::cache::telemetry::{Telemetry, event};
use crate::key::query::Lookup;
use crate::raw::{Lease, ReadGuard};

impl<K, V: Clone> Engine<K, V> {
    /// A fresh value. `None` proves nothing: this thread may be unable to read just now.
    #[inline]
    pub(super) fn hit(&self, hash: Hash, query: impl Lookup<Stored = K>) -> Option<V> {
        let shard = self.shards.get(self.shard_of(hash))?.get()?.read()?;
        let found = shard
            .kept
            .find_value(hash.in_shard(), |key| query.matches(key));
        match found {
            Some((_, mark, value)) if mark.hit_simply() => {
                let value = value.clone();
                self.count_hit(shard);
                Some(value)
            }
            Some((slot, ..)) => self.hit_checked(shard, Place::Kept(slot)),
            None => self.hit_borrowed(shard, hash, query),
        }
    }

    #[inline]
    fn count_hit(&self, shard: ReadGuard<'_, Shard<K, V>>) -> u64 {
        let tally = self.core.meter.tally(shard.thread());
        drop(shard);
        let hits = tally.hits.add(1);
        self.report_hit(tally, hits);
        hits
    }

    #[inline]
    fn report_hit(&self, tally: &Tally, hits: u64) {
        if Telemetry::publishes_hit(hits) {
            self.core.meter.publish(tally);
        }
        event!(trace, self.core.meter.telemetry, "hit");
    }

    #[inline(never)]
    fn hit_borrowed(
        &self,
        shard: ReadGuard<'_, Shard<K, V>>,
        hash: Hash,
        query: impl Lookup<Stored = K>,
    ) -> Option<V> {
        let annex = &shard.annex.as_ref()?.table;
        let (slot, ..) = annex.find_value(hash.in_shard(), |key| query.matches(key))?;
        self.hit_checked(shard, Place::Borrowed(slot))
    }

    #[inline(never)]
    fn hit_checked(&self, shard: ReadGuard<'_, Shard<K, V>>, place: Place) -> Option<V> {
        let now = match shard.times(place) {
            Some(times) => times.use_if_fresh(&self.core.clock, &self.core.settings.lifetimes)?,
            None => 0,
        };
        let value = shard.use_value(place)?.clone();
        let hits = self.count_hit(shard);
        self.reclaim_now_and_then(hits, || now);
        Some(value)
    }

    /// A value that has not expired, counted as a hit or a miss.
    #[inline]
    pub(crate) fn get(&self, query: impl Lookup<Stored = K>) -> Option<V> {
        let hash = self.core.hash(query);
        self.hit(hash, query)
            .or_else(|| self.get_slowly(hash, query))
    }

    #[inline(never)]
    fn get_slowly(&self, hash: Hash, query: impl Lookup<Stored = K>) -> Option<V> {
        let value = self.read(hash, query, |shard, place| {
            self.use_live_value(shard, place).cloned()
        });
        let count = self.core.meter.count(|tally| match value {
            Some(_) => tally.hits.add(1),
            None => tally.misses.add(1),
        });
        self.reclaim_now_and_then(count, || self.core.clock.now());
        value
    }

    /// A value that has not expired. Looking does not count as a use.
    pub(crate) fn peek(&self, query: impl Lookup<Stored = K>) -> Option<V> {
        self.read(self.core.hash(query), query, |shard, place| {
            self.live_entry(shard, place)
                .map(|(_, value)| value.clone())
        })
    }

    #[inline]
    fn read(
        &self,
        hash: Hash,
        query: impl Lookup<Stored = K>,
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
        if let Some(times) = shard.times(place) {
            times.touch(self.core.clock.now(), &self.core.settings.lifetimes);
        }
        shard.use_value(place)
    }
}
