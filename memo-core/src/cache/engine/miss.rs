//! From a miss to one of three things: an answer after all, a flight to run, or a wait.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::TypeId;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::hit::Glance;
use super::shard::{Place, Shard};
use super::{Engine, Hash};
use crate::cache::expiry::Age;
use crate::cache::flight::alarm::{Alarm, Bell};
use crate::cache::flight::{Audience, Ending, FlightId, Turn, Waiter};
use crate::cache::outcome::{Answer, Outcome, Status, deliver};
use crate::cache::table::Slot;
use crate::cache::telemetry::event;
use crate::key::query::Query;
use crate::raw::{self, Backoff, Lease};

/// What a quick look that found nothing passes on.
pub struct NoHit {
    hash: Hash,
    look_again: bool,
}

pub enum Start<'a, K, V, R> {
    Done((R, Status)),
    Miss(Miss<'a, K, V>),
}

/// A call that the cache could not answer at once. It no longer borrows the arguments, so the body
/// can have them.
pub struct Miss<'a, K, V> {
    /// `None` if the call has nothing to do with the cache.
    pub(super) engine: Option<&'a Engine<K, V>>,
    pub(super) hash: Hash,
    pub(super) same: fn(&K, &K) -> bool,
    /// The flight that this call is a runner of. Without one its result is not stored.
    pub(super) flight: Option<FlightId>,
    waiting: Option<Box<Waiting<K, V>>>,
    /// An explicit refresh, which wants its own result even if that is an error.
    pub(super) forced: bool,
}

struct Waiting<K, V> {
    key: K,
    waiter: Waiter<V>,
    alarm: Option<Alarm>,
}

/// How an attempt treats a flight that is already under way.
#[derive(Clone, Copy)]
enum Manner {
    /// Waits for it. Holds the time at which the call first had to wait, if it has.
    Wait(Option<u64>),
    RunBeside,
    Supersede,
}

type Found<V> = Option<(Answer<V>, Status)>;

impl<K, V: Clone> Engine<K, V> {
    /// The first step of a call, apart from the second so that a hit stays in registers.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn try_hit(&self, query: &impl Query<Stored = K>) -> Result<V, NoHit> {
        let hash = self.core.hash(query);
        match self.first_look(hash, query) {
            Glance::Hit(value, _) => Ok(value),
            Glance::Absent => Err(NoHit {
                hash,
                look_again: false,
            }),
            Glance::Unsure => Err(NoHit {
                hash,
                look_again: true,
            }),
        }
    }

    #[inline(never)]
    pub(crate) fn start<R, Q, O>(&self, no_hit: NoHit, query: &Q, outcome: &O) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        if no_hit.look_again
            && let Some(value) = self.second_look(no_hit.hash, query)
        {
            return Start::Done((outcome.wrap(value), Status::Hit));
        }
        self.start_slowly(no_hit.hash, query, outcome, Manner::Wait(None))
    }

    /// Starts a run whatever the cache holds.
    pub(crate) fn start_refresh<R, Q, O>(&self, query: &Q, outcome: &O) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        self.start_slowly(self.core.hash(query), query, outcome, Manner::Supersede)
    }

    #[inline(never)]
    fn start_slowly<R, Q, O>(
        &self,
        hash: Hash,
        query: &Q,
        outcome: &O,
        manner: Manner,
    ) -> Start<'_, K, V, R>
    where
        Q: Query<Stored = K>,
        O: Outcome<R, Value = V>,
    {
        if Lease::new().holds_a_lock() {
            return Start::Miss(Miss::bypass());
        }
        let forced = matches!(manner, Manner::Supersede);
        let miss = |flight| Miss {
            engine: Some(self),
            hash,
            same: Q::same,
            flight,
            waiting: None,
            forced,
        };
        let key = match self.lead(hash, query.store(), |key| query.matches(key)) {
            Ok(flight) => return Start::Miss(miss(Some(flight))),
            Err(key) => key,
        };
        let mut miss = miss(None);
        match miss.attempt(self, key, manner, outcome.error_type()) {
            Some((answer, status)) => Start::Done((deliver(outcome, answer), status)),
            None => Start::Miss(miss),
        }
    }

    /// Starts a flight if the key has neither an entry nor a flight, as is usual.
    #[inline(always)]
    fn lead(&self, hash: Hash, key: K, matches: impl Fn(&K) -> bool) -> Result<FlightId, K> {
        let mut shard = self.shard_for(hash).write();
        let hash = hash.in_shard();
        let is_new =
            shard.flights.find(hash, &matches).is_none() && shard.find(hash, matches).is_none();
        if is_new {
            Ok(shard.flights.start(hash, key, false))
        } else {
            Err(key)
        }
    }

    /// The entry at a place, if it can answer a call without a run.
    fn answer_from(
        &self,
        shard: &Shard<K, V>,
        place: Place,
        in_flight: bool,
        error_type: Option<TypeId>,
    ) -> Found<V> {
        let age = self.age(shard, place);
        if let Slot::Error { error, .. } = shard.slot(place) {
            return (age == Age::Fresh && error.is(error_type)).then(|| {
                self.touch(shard, place);
                shard.record_use(place);
                (Answer::Error(error.clone()), Status::Hit)
            });
        }
        let resting = || {
            shard
                .times(place)
                .is_some_and(|times| times.is_resting(self.core.clock.now()))
        };
        let (value, status) = match age {
            Age::Fresh => (self.use_live_value(shard, place), Status::Hit),
            Age::Due if in_flight || resting() => (self.use_live_value(shard, place), Status::Hit),
            Age::Stale if resting() => (shard.use_value(place), Status::Stale),
            _ => return None,
        };
        Some((Answer::Value(value?.clone()), status))
    }
}

