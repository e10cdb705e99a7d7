//! Looking a key up in the store before its body runs: single flight across processes.
//!
//! A key with no result is claimed in its own record. One with an old result is claimed beside it,
//! so that others can go on serving that.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::entry::{KEEP_UNUSED, StoredEntry, time_since_write};
use super::function::Function;
use super::keyspace::Keyspace;
use super::manifest::Manifest;
use super::poll::POLL_INTERVAL;
use super::wait::ClaimWait;
use super::write_token::{self, Claim, WriteToken};
use crate::cache::engine::{Engine, Life, TierOptions, TierValue};
use crate::cache::expiry::{Age, nanos};
use crate::store::backend::{Expect, RecordId, Stored};
use crate::store::background::unblock;
use crate::store::{Error, ErrorKind, Owner, State};

/// A use is written down once this share of the time that a result may lie unused has passed.
const USES_PER_SPAN: u64 = 32;
/// An old result's record is the write token of the run that replaces it, so it is kept this long.
const LONGEST_REFRESH: Duration = Duration::from_secs(60 * 60);

pub(super) struct LookupRequest<'a, V> {
    pub function: &'static Function,
    pub key: &'a [u8],
    pub engine: &'static Engine,
    pub tier_options: TierOptions,
    pub prefetched: Option<Prefetched>,
    pub decode: fn(&[u8]) -> Result<V, Error>,
    pub wait: ClaimWait,
    /// An explicit refresh, which runs whatever the store holds.
    pub is_forced: bool,
}

/// A record that was read with those of the rest of a batch.
pub(super) struct Prefetched {
    pub id: RecordId,
    pub record: Option<Stored>,
    pub asked_at: Instant,
}

pub(super) struct LookupResult<V> {
    /// The answer, or else the old value that a run is to replace.
    pub stored: Option<TierValue<V>>,
    pub is_answer: bool,
    pub write_token: Option<WriteToken>,
    pub failure: Option<Error>,
}

impl<V> Default for LookupResult<V> {
    fn default() -> Self {
        LookupResult {
            stored: None,
            is_answer: false,
            write_token: None,
            failure: None,
        }
    }
}

struct StoreLookup<'a, V> {
    request: LookupRequest<'a, V>,
    found: &'a mut LookupResult<V>,
    keyspace: Arc<Keyspace>,
    id: RecordId,
    refresh_claim: Option<Claim>,
    /// The breaker is asked once, since it lets only one caller try.
    may_write: bool,
    /// Its batch has read all that it needs, so nothing is read ahead.
    is_in_batch: bool,
}

/// What is known of the record before the lookup asks the store.
enum FirstRead {
    None,
    Ahead(Stored),
    InBatch(Option<Stored>, Instant),
}

#[derive(PartialEq)]
enum Next {
    ReadAgain,
    Return,
}

impl<'a, V: 'static> LookupRequest<'a, V> {
    /// What was found before a failure stays in `found`.
    pub async fn run(mut self, found: &'a mut LookupResult<V>) -> Result<(), Error> {
        let function = self.function;
        let keyspace = match self.is_forced {
            // It must not go to a generation that another process has just cleared.
            true => Box::pin(unblock(|| function.catch_up())).await?,
            false => function.keyspace().await?,
        };
        // The function may have moved to another generation since.
        let prefetched = self
            .prefetched
            .take()
            .filter(|read| keyspace.holds(&read.id));
        let is_in_batch = prefetched.is_some();
        let (id, first) = match prefetched {
            Some(read) => (read.id, FirstRead::InBatch(read.record, read.asked_at)),
            None if self.is_forced => (keyspace.id(self.key), FirstRead::None),
            None => match keyspace.take_read_ahead(self.key) {
                Some((id, record)) => (id, FirstRead::Ahead(record)),
                None => (keyspace.id(self.key), FirstRead::None),
            },
        };
        let mut lookup = StoreLookup {
            id,
            may_write: self.is_forced,
            request: self,
            found,
            keyspace,
            refresh_claim: None,
            is_in_batch,
        };
        // Each step that asks the store is boxed, since its future is large and slow to move.
        let mut next = match first {
            // Any but a fresh one may have been replaced, which the log does not tell.
            FirstRead::Ahead(record) => match lookup.open(&record, None).await? {
                Some(Age::Fresh) => lookup.serve(&record).await?,
                _ => Next::ReadAgain,
            },
            FirstRead::InBatch(record, asked_at) => lookup.after_read(record, asked_at).await?,
            FirstRead::None => Box::pin(lookup.first_step()).await?,
        };
        while next == Next::ReadAgain {
            next = Box::pin(lookup.step()).await?;
        }
        Ok(())
    }
}

