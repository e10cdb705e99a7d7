//! The end of a run: store the result or do not, and tell the waiters.

use super::admit::Fit;
use super::departures::Departures;
use super::running::Inside;
use super::shard::{Claim, Place, Shard};
use super::{Core, Engine, Miss};
use crate::cache::Cause;
use crate::cache::expiry::{Age, Times};
use crate::cache::flight::{Audience, Ending, Flight, FlightId};
use crate::cache::outcome::{Answer, Outcome, SharedError, Status};
use crate::cache::policy::Worth;
use crate::cache::table::{Entry, Slot};
use crate::cache::telemetry::event;
use crate::raw::{Lease, WriteGuard};

/// What a run leaves for the policy to know.
#[derive(Clone, Copy)]
struct Run {
    /// Zero if it was not timed.
    nanos: u64,
    recursive: bool,
    /// How many runs this thread has begun.
    number: u64,
}

impl Run {
    #[inline]
    fn claim(self, weight: u64) -> Claim {
        Claim {
            weight,
            worth: Worth::new(self.nanos, weight),
            recursive: self.recursive,
        }
    }
}

impl Core {
    #[inline]
    fn end_run(&self, inside: &Inside) -> Run {
        let (nanos, number) = self
            .meter
            .count(|tally| (inside.stopwatch.stop(tally), tally.misses.get()));
        if let Some(nanos) = nanos {
            self.pace.record(nanos);
            self.meter.telemetry.record_run(nanos);
        }
        // Loans end before the result is stored, so that what comes back cannot evict it.
        let recursive = inside
            .frame
            .conclude(self.identity(), &|| self.lender.lend(self.identity()));
        Run {
            nanos: nanos.unwrap_or(0),
            recursive,
            number,
        }
    }
}

impl<K, V: Clone> Miss<'_, K, V> {
    #[inline(never)]
    pub(super) fn finish<R, O>(
        &mut self,
        inside: Option<Inside>,
        outcome: &O,
        result: R,
    ) -> (R, Status)
    where
        O: Outcome<R, Value = V>,
    {
        let (Some(engine), Some(inside)) = (self.engine, inside) else {
            return (result, Status::Computed);
        };
        // The frame lasts to the end, so that a call back from `Clone` or a hook is seen as re-entry.
        let run = engine.core.end_run(&inside);
        engine.reclaim_now_and_then(run.number, || engine.core.clock.now());
        let Some(flight) = self.flight else {
            return (result, Status::Computed);
        };
        match outcome.value(&result) {
            Some(value) if engine.accepts(value) => self.keep_value(engine, flight, run, value),
            Some(_) => self.discard(engine, flight),
            None => {
                if let Some(stale) = self.fail(engine, flight, run, outcome.share_error(&result)) {
                    event!(
                        debug,
                        engine.core.meter.telemetry,
                        "served the last good value for an error"
                    );
                    return (outcome.wrap(stale), Status::Stale);
                }
            }
        }
        (result, Status::Computed)
    }

    #[inline(always)]
    fn keep_value(&mut self, engine: &Engine<K, V>, id: FlightId, run: Run, value: &V) {
        if engine.core.is_plain {
            let (hash, number, copy) = (
                self.hash.in_shard(),
                engine.shard_of(self.hash),
                value.clone(),
            );
            let mut shard = engine.shard(number).write();
            if shard
                .flights
                .get(hash, id)
                .is_some_and(|flight| !flight.replaces && flight.audience.is_none())
                && !engine.core.is_paused()
                && let Some(way) = engine.plain_way(&shard, run.recursive)
            {
                let Flight { key, .. } = shard.flights.take(hash, id).expect("it was just found");
                self.flight = None;
                return engine.place_plainly(number, shard, way, hash, (key, copy), run.claim(1));
            }
        }
        self.keep_value_slowly(engine, id, run, value);
    }

    #[inline(never)]
    fn keep_value_slowly(&mut self, engine: &Engine<K, V>, id: FlightId, run: Run, value: &V) {
        let mut weight = 1;
        if let Some(weigh) = &engine.hooks.weigh {
            // The only copy of the key is the flight's.
            let _lease = Lease::new();
            let shard = engine.shard_for(self.hash).read();
            match shard
                .as_ref()
                .and_then(|shard| shard.flights.get(self.hash.in_shard(), id))
            {
                Some(flight) => weight = weigh(&flight.key, value).max(1),
                None => return,
            }
        }
        self.land(
            engine,
            id,
            run.claim(weight),
            engine.times_for(value),
            &|| Answer::Value(value.clone()),
        );
    }

    /// Replaces the flight with an entry, if the flight is still there, and serves its waiters.
    fn land(
        &mut self,
        engine: &Engine<K, V>,
        id: FlightId,
        claim: Claim,
        times: Option<Times>,
        copy: &dyn Fn() -> Answer<V>,
    ) {
        let (hash, number, answer) = (self.hash.in_shard(), engine.shard_of(self.hash), copy());
        let mut gone = Departures::new(engine);
        let room = engine.lock_with_room(
            number,
            claim,
            times.as_ref().map(Times::when_new),
            &mut gone,
            &mut |shard, gone| {
                let Some(older) = self.older_entry(shard, id) else {
                    return false;
                };
                if let Some(place) = older {
                    gone.supersede(shard, place, Cause::Replaced);
                }
                true
            },
        );
        self.flight = None;
        let Some((mut shard, fit)) = room else { return };
        let flight = shard
            .flights
            .take(hash, id)
            .expect("it was found under this lock");
        let fit = if engine.core.is_paused() {
            Fit::Nowhere
        } else {
            fit
        };
        let entry = Entry {
            slot: Slot::new(hash, flight.key, answer),
            times,
        };
        let unkept = engine.place(number, &mut shard, entry, claim, fit, &mut gone);
        drop(shard);
        if let Some(audience) = flight.audience {
            audience.end(Ending::Served(copy()));
        }
        drop(unkept);
    }

    #[inline(never)]
    fn discard(&mut self, engine: &Engine<K, V>, id: FlightId) {
        let mut gone = Departures::new(engine);
        let mut shard = engine.shard_for(self.hash).write();
        // The old value is known to be out of date, though the new one is not kept.
        if let Some(Some(place)) = self.older_entry(&shard, id) {
            gone.supersede(&mut shard, place, Cause::Replaced);
        }
        self.leave_with(shard, &mut gone, || Ending::NotKept);
    }

    /// Returns the last good value, if it may take the error's place.
    #[inline(never)]
    fn fail(
        &mut self,
        engine: &Engine<K, V>,
        id: FlightId,
        run: Run,
        error: Option<SharedError>,
    ) -> Option<V> {
        let Core {
            clock, settings, ..
        } = &engine.core;
        let error = error.filter(|_| settings.error_ttl > 0);
        let mut gone = Departures::new(engine);
        let shard = engine.shard_for(self.hash).write();
        let good = self.older_entry(&shard, id).flatten().filter(|&place| {
            shard.value(place).is_some() && engine.age(&shard, place) != Age::Dead
        });
        match (good, &error) {
            (None, Some(error)) => {
                drop(shard);
                let times = Times::of_error(clock.now(), settings.error_ttl);
                self.land(engine, id, run.claim(1), Some(times), &|| {
                    Answer::Error(error.clone())
                });
                None
            }
            (_, error) => {
                if let (Some(times), Some(_)) = (good.and_then(|place| shard.times(place)), error) {
                    times.rest_until(clock.now().saturating_add(settings.error_ttl));
                }
                let stale = good.filter(|_| !self.forced).and_then(|place| {
                    engine
                        .use_live_value(&shard, place)
                        .or_else(|| shard.use_value(place))
                        .cloned()
                });
                self.leave_with(shard, &mut gone, || Ending::NotKept);
                stale
            }
        }
    }
}