impl<K, V> Miss<'_, K, V> {
    /// A call that runs its body and leaves the cache alone.
    #[inline]
    pub fn bypass() -> Self {
        Self {
            engine: None,
            hash: Hash(0),
            same: |_, _| false,
            flight: None,
            waiting: None,
            forced: false,
        }
    }
}

impl<K, V: Clone> Miss<'_, K, V> {
    /// Handles every case. With no answer, the call is left running or waiting.
    #[inline(never)]
    fn attempt(
        &mut self,
        engine: &Engine<K, V>,
        key: K,
        manner: Manner,
        error_type: Option<TypeId>,
    ) -> Found<V> {
        let (hash, same) = (self.hash.in_shard(), self.same);
        let matches = |stored: &K| same(&key, stored);
        let _superseded;
        let mut shard = engine.shard_for(self.hash).write();
        if self.forced {
            _superseded = shard.flights.cancel(hash, matches);
        }
        let running = shard.flights.find(hash, matches);
        let older = shard.find(hash, matches);
        if let Some(place) = older.filter(|_| !self.forced)
            && let Some(found) = engine.answer_from(&shard, place, running.is_some(), error_type)
        {
            drop(shard);
            engine.core.meter.count(|tally| tally.hits.add(1));
            return Some(found);
        }
        match (
            running.and_then(|id| shard.flights.get_mut(hash, id)),
            manner,
        ) {
            (Some(flight), Manner::Wait(since)) if engine.core.settings.max_wait != Some(0) => {
                let seat = flight
                    .audience
                    .get_or_insert_with(Audience::new)
                    .seat(flight.id);
                drop(shard);
                // A call that would wait for itself runs the body beside the flight, unrecorded.
                let waiter = seat.wait(since.unwrap_or_else(raw::now))?;
                self.waiting = Some(Box::new(Waiting {
                    key,
                    waiter,
                    alarm: None,
                }));
            }
            (Some(flight), _) => {
                flight.runners += 1;
                self.flight = Some(flight.id);
            }
            (None, _) => self.flight = Some(shard.flights.start(hash, key, older.is_some())),
        }
        None
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Ready with an answer, or with none when the call is to run the body. `sleep` arranges the
    /// next poll for a time, and says whether it could.
    fn poll_wait(
        &mut self,
        waker: &Waker,
        error_type: Option<TypeId>,
        mut sleep: impl FnMut(&mut Option<Alarm>, FlightId, u64) -> bool,
    ) -> Poll<Found<V>> {
        while let (Some(engine), Some(mut waiting)) = (self.engine, self.waiting.take()) {
            let core = &engine.core;
            let manner = match waiting
                .waiter
                .poll(waker, &core.pace, core.settings.max_wait)
            {
                Turn::Ended(Ending::Served(Answer::Error(error))) if !error.is(error_type) => {
                    Manner::RunBeside
                }
                Turn::Ended(Ending::Served(answer)) => {
                    core.meter.count(|tally| tally.waits.add(1));
                    event!(trace, core.meter.telemetry, "joined another caller's run");
                    return Poll::Ready(Some((answer.clone(), Status::Joined)));
                }
                Turn::Ended(Ending::NotKept) => Manner::RunBeside,
                Turn::Ended(Ending::Abandoned) => Manner::Wait(Some(waiting.waiter.since)),
                Turn::Sleep(until) if sleep(&mut waiting.alarm, waiting.waiter.id, until) => {
                    self.waiting = Some(waiting);
                    return Poll::Pending;
                }
                Turn::Sleep(_) | Turn::Compute => {
                    event!(
                        debug,
                        core.meter.telemetry,
                        "stopped waiting for another caller's run"
                    );
                    Manner::RunBeside
                }
            };
            let Waiting { key, waiter, alarm } = *waiting;
            drop((waiter, alarm));
            if let Some(found) = self.attempt(engine, key, manner, error_type) {
                return Poll::Ready(Some(found));
            }
        }
        Poll::Ready(None)
    }

    /// Waits as a task.
    #[cold]
    pub(super) fn poll_for_answer(
        &mut self,
        waker: &Waker,
        error_type: Option<TypeId>,
    ) -> Poll<Found<V>> {
        self.poll_wait(waker, error_type, |alarm, waiter, until| {
            *alarm = Alarm::set(alarm.take(), until, waiter, waker);
            alarm.is_some()
        })
    }

    /// Waits as a thread.
    #[cold]
    pub(super) fn block_for_answer(&mut self, error_type: Option<TypeId>) -> Found<V> {
        // Many bodies end sooner than a thread can fall asleep and wake.
        let mut backoff = Backoff::default();
        while backoff.is_spinning() && self.waiting.as_ref().is_some_and(|w| !w.waiter.has_ended())
        {
            backoff.pause();
        }
        let bell = Arc::new(Bell::default());
        let waker = Waker::from(bell.clone());
        loop {
            let sleep = |_: &mut _, _, until| bell.sleep_until(until);
            if let Poll::Ready(found) = self.poll_wait(&waker, error_type, sleep) {
                return found;
            }
        }
    }
}
