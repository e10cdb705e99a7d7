//! Where callers wait for a flight. Threads and tasks run the same polling code.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::cycles::Edges;
use super::{FlightId, Pace, new_ids};
use crate::cache::outcome::Answer;
use crate::raw;

/// Nobody waits longer than this for one call, however many flights it sees.
const LONGEST_WAIT: u64 = 60_000_000_000;
/// Waiters look at the pace again at least this long apart, since other runs may have taught it.
const LEAST_NAP: u64 = 25_000_000;

/// How a flight ended, for those who waited.
pub enum Ending<V> {
    Served(Answer<V>),
    /// There is a result, but not one to share. Waiting again would queue through failures.
    NotKept,
    /// The runner panicked or was cancelled, or the key was invalidated.
    Abandoned,
}

struct Room<V> {
    ending: OnceCell<Ending<V>>,
    seats: Seats,
}

/// The part of a room that does not depend on the type of the value, and so is compiled once.
struct Seats(Mutex<Occupants>);

struct Occupants {
    opened_at: u64,
    is_closed: bool,
    /// How many waiters have left to compute as well.
    helpers: u32,
    wakers: BTreeMap<FlightId, Waker>,
}

impl Seats {
    fn new() -> Self {
        Self(Mutex::new(Occupants {
            opened_at: raw::now(),
            is_closed: false,
            helpers: 0,
            wakers: BTreeMap::new(),
        }))
    }

    fn close(&self) {
        let mut occupants = self.0.lock();
        occupants.is_closed = true;
        let wakers = mem::take(&mut occupants.wakers);
        drop(occupants);
        wakers.into_values().for_each(Waker::wake);
    }

    /// The time until which the waiter sleeps, if it is to go on waiting.
    fn sit(
        &self,
        waiter: FlightId,
        since: u64,
        waker: &Waker,
        pace: &Pace,
        max_wait: Option<u64>,
    ) -> Option<u64> {
        let _replaced;
        let mut occupants = self.0.lock();
        let now = raw::now();
        let mut wake_at = since.saturating_add(max_wait.unwrap_or(LONGEST_WAIT));
        if max_wait.is_none() {
            let intervals = (2_u64 << occupants.helpers.min(32)) - 1;
            let helper_at = occupants
                .opened_at
                .saturating_add(pace.patience().saturating_mul(intervals));
            occupants.helpers += u32::from(now >= helper_at);
            wake_at = wake_at
                .min(helper_at)
                .min(now + LEAST_NAP.max((now - since) / 4));
        }
        if occupants.is_closed || now >= wake_at {
            return None;
        }
        _replaced = occupants.wakers.insert(waiter, waker.clone());
        Some(wake_at)
    }

    fn leave(&self, waiter: FlightId) {
        let waker = self.0.lock().wakers.remove(&waiter);
        drop(waker);
    }
}

/// The runner's side of a room. Dropping it wakes everyone, so it is never dropped under a lock.
pub struct Audience<V>(Arc<Room<V>>);

impl<V> Audience<V> {
    pub fn new() -> Self {
        Self(Arc::new(Room {
            ending: OnceCell::new(),
            seats: Seats::new(),
        }))
    }

    pub fn end(self, ending: Ending<V>) {
        let _ = self.0.ending.set(ending);
    }

    pub fn seat(&self, flight: FlightId) -> Seat<V> {
        Seat {
            room: self.0.clone(),
            flight,
        }
    }
}

impl<V> Drop for Audience<V> {
    fn drop(&mut self) {
        let _ = self.0.ending.set(Ending::Abandoned);
        self.0.seats.close();
    }
}

/// A place in a room, taken under the shard's lock.
pub struct Seat<V> {
    room: Arc<Room<V>>,
    flight: FlightId,
}

impl<V> Seat<V> {
    /// Starts to wait, unless that would close a cycle. `since` is when the call first had to.
    pub fn wait(self, since: u64) -> Option<Waiter<V>> {
        let id = new_ids();
        let _edges = Edges::add(id, self.flight)?;
        Some(Waiter {
            room: self.room,
            id,
            since,
            _edges,
        })
    }
}

pub struct Waiter<V> {
    room: Arc<Room<V>>,
    pub id: FlightId,
    pub since: u64,
    _edges: Edges,
}

/// What a waiter does next.
pub enum Turn<'a, V> {
    Ended(&'a Ending<V>),
    /// It has waited long enough.
    Compute,
    /// Poll again when woken, or at this time.
    Sleep(u64),
}

impl<V> Waiter<V> {
    pub fn has_ended(&self) -> bool {
        self.room.ending.get().is_some()
    }

    pub fn poll(&self, waker: &Waker, pace: &Pace, max_wait: Option<u64>) -> Turn<'_, V> {
        match self
            .room
            .seats
            .sit(self.id, self.since, waker, pace, max_wait)
        {
            Some(until) => Turn::Sleep(until),
            // The ending is set before the room closes.
            None => self.room.ending.get().map_or(Turn::Compute, Turn::Ended),
        }
    }
}

impl<V> Drop for Waiter<V> {
    fn drop(&mut self) {
        self.room.seats.leave(self.id);
    }
}
