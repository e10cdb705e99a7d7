//! A miss's business with the store: the steps before and after its body, for threads and tasks alike.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::bulletin::Notice;
use super::entry::Entry;
use super::inquiry::{Findings, FirstRead, Question};
use super::instance::{Instance, Memory};
use super::manifest::Run;
use super::shelf::Shelf;
use super::ticket::{self, Ticket};
use super::wait::Wait;
use crate::cache::counts::StoreCount;
use crate::cache::engine::{self, Life};
use crate::cache::expiry::nanos;
use crate::cache::outcome::{SharedOutcome, Status};
use crate::store::Error;
use crate::store::background::{block_here, unblock};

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

pub(super) struct Errand<K: 'static, V: 'static> {
    instance: &'static Instance<K, V>,
    /// Until memory takes it.
    key: Option<K>,
    name: Vec<u8>,
    since: Instant,
    /// For an explicit refresh: how many inquiries there had been when it began.
    forced_after: Option<u64>,
    pub first_read: Option<FirstRead>,
    findings: Findings<V>,
}

/// What a run leaves for the store.
pub(super) enum Ending {
    Value {
        bytes: Vec<u8>,
        ttl: u64,
        at: Instant,
        run: Run,
    },
    /// A value that is not to be stored, or cannot be.
    Unkept(Option<Error>),
    Failed,
}

impl<K, V> Errand<K, V> {
    pub(super) fn new(
        instance: &'static Instance<K, V>,
        key: K,
        forced_after: Option<u64>,
    ) -> Box<Self> {
        Box::new(Errand {
            instance,
            key: Some(key),
            name: Vec::new(),
            since: Instant::now(),
            forced_after,
            first_read: None,
            findings: Findings::default(),
        })
    }
}

impl<K: Send + Sync, V: Clone + Send + Sync> Errand<K, V> {
    /// The key's stored form.
    pub(super) fn name(&mut self) -> Result<&[u8], Error> {
        if self.name.is_empty() {
            self.name = (self.instance).name(self.key.as_ref().expect("`answer` comes later"))?;
        }
        Ok(&self.name)
    }

