//! Single flight: the computations in progress, and how others wait for them.

use std::num::NonZeroU64;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;

pub(super) use loan::Loan;
pub(crate) use loan::Repay;
pub(super) use pace::{Pace, Stopwatch};
pub(super) use room::{Audience, Ending, Turn, Waiter};

#[cfg_attr(target_family = "wasm", path = "alarm_wasm.rs")]
pub(super) mod alarm;
mod cycles;
mod loan;
mod pace;
mod room;
pub(super) mod stack;

/// Unique in the process. Waiters have one too.
pub(super) type FlightId = NonZeroU64;

/// Shards take ids in blocks, so that a miss writes no counter that others share.
const ID_BLOCK: u64 = 1 << 12;

/// The first of a new block of ids.
#[cold]
fn new_ids() -> FlightId {
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
    FlightId::MIN.saturating_add(NEXT_BLOCK.fetch_add(ID_BLOCK, Relaxed))
}

/// A key that is being computed. Removing it from its shard is what cancels it: a runner stores
/// its result only if it finds its own flight still there.
pub(super) struct Flight<K, V> {
    pub id: FlightId,
    pub key: K,
    pub hash: u32,
    /// More than one once waiters have given up on the first.
    pub runners: u32,
    /// The cache held an older entry for the key when the flight began.
    pub replaces: bool,
    pub audience: Option<Audience<V>>,
}

/// A shard's flights. Most often there is one at most, which needs no table.
pub(super) struct Flights<K, V> {
    newest: Option<Flight<K, V>>,
    others: HashTable<Flight<K, V>>,
    last_id: u64,
}

/// A 32-bit hash as `hashbrown` wants it: it reads the lowest and the highest bits.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<K, V> Default for Flights<K, V> {
    fn default() -> Self {
        Self {
            newest: None,
            others: HashTable::new(),
            last_id: 0,
        }
    }
}

impl<K, V> Flights<K, V> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.newest.is_none() && self.others.is_empty()
    }

    #[inline]
    pub fn start(&mut self, hash: u32, key: K, replaces: bool) -> FlightId {
        let next = FlightId::MIN.saturating_add(self.last_id);
        let id = if self.last_id.is_multiple_of(ID_BLOCK) {
            new_ids()
        } else {
            next
        };
        self.last_id = id.get();
        if self.newest.is_some() {
            self.make_way();
        }
        self.newest.get_or_insert(Flight {
            id,
            key,
            hash,
            runners: 1,
            replaces,
            audience: None,
        });
        id
    }

    #[inline(never)]
    fn make_way(&mut self) {
        if let Some(flight) = self.newest.take() {
            self.others
                .insert_unique(spread(flight.hash), flight, |other| spread(other.hash));
        }
    }

    #[inline]
    pub fn get(&self, hash: u32, id: FlightId) -> Option<&Flight<K, V>> {
        let wanted = |flight: &&Flight<K, V>| flight.id == id;
        self.newest
            .as_ref()
            .filter(wanted)
            .or_else(|| self.others.find(spread(hash), |flight| wanted(&flight)))
    }

    pub fn get_mut(&mut self, hash: u32, id: FlightId) -> Option<&mut Flight<K, V>> {
        let newest = self.newest.as_mut().filter(|flight| flight.id == id);
        newest.or_else(|| self.others.find_mut(spread(hash), |flight| flight.id == id))
    }

    /// The flight for a key.
    #[inline]
    pub fn find(&self, hash: u32, matches: impl Fn(&K) -> bool) -> Option<FlightId> {
        let wanted = |flight: &Flight<K, V>| flight.hash == hash && matches(&flight.key);
        match &self.newest {
            Some(flight) if wanted(flight) => Some(flight.id),
            _ if self.others.is_empty() => None,
            _ => self
                .others
                .find(spread(hash), wanted)
                .map(|flight| flight.id),
        }
    }

    #[inline(always)]
    pub fn take(&mut self, hash: u32, id: FlightId) -> Option<Flight<K, V>> {
        if self.newest.as_ref().is_some_and(|flight| flight.id == id) {
            return self.newest.take();
        }
        Some(
            self.others
                .find_entry(spread(hash), |flight| flight.id == id)
                .ok()?
                .remove()
                .0,
        )
    }

    pub fn shrink_to_fit(&mut self) {
        self.others.shrink_to_fit(|flight| spread(flight.hash));
    }

    pub fn cancel(&mut self, hash: u32, matches: impl Fn(&K) -> bool) -> Option<Flight<K, V>> {
        self.take(hash, self.find(hash, matches)?)
    }
}
