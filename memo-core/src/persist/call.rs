//! A miss of a persisted function: the steps around its body, and their order on a thread.
//!
//! The names mirror those of a plain function's miss, so the macro only changes their path.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::time::Instant;

use super::bulletin::Notice;
use super::entry::Entry;
use super::inquiry::{Findings, Question};
use super::instance::{Instance, Memory};
use super::ticket::Ticket;
use super::wait::Wait;
use crate::cache::engine::{self, Engine, Life, NoHit};
use crate::cache::expiry::nanos;
use crate::cache::meter::StoreCount;
use crate::cache::outcome::{SharedOutcome, Status};
use crate::key::query::Query;
use crate::store::Error;
use crate::store::background::{block_here, unblock};

pub enum Start<K: 'static, V: 'static, R> {
    Done(Done<R>),
    Miss(Miss<K, V>),
}

/// A call's result, where it came from, and what went wrong with the store.
pub struct Done<R>(pub R, pub(super) Status, pub(super) Option<Error>);

impl<R> Done<R> {
    pub fn with_status(self) -> (R, Status) {
        (self.0, self.1)
    }

    pub fn or_failure(self) -> Result<R, Error> {
        self.2.map_or(Ok(self.0), Err)
    }
}

impl<R> From<(R, Status)> for Done<R> {
    fn from((result, status): (R, Status)) -> Self {
        Done(result, status, None)
    }
}

pub struct Miss<K: 'static, V: 'static> {
    pub(super) in_memory: engine::Miss<'static, K, V>,
    /// Boxed, since a recursion keeps this on the stack.
    pub(super) errand: Option<Box<Errand<K, V>>>,
}

impl<K, V> Miss<K, V> {
    pub fn bypass() -> Self {
        let (in_memory, errand) = (engine::Miss::bypass(), None);
        Miss { in_memory, errand }
    }
}

/// A call's business with the store.
pub(super) struct Errand<K: 'static, V: 'static> {
    instance: &'static Instance<K, V>,
    /// Until memory takes it.
    key: Option<K>,
    name: Vec<u8>,
    since: Instant,
    is_forced: bool,
    findings: Findings<V>,
}

#[inline(never)]
pub fn start<R, Q: Query, O: SharedOutcome<R>>(
    engine: &'static Engine<Q::Stored, O::Value>,
    no_hit: NoHit,
    query: &Q,
    outcome: &O,
    instance: impl FnOnce() -> Option<&'static Instance<Q::Stored, O::Value>>,
) -> Start<Q::Stored, O::Value, R> {
    adopt(engine.start(no_hit, query, outcome), query, instance, false)
}

pub fn start_refresh<R, Q: Query, O: SharedOutcome<R>>(
    engine: &'static Engine<Q::Stored, O::Value>,
    query: &Q,
    outcome: &O,
    instance: impl FnOnce() -> Option<&'static Instance<Q::Stored, O::Value>>,
) -> Start<Q::Stored, O::Value, R> {
    adopt(engine.start_refresh(query, outcome), query, instance, true)
}

#[inline]
fn adopt<Q: Query, V, R>(
    start: engine::Start<'static, Q::Stored, V, R>,
    query: &Q,
    instance: impl FnOnce() -> Option<&'static Instance<Q::Stored, V>>,
    is_forced: bool,
) -> Start<Q::Stored, V, R> {
    let in_memory = match start {
        engine::Start::Done(done) => return Start::Done(done.into()),
        engine::Start::Miss(miss) => miss,
    };
    let errand = instance().map(|instance| {
        Box::new(Errand {
            instance,
            key: Some(query.store()),
            name: Vec::new(),
            since: Instant::now(),
            is_forced,
            findings: Findings::default(),
        })
    });
    Start::Miss(Miss { in_memory, errand })
}

#[inline]
pub fn run<K: Send + Sync, R, O: SharedOutcome<R>>(
    miss: &mut Miss<K, O::Value>,
    outcome: &O,
    body: impl FnOnce() -> R,
) -> Done<R> {
    if let Some(done) = miss.before_body(outcome) {
        return done;
    }
    let computed = engine::run(&mut miss.in_memory, outcome, body);
    miss.after_body(outcome, computed)
}

impl<K: Send + Sync, V: Clone + Send + Sync> Miss<K, V> {
    #[inline(never)]
    fn before_body<R>(&mut self, outcome: &impl SharedOutcome<R, Value = V>) -> Option<Done<R>> {
        if self.in_memory.is_waiting()
            && let Some(joined) = self.in_memory.join(outcome)
        {
            return Some(joined.into());
        }
        let errand = self
            .errand
            .take()
            .filter(|_| self.in_memory.is_in_flight())?;
        let errand = self
            .errand
            .insert(block_here(errand.inquire(self.in_memory.patience())));
        errand.answer(&mut self.in_memory, outcome)
    }