impl<V: 'static> StoreLookup<'_, V> {
    /// Saves the first read where it can.
    async fn first_step(&mut self) -> Result<Next, Error> {
        let function = self.request.function;
        // A claim returns the record that is in its way, but costs more than a read if there is one.
        if !self.request.is_forced
            && self.keyspace.expects_absent.load(Relaxed)
            && function.reads.is_healthy()
            && function.writes.is_healthy()
        {
            let asked_at = Instant::now();
            return match self.claim(self.id.clone()).await {
                Ok(Ok(claim)) => Ok(self.compute_on(claim.held(), Some(claim))),
                Ok(Err(record)) => Box::pin(self.act_on(record, asked_at)).await,
                Err(error) => self.after_failed_claim(error),
            };
        }
        self.step().await
    }

    /// A store that refuses writes may still have the answer, but a silent one has had its time.
    fn after_failed_claim(&mut self, error: Error) -> Result<Next, Error> {
        if error.kind() == ErrorKind::NoReply {
            self.request.function.reads.trip(&error);
            return Err(error);
        }
        self.may_write = false;
        Ok(Next::ReadAgain)
    }

    async fn step(&mut self) -> Result<Next, Error> {
        let (record, asked_at) = self.read().await?;
        self.after_read(record, asked_at).await
    }

    async fn after_read(
        &mut self,
        record: Option<Stored>,
        asked_at: Instant,
    ) -> Result<Next, Error> {
        self.found.stored = None;
        if let Some(record) = record {
            return self.act_on(record, asked_at).await;
        }
        self.keyspace.expects_absent.store(true, Relaxed);
        Ok(match Box::pin(self.claim(self.id.clone())).await? {
            Ok(claim) => self.compute_on(claim.held(), Some(claim)),
            Err(_) => Next::ReadAgain,
        })
    }

    async fn act_on(&mut self, record: Stored, asked_at: Instant) -> Result<Next, Error> {
        self.keyspace.expects_absent.store(false, Relaxed);
        let stage = match record.current_state() {
            State::Done => self.open(&record, Some(asked_at)).await?,
            State::Running if !self.request.is_forced => {
                return Ok(match self.request.wait.pause(&record).await {
                    true => Next::ReadAgain,
                    false => self.compute_on(Expect::unchanged(&record), None),
                });
            }
            State::Running | State::Unknown => None,
        };
        match stage {
            Some(Age::Fresh) if !self.request.is_forced => {
                if !self.is_in_batch {
                    Box::pin(self.keyspace.read_ahead(&self.id, &record)).await;
                }
                self.serve(&record).await
            }
            Some(stage) => Box::pin(self.replace(&record, stage)).await,
            None => {
                let (keyspace, id) = (self.keyspace.clone(), self.id.clone());
                Box::pin(self.write(keyspace.remove(&id, Expect::unchanged(&record)))).await?;
                Ok(Next::ReadAgain)
            }
        }
    }

    fn compute_on(&mut self, expect: Expect, claim: Option<Claim>) -> Next {
        self.found.write_token = Some(WriteToken {
            keyspace: self.keyspace.clone(),
            id: self.id.clone(),
            expect,
            claim,
        });
        Next::Return
    }

    async fn serve(&mut self, record: &Stored) -> Result<Next, Error> {
        self.found.is_answer = true;
        let span = self
            .request
            .tier_options
            .lifetimes
            .idle
            .min(nanos(KEEP_UNUSED));
        if nanos(time_since_write(record)) > span / USES_PER_SPAN {
            Box::pin(self.rewrite(record, record.owner, Duration::ZERO)).await?;
        }
        Ok(Next::Return)
    }

