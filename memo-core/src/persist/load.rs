//! Loading one key through the store: the steps before and after its body, for threads and tasks alike.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::entry::StoredEntry;
use super::instance::PersistedInstance;
use super::keyspace::Keyspace;
use super::local::LocalCache;
use super::log::Invalidation;
use super::lookup::{LookupRequest, LookupResult, Prefetched};
use super::manifest;
use super::wait::ClaimWait;
use super::write_token::{self, WriteToken};
use crate::cache::counts::StoreCount;
use crate::cache::dependency::Sources;
use crate::cache::engine::{self, Life};
use crate::cache::expiry::nanos;
use crate::cache::outcome::{SharedOutcome, Status};
use crate::store::Error;
use crate::store::background::{block_here, unblock};

/// A call's result, where it came from, and what went wrong with the store.
pub struct CallResult<R>(pub R, pub(super) Status, pub(super) Option<Error>);

impl<R> CallResult<R> {
    pub fn with_status(self) -> (R, Status) {
        (self.0, self.1)
    }

    pub fn or_failure(self) -> Result<R, Error> {
        self.2.map_or(Ok(self.0), Err)
    }
}

impl<R> From<(R, Status)> for CallResult<R> {
    fn from((result, status): (R, Status)) -> Self {
        CallResult(result, status, None)
    }
}

pub(super) struct StoreLoad<K: 'static, V: 'static> {
    instance: &'static PersistedInstance<K, V>,
    /// Until memory takes it.
    key: Option<K>,
    name: Vec<u8>,
    since: Instant,
    /// For an explicit refresh: how many lookups there had been when it began.
    forced_after: Option<u64>,
    pub prefetched: Option<Prefetched>,
    found: LookupResult<V>,
}

/// What a run leaves for the store.
pub(super) enum RunOutput {
    Value {
        bytes: Vec<u8>,
        ttl: u64,
        at: Instant,
        sources: Sources,
    },
    /// A value that is not to be stored, or cannot be.
    Unkept(Option<Error>),
    Failed,
}

impl<K, V> StoreLoad<K, V> {
    pub(super) fn new(
        instance: &'static PersistedInstance<K, V>,
        key: K,
        forced_after: Option<u64>,
    ) -> Box<Self> {
        Box::new(StoreLoad {
            instance,
            key: Some(key),
            name: Vec::new(),
            since: Instant::now(),
            forced_after,
            prefetched: None,
            found: LookupResult::default(),
        })
    }
}

impl<K: Send + Sync, V: Clone + Send + Sync> StoreLoad<K, V> {
    /// The key's stored form.
    pub(super) fn name(&mut self) -> Result<&[u8], Error> {
        if self.name.is_empty() {
            self.name = (self.instance).name(self.key.as_ref().expect("`answer` comes later"))?;
        }
        Ok(&self.name)
    }

    /// With no patience, it waits for no other run.
    pub(super) async fn look_up(mut self: Box<Self>, patience: Option<u64>) -> Box<Self> {
        self.instance.lookups.fetch_add(1, SeqCst);
        let asked = async {
            self.name()?;
            let tier_options = self.instance.engine.tier_options();
            let request = LookupRequest {
                function: self.instance.function,
                key: &self.name,
                tier_options,
                decode: self.instance.values.decode,
                engine: self.instance.engine,
                prefetched: self.prefetched.take(),
                wait: ClaimWait::new(
                    self.since,
                    patience.map_or(Some(0), |_| tier_options.max_wait),
                    patience.unwrap_or(0),
                ),
                is_forced: self.forced_after.is_some(),
            };
            request.run(&mut self.found).await
        };
        if let Err(error) = asked.await {
            self.found.failure = Some(error);
        }
        self
    }

    /// Gives memory what the store had. `None` if the body is to run.
    pub(super) fn answer<R>(
        &mut self,
        miss: &mut engine::Miss<'_>,
        outcome: &impl SharedOutcome<R, Value = V>,
    ) -> Option<CallResult<R>> {
        let (key, stored) = self.key.take().zip(self.found.stored.take())?;
        if !self.found.is_answer {
            miss.hold_meanwhile(key, self.instance.same, stored);
            return None;
        }
        let (value, _) = miss.answer_with(&key, stored);
        let counters = &self.instance.engine.counters;
        counters.count_store(StoreCount::Hits);
        Some(CallResult(
            outcome.wrap(value),
            Status::Stored,
            self.report_failure(),
        ))
    }