    #[inline(never)]
    fn after_body<R>(
        &mut self,
        outcome: &impl SharedOutcome<R, Value = V>,
        (result, status): (R, Status),
    ) -> Done<R> {
        let failure = self.errand.take().and_then(|errand| {
            let ending = errand.ending(outcome.value(&result), status);
            block_here(errand.conclude(ending))
        });
        Done(result, status, failure)
    }
}

/// What a run leaves for the store.
pub(super) enum Ending {
    Value {
        bytes: Vec<u8>,
        ttl: u64,
        at: Instant,
    },
    /// A value that is not to be stored, or cannot be.
    Unkept(Option<Error>),
    Failed,
}

impl<K: Send + Sync, V: Clone + Send + Sync> Errand<K, V> {
    pub(super) async fn inquire(mut self: Box<Self>, patience: u64) -> Box<Self> {
        let asked = async {
            self.name = self
                .instance
                .name(self.key.as_ref().expect("`answer` comes later"))?;
            let terms = self.instance.engine.terms();
            let question = Question {
                function: self.instance.function,
                key: &self.name,
                terms,
                decode: self.instance.values.decode,
                wait: Wait::new(self.since, terms.max_wait, patience),
                is_forced: self.is_forced,
            };
            question.ask(&mut self.findings).await
        };
        if let Err(error) = asked.await {
            self.findings.failure = Some(error);
        }
        self
    }

    /// Gives memory what the store had. `None` if the body is to run.
    pub(super) fn answer<R>(
        &mut self,
        miss: &mut engine::Miss<'_, K, V>,
        outcome: &impl SharedOutcome<R, Value = V>,
    ) -> Option<Done<R>> {
        let (key, stored) = self.key.take().zip(self.findings.stored.take())?;
        if !self.findings.is_answer {
            miss.hold_meanwhile(key, stored);
            return None;
        }
        let (value, _) = miss.answer_with(key, stored);
        let meter = &self.instance.engine.core.meter;
        meter.count_store(StoreCount::Hits);
        Some(Done(outcome.wrap(value), Status::Stored, self.account()))
    }

    pub(super) fn ending(&self, value: Option<&V>, status: Status) -> Ending {
        let (engine, at) = (self.instance.engine, Instant::now());
        let Some(value) = value.filter(|_| status == Status::Computed) else {
            return Ending::Failed;
        };
        if self.findings.ticket.is_none() || !engine.accepts(value) {
            return Ending::Unkept(None);
        }
        let ttl = engine.ttl_of(value);
        match self.instance.encode(value) {
            Ok(bytes) => Ending::Value { bytes, ttl, at },
            Err(error) => Ending::Unkept(Some(error)),
        }
    }

    pub(super) fn has_ticket(&self) -> bool {
        self.findings.ticket.is_some()
    }

    /// Writes the ending, and returns the call's failure if it had one.
    pub(super) async fn conclude(mut self: Box<Self>, ending: Ending) -> Option<Error> {
        if let Some(ticket) = self.findings.ticket.take() {
            let (function, shelf) = (self.instance.function, ticket.shelf.clone());
            let tells_others = self.is_forced && !matches!(ending, Ending::Failed);
            if let Err(error) = self.settle(ticket, ending).await {
                self.findings.failure = Some(function.failed(&function.writes, &shelf, error));
            }
            if tells_others {
                let notice = Notice::Key(std::mem::take(&mut self.name));
                let told = unblock(move || function.contact(Some(&notice))).await;
                self.findings.failure = told.err().or(self.findings.failure.take());
            }
        }
        self.account()
    }

    async fn settle(&mut self, ticket: Ticket, ending: Ending) -> Result<(), Error> {
        let sealed = match ending {
            Ending::Failed => return ticket.release().await,
            Ending::Unkept(error) => Err(error),
            Ending::Value { bytes, ttl, at } => {
                let entry = Entry {
                    key: &self.name,
                    value: &bytes,
                    life: Life::at_age(ttl, nanos(at.elapsed())),
                };
                let lifetimes = self.instance.engine.terms().lifetimes;
                let sealed = entry.seal(&ticket.id, &lifetimes);
                sealed
                    .and_then(|sealed| ticket.shelf.admit(sealed))
                    .map_err(Some)
            }
        };
        match sealed {
            Ok(sealed) => match ticket.redeem(&sealed).await? {
                true => self.instance.function.note_stored(),
                // The key was invalidated meanwhile, or another run's result is the one to serve.
                false => self.instance.forget(&self.name),
            },
            Err(error) => {
                self.findings.failure = error.or(self.findings.failure.take());
                ticket.discard().await?;
            }
        }
        Ok(())
    }

    /// Counts and reports the call's failure, if it had one, and returns it.
    pub(super) fn account(&mut self) -> Option<Error> {
        let failure = self.findings.failure.take()?;
        self.instance.fail(&failure);
        Some(failure)
    }
}
