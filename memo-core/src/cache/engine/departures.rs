//! What an operation removes under a lock, to be reported and dropped after it.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::shard::{Place, Shard};
use super::{Core, Engine};
use crate::cache::Cause;
use crate::cache::expiry::Age;
use crate::cache::flight::Flight;
use crate::cache::table::{Entry, Slot, Table};
use crate::cache::telemetry::event;

/// The room that an operation has freed or claimed, and what it has to count.
#[derive(Default)]
pub(super) struct Held {
    pub entries: u64,
    pub weight: u64,
    pub evictions: u64,
    pub expirations: u64,
}

impl Core {
    #[inline]
    pub(super) fn release(&self, held: &mut Held) {
        self.meter.room.entries.release(&mut held.entries);
        if self.settings.max_weight.is_some() {
            self.meter.room.weight.release(&mut held.weight);
        }
    }

    fn settle(&self, held: &mut Held) {
        self.release(held);
        let Held {
            evictions,
            expirations,
            ..
        } = mem::take(held);
        self.meter.count(|tally| {
            tally.evictions.add(evictions);
            tally.expirations.add(expirations);
        });
        if evictions + expirations > 0 {
            event!(
                trace,
                self.meter.telemetry,
                evictions,
                expirations,
                "dropped entries"
            );
        }
    }
}

type Departure<K, V> = (Slot<K, V>, Cause);

/// Declare it before any guard, so that it is dropped after them.
pub(super) struct Departures<'a, K, V> {
    engine: &'a Engine<K, V>,
    pub held: Held,
    /// Most operations remove one entry at most, and need not allocate.
    first: Option<Departure<K, V>>,
    rest: Vec<Departure<K, V>>,
    pub flights: Vec<Flight<K, V>>,
}

impl<'a, K, V> Departures<'a, K, V> {
    #[inline]
    pub fn new(engine: &'a Engine<K, V>) -> Self {
        Self {
            engine,
            held: Held::default(),
            first: None,
            rest: Vec::new(),
            flights: Vec::new(),
        }
    }

    /// Removes an entry and holds on to its room.
    pub fn remove(&mut self, shard: &mut Shard<K, V>, place: Place, cause: Cause) {
        match (place, &mut shard.annex) {
            (Place::Borrowed(slot), Some(annex)) => {
                self.engine.core.meter.room.borrowed.fetch_sub(1, Relaxed);
                self.add(annex.table.remove(slot), cause);
            }
            (Place::Kept(slot) | Place::Borrowed(slot), _) => {
                shard.order.remove(slot);
                self.empty(shard, slot, cause);
            }
        }
    }

    fn empty(&mut self, shard: &mut Shard<K, V>, slot: u32, cause: Cause) {
        self.held.entries += 1;
        self.held.weight += shard.weight(slot);
        self.add(shard.kept.remove(slot), cause);
    }

    /// Like `remove`, but an entry that had expired anyway is reported as such.
    pub fn supersede(&mut self, shard: &mut Shard<K, V>, place: Place, cause: Cause) -> bool {
        let was_live = matches!(self.engine.age(shard, place), Age::Fresh | Age::Due);
        self.remove(shard, place, if was_live { cause } else { Cause::Expired });
        was_live
    }

    pub fn evict(&mut self, shard: &mut Shard<K, V>, recursive: bool) {
        let slot = shard.choose_victim(recursive);
        self.empty(shard, slot, Cause::Evicted);
    }

    /// Takes a whole table that is no longer in a shard. Call it outside the lock.
    pub fn add_table(&mut self, table: Table<K, V>, cause: Cause) {
        self.held.evictions += if cause == Cause::Evicted {
            table.len() as u64
        } else {
            0
        };
        self.engine.core.settle(&mut self.held);
        if let Some(listener) = &self.engine.hooks.on_evict {
            for slot in table.slots() {
                if let Slot::Value { key, value, .. } = slot {
                    listener(key, value, cause);
                }
            }
        }
    }

    /// Takes an entry that is in no table.
    pub fn add(&mut self, Entry { slot, .. }: Entry<K, V>, cause: Cause) {
        self.held.evictions += u64::from(cause == Cause::Evicted);
        self.held.expirations += u64::from(cause == Cause::Expired);
        match self.first {
            None => self.first = Some((slot, cause)),
            Some(_) => self.rest.push((slot, cause)),
        }
    }
}

impl<K, V> Drop for Departures<'_, K, V> {
    fn drop(&mut self) {
        self.engine.core.settle(&mut self.held);
        // Waiters go first, since a listener may be slow.
        self.flights.clear();
        if let Some(listener) = &self.engine.hooks.on_evict {
            for (slot, cause) in self.first.iter().chain(&self.rest) {
                if let Slot::Value { key, value, .. } = slot {
                    listener(key, value, *cause);
                }
            }
        }
    }
}