    pub(super) fn output(
        &self,
        value: Option<&V>,
        status: Status,
        miss: &mut engine::Miss<'_>,
    ) -> RunOutput {
        let at = Instant::now();
        let Some(value) = value.filter(|_| status == Status::Computed) else {
            return RunOutput::Failed;
        };
        let Some(ttl) = miss.accepted_ttl().filter(|_| self.has_write_token()) else {
            return if miss.keeps_old() {
                RunOutput::Failed
            } else {
                RunOutput::Unkept(None)
            };
        };
        match self.instance.encode(value) {
            Ok(bytes) => RunOutput::Value {
                bytes,
                ttl,
                at,
                sources: miss.take_sources_of_run(),
            },
            Err(error) => RunOutput::Unkept(Some(error)),
        }
    }

    pub(super) fn has_write_token(&self) -> bool {
        self.found.write_token.is_some()
    }

    /// Writes the run's output, and returns the call's failure if it had one.
    pub(super) async fn finish(mut self: Box<Self>, output: RunOutput) -> Option<Error> {
        match (self.found.write_token.take(), self.forced_after) {
            (None, Some(_)) => self.instance.function.forget_dependents(Some(&self.name)),
            (None, None) => {}
            // It must not be dropped between the write and the invalidation.
            (Some(write_token), Some(lookups)) if !matches!(output, RunOutput::Failed) => {
                return unblock(move || self.finish_refresh(write_token, output, lookups)).await;
            }
            (Some(write_token), _) => {
                let keyspace = write_token.keyspace.clone();
                let written = self.write_output(write_token, output).await;
                self.note(&keyspace, written);
            }
        }
        self.report_failure()
    }

    /// This blocks.
    fn finish_refresh(
        &mut self,
        write_token: WriteToken,
        output: RunOutput,
        lookups: u64,
    ) -> Option<Error> {
        let (keyspace, id, instance) = (
            write_token.keyspace.clone(),
            write_token.id.clone(),
            self.instance,
        );
        let written = block_here(async {
            if !self.write_output(write_token, output).await? {
                write_token::remove_older(&keyspace, &id, self.since).await?;
                instance.forget(&self.name);
            }
            Ok(())
        });
        self.note(&keyspace, written);
        let _change = instance.function.begin_change();
        let published = instance
            .function
            .publish(Invalidation::Key(self.name.clone()));
        // Another call may have read the old value meanwhile, and no invalidation comes to its author.
        if instance.lookups.load(SeqCst) != lookups + 1 {
            instance.forget(&self.name);
        }
        self.found.failure = published.err().or(self.found.failure.take());
        self.report_failure()
    }

    fn note<T>(&mut self, keyspace: &Keyspace, written: Result<T, Error>) {
        let function = self.instance.function;
        if let Err(error) = written {
            self.found.failure = Some(function.failed(&function.writes, keyspace, error));
        }
    }

    /// Says whether the write token was still good.
    async fn write_output(
        &mut self,
        write_token: WriteToken,
        output: RunOutput,
    ) -> Result<bool, Error> {
        let sealed = match output {
            RunOutput::Failed => return write_token.release().await.map(|()| true),
            RunOutput::Unkept(error) => Err(error),
            RunOutput::Value {
                bytes,
                ttl,
                at,
                sources,
            } => {
                let manifest = manifest::of_run(self.instance.function, sources).await;
                manifest
                    .map_err(|reason| reason.failure(self.instance.function))
                    .and_then(|manifest| {
                        let entry = StoredEntry {
                            key: &self.name,
                            value: &bytes,
                            life: Life::at_age(ttl, nanos(at.elapsed())),
                            manifest: &manifest,
                        };
                        let lifetimes = self.instance.engine.tier_options().lifetimes;
                        let sealed = entry.seal(&write_token.id, &lifetimes);
                        sealed
                            .and_then(|sealed| write_token.keyspace.admit(sealed))
                            .map_err(Some)
                    })
            }
        };
        let sealed = match sealed {
            Ok(sealed) => sealed,
            Err(error) => {
                self.found.failure = error.or(self.found.failure.take());
                return write_token.discard().await;
            }
        };
        let was_good = write_token.commit(&sealed).await?;
        match was_good {
            true => self.instance.function.note_stored(),
            // The key was invalidated meanwhile, or another run's result is the one to serve.
            false => self.instance.forget(&self.name),
        }
        Ok(was_good)
    }

    /// Counts and reports the call's failure, if it had one, and returns it.
    pub(super) fn report_failure(&mut self) -> Option<Error> {
        let failure = self.found.failure.take()?;
        self.instance.fail(&failure);
        Some(failure)
    }
}