    /// Works towards the right to replace a result.
    async fn replace(&mut self, record: &Stored, stage: Age) -> Result<Next, Error> {
        if self.refresh_claim.is_some() {
            // A new owner makes void the write tokens of runs that began earlier.
            let (owner, state) = (Owner::random()?, State::Done);
            if !self.rewrite(record, owner, LONGEST_REFRESH).await? {
                return Ok(Next::ReadAgain);
            }
            let claim = self.refresh_claim.take();
            return Ok(self.compute_on(Expect { owner, state }, claim));
        }
        let (keyspace, beside) = (self.keyspace.clone(), self.keyspace.refresh_id(&self.id)?);
        match self.claim(beside.clone()).await? {
            // Its last holder may have just stored a result.
            Ok(claim) => self.refresh_claim = Some(claim),
            Err(_) if self.request.is_forced => {
                _ = self.write(keyspace.remove_any(&beside)).await?
            }
            // Its run may still be under way, so its write token is made void before it goes.
            Err(lapsed) if lapsed.current_state() == State::Unknown => {
                if self
                    .rewrite(record, Owner::random()?, LONGEST_REFRESH)
                    .await?
                {
                    self.write(keyspace.remove(&beside, Expect::unchanged(&lapsed)))
                        .await?;
                }
            }
            Err(_) if stage == Age::Due => {
                self.found.is_answer = true;
                let stored = self.found.stored.iter_mut();
                stored.for_each(|stored| stored.backoff = nanos(POLL_INTERVAL));
                return Ok(Next::Return);
            }
            Err(claim) if self.request.wait.pause(&claim).await => {}
            // It computes for its own process alone.
            Err(_) => return Ok(Next::Return),
        }
        Ok(Next::ReadAgain)
    }

    /// Decodes a result into the findings, if it is still of use. `None` if it never can be.
    /// `asked_at` is when the store was asked, unless the record's time of reading is now.
    async fn open(
        &mut self,
        record: &Stored,
        mut asked_at: Option<Instant>,
    ) -> Result<Option<Age>, Error> {
        let LookupRequest {
            function,
            key,
            tier_options,
            ..
        } = self.request;
        let (entry, mut node) = (StoredEntry::open(&self.id, record), None);
        match &entry {
            // Two keys with one hash take turns at the record.
            Ok(entry) if entry.key != key => return Ok(None),
            Ok(entry) if !entry.manifest.is_empty() => {
                // The result ages while its sources are checked.
                asked_at.get_or_insert_with(Instant::now);
                node = Box::pin(Manifest::check(function, entry.manifest)).await?;
                if node.is_none() {
                    return Ok(None);
                }
            }
            _ => {}
        }
        let opened = entry.and_then(|entry| {
            let since_read = asked_at.map_or(0, |at| nanos(at.elapsed()));
            let mut life = Life {
                ttl: entry.life.ttl.min(tier_options.longest_ttl),
                age: entry.life.age.saturating_add(since_read),
                ..entry.life
            };
            let mut stage = life.stage(&tier_options.lifetimes);
            if matches!(stage, Age::Fresh | Age::Due) {
                life.unused_for = 0;
            }
            if stage != Age::Dead {
                let (value, backoff) = ((self.request.decode)(entry.value)?, 0);
                let Some(lifetimes) = self.request.engine.judge(&value) else {
                    return Ok(None);
                };
                stage = life.stage(&lifetimes);
                self.found.stored = Some(TierValue {
                    value,
                    life,
                    backoff,
                    node,
                });
            }
            Ok(Some(stage))
        });
        Ok(opened.unwrap_or_else(|error| {
            self.found.failure = Some(error);
            None
        }))
    }

    /// Writes a result again, with this use if it counts as one, to be kept `at_least` so long.
    async fn rewrite(
        &mut self,
        record: &Stored,
        owner: Owner,
        at_least: Duration,
    ) -> Result<bool, Error> {
        let (keyspace, id) = (self.keyspace.clone(), self.id.clone());
        let mut entry = StoredEntry::open(&id, record)?;
        if let Some(stored) = &self.found.stored {
            entry.life.unused_for = stored.life.unused_for;
        }
        let sealed = entry.seal(&id, &self.request.tier_options.lifetimes)?;
        let (expect, sealed) = (Some(Expect::unchanged(record)), sealed.kept_for(at_least));
        self.write(keyspace.write(&id, expect, owner, &sealed))
            .await
    }

    async fn read(&mut self) -> Result<(Option<Stored>, Instant), Error> {
        let (function, asked_at) = (self.request.function, Instant::now());
        if !self.request.is_forced {
            function.reads.admit()?;
        }
        let record = self.keyspace.get(&self.id).await;
        let record =
            record.map_err(|error| function.failed(&function.reads, &self.keyspace, error))?;
        function.reads.reset();
        Ok((record, asked_at))
    }

    async fn claim(&mut self, id: RecordId) -> Result<Result<Claim, Stored>, Error> {
        let keyspace = self.keyspace.clone();
        self.write(write_token::claim(&keyspace, &id)).await
    }

    async fn write<T>(
        &mut self,
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let function = self.request.function;
        if !std::mem::replace(&mut self.may_write, true) {
            function.writes.admit()?;
        }
        let written = write.await.inspect(|_| function.writes.relax());
        written.map_err(|error| function.failed(&function.writes, &self.keyspace, error))
    }
}