    /// With no patience, it waits for no other run.
    pub(super) async fn inquire(mut self: Box<Self>, patience: Option<u64>) -> Box<Self> {
        self.instance.inquiries.fetch_add(1, SeqCst);
        let asked = async {
            self.name()?;
            let terms = self.instance.engine.terms();
            let question = Question {
                function: self.instance.function,
                key: &self.name,
                terms,
                decode: self.instance.values.decode,
                engine: self.instance.engine,
                first_read: self.first_read.take(),
                wait: Wait::new(
                    self.since,
                    patience.map_or(Some(0), |_| terms.max_wait),
                    patience.unwrap_or(0),
                ),
                is_forced: self.forced_after.is_some(),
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
        miss: &mut engine::Miss<'_>,
        outcome: &impl SharedOutcome<R, Value = V>,
    ) -> Option<Done<R>> {
        let (key, stored) = self.key.take().zip(self.findings.stored.take())?;
        if !self.findings.is_answer {
            miss.hold_meanwhile(key, self.instance.same, stored);
            return None;
        }
        let (value, _) = miss.answer_with(&key, stored);
        let counters = &self.instance.engine.counters;
        counters.count_store(StoreCount::Hits);
        Some(Done(outcome.wrap(value), Status::Stored, self.account()))
    }

    pub(super) fn ending(
        &self,
        value: Option<&V>,
        status: Status,
        miss: &mut engine::Miss<'_>,
    ) -> Ending {
        let at = Instant::now();
        let Some(value) = value.filter(|_| status == Status::Computed) else {
            return Ending::Failed;
        };
        let Some(ttl) = miss.accepted_ttl().filter(|_| self.has_ticket()) else {
            return if miss.keeps_old() {
                Ending::Failed
            } else {
                Ending::Unkept(None)
            };
        };
        match self.instance.encode(value) {
            Ok(bytes) => Ending::Value {
                bytes,
                ttl,
                at,
                run: miss.take_sources_of_run().into(),
            },
            Err(error) => Ending::Unkept(Some(error)),
        }
    }

    pub(super) fn has_ticket(&self) -> bool {
        self.findings.ticket.is_some()
    }

    /// Writes the ending, and returns the call's failure if it had one.
    pub(super) async fn conclude(mut self: Box<Self>, ending: Ending) -> Option<Error> {
        match (self.findings.ticket.take(), self.forced_after) {
            (None, Some(_)) => self.instance.function.forget_dependents(Some(&self.name)),
            (None, None) => {}
            // It must not be dropped between the write and the notice.
            (Some(ticket), Some(inquiries)) if !matches!(ending, Ending::Failed) => {
                return unblock(move || self.conclude_refresh(ticket, ending, inquiries)).await;
            }
            (Some(ticket), _) => {
                let shelf = ticket.shelf.clone();
                let settled = self.settle(ticket, ending).await;
                self.note(&shelf, settled);
            }
        }
        self.account()
    }

    /// This blocks.
    fn conclude_refresh(
        &mut self,
        ticket: Ticket,
        ending: Ending,
        inquiries: u64,
    ) -> Option<Error> {
        let (shelf, id, instance) = (ticket.shelf.clone(), ticket.id.clone(), self.instance);
        let settled = block_here(async {
            if !self.settle(ticket, ending).await? {
                ticket::remove_older(&shelf, &id, self.since).await?;
                instance.forget(&self.name);
            }
            Ok(())
        });
        self.note(&shelf, settled);
        let _changing = instance.function.changing();
        let posted = instance.function.post(Notice::Key(self.name.clone()));
        // Another call may have read the old value meanwhile, and no notice comes to its author.
        if instance.inquiries.load(SeqCst) != inquiries + 1 {
            instance.forget(&self.name);
        }
        self.findings.failure = posted.err().or(self.findings.failure.take());
        self.account()
    }

    fn note<T>(&mut self, shelf: &Shelf, written: Result<T, Error>) {
        let function = self.instance.function;
        if let Err(error) = written {
            self.findings.failure = Some(function.failed(&function.writes, shelf, error));
        }
    }

    /// Says whether the ticket was still good.
    async fn settle(&mut self, ticket: Ticket, ending: Ending) -> Result<bool, Error> {
        let sealed = match ending {
            Ending::Failed => return ticket.release().await.map(|()| true),
            Ending::Unkept(error) => Err(error),
            Ending::Value {
                bytes,
                ttl,
                at,
                run,
            } => {
                let manifest = run.manifest(self.instance.function).await;
                manifest
                    .map_err(|refusal| refusal.failure(self.instance.function))
                    .and_then(|manifest| {
                        let entry = Entry {
                            key: &self.name,
                            value: &bytes,
                            life: Life::at_age(ttl, nanos(at.elapsed())),
                            manifest: &manifest,
                        };
                        let lifetimes = self.instance.engine.terms().lifetimes;
                        let sealed = entry.seal(&ticket.id, &lifetimes);
                        sealed
                            .and_then(|sealed| ticket.shelf.admit(sealed))
                            .map_err(Some)
                    })
            }
        };
        let sealed = match sealed {
            Ok(sealed) => sealed,
            Err(error) => {
                self.findings.failure = error.or(self.findings.failure.take());
                return ticket.discard().await;
            }
        };
        let was_good = ticket.redeem(&sealed).await?;
        match was_good {
            true => self.instance.function.note_stored(),
            // The key was invalidated meanwhile, or another run's result is the one to serve.
            false => self.instance.forget(&self.name),
        }
        Ok(was_good)
    }

    /// Counts and reports the call's failure, if it had one, and returns it.
    pub(super) fn account(&mut self) -> Option<Error> {
        let failure = self.findings.failure.take()?;
        self.instance.fail(&failure);
        Some(failure)
    }
}