impl<K, V> Miss<'_, K, V> {
    /// `None` if the flight is gone; otherwise where the key's entry is, if it has one.
    #[inline]
    pub(super) fn older_entry(&self, shard: &Shard<K, V>, id: FlightId) -> Option<Option<Place>> {
        let hash = self.hash.in_shard();
        let flight = shard.flights.get(hash, id)?;
        Some(
            flight
                .replaces
                .then(|| shard.find(hash, |key| (self.same)(&flight.key, key)))
                .flatten(),
        )
    }

    /// Stops being a runner, and then unlocks the shard and gives the flight's waiters an ending.
    pub(super) fn leave_with(
        &mut self,
        mut shard: WriteGuard<'_, Shard<K, V>>,
        gone: &mut Departures<'_, K, V>,
        ending: impl FnOnce() -> Ending<V>,
    ) {
        let audience = self.leave(&mut shard, gone, true);
        drop(shard);
        if let Some(audience) = audience {
            audience.end(ending());
        }
    }

    /// Stops being a runner. The flight stays for as long as it has others. Returns its waiters if
    /// `dismiss` is set.
    fn leave(
        &mut self,
        shard: &mut Shard<K, V>,
        gone: &mut Departures<'_, K, V>,
        dismiss: bool,
    ) -> Option<Audience<V>> {
        let (hash, id) = (self.hash.in_shard(), self.flight.take()?);
        let flight = shard.flights.get_mut(hash, id)?;
        let audience = flight.audience.take_if(|_| dismiss);
        flight.runners -= 1;
        if flight.runners == 0 {
            gone.flights.extend(shard.flights.take(hash, id));
        }
        audience
    }

    /// After a panic or a cancellation.
    #[cold]
    fn abandon(&mut self) {
        if let Some(engine) = self.engine {
            let mut gone = Departures::new(engine);
            self.leave(&mut engine.shard_for(self.hash).write(), &mut gone, false);
        }
    }
}

impl<K, V> Drop for Miss<'_, K, V> {
    #[inline]
    fn drop(&mut self) {
        if self.flight.is_some() {
            self.abandon();
        }
    }
}
