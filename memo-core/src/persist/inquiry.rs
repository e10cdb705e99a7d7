//! Asking the store about a key before its body runs: single flight across processes.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::entry::{Entry, KEEP_UNUSED};
use super::function::{Function, POLL_INTERVAL};
use super::shelf::Shelf;
use super::ticket::{self, Ticket};
use crate::cache::engine::{Life, Recalled, Terms};
use crate::cache::expiry::{Age, nanos};
use crate::store::backend::{Expect, RecordId, Stored, random_bytes};
use crate::store::background::sleep;
use crate::store::lease::{Lease, poll_interval};
use crate::store::{Error, Owner, State};

/// As in memory, nobody waits longer for one call.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// For a claim of this function in this process. Callers have waited for its run in memory, where
/// cycles are seen, so this only covers the write that ends it.
const WAIT_FOR_OWN: Duration = Duration::from_millis(250);
/// A use is written down once this share of the time that a result may lie unused has passed.
const USES_PER_SPAN: u64 = 32;

pub(super) struct Inquiry<'a, V> {
    pub function: &'static Function,
    pub key: &'a [u8],
    pub terms: Terms,
    pub decode: fn(&[u8]) -> Result<V, Error>,
    /// When the call began to wait, in memory or here.
    pub since: Instant,
    /// An explicit refresh, which runs whatever the store holds.
    pub is_forced: bool,
    /// The breaker is asked once, since it lets only one caller try.
    pub may_write: bool,
    pub findings: &'a mut Findings<V>,
}

pub(super) struct Findings<V> {
    /// The answer, or else the old value that a run is to replace.
    pub stored: Option<Recalled<V>>,
    pub is_answer: bool,
    pub ticket: Option<Ticket>,
    pub failure: Option<Error>,
}

impl<V> Default for Findings<V> {
    fn default() -> Self {
        Findings {
            stored: None,
            is_answer: false,
            ticket: None,
            failure: None,
        }
    }
}

impl<V> Inquiry<'_, V> {
    pub async fn run(mut self) {
        if let Err(error) = self.pursue().await {
            self.findings.failure = Some(error);
        }
    }

    async fn pursue(&mut self) -> Result<(), Error> {
        let shelf = self.function.shelf().await?;
        let id = shelf.id(self.key)?;
        let (mut rival, mut refresh_claim) = (None, None);
        loop {
            let (record, asked_at) = self.read(&shelf, &id).await?;
            self.findings.stored = None;

            let stage = match &record {
                Some(record) if record.state == State::Done => self.open(&id, record, asked_at),
                _ => Age::Dead,
            };
            let ticket = |expect, lease| Ticket {
                shelf: Arc::clone(&shelf),
                id: id.clone(),
                expect,
                lease,
            };
            let in_the_way = match record {
                None => match self.claim(&shelf, &id).await? {
                    Ok(lease) => break self.compute(ticket(lease.attempt.held(), Some(lease))),
                    Err(_) => continue,
                },
                Some(claim) if claim.current_state() == State::Running && !self.is_forced => {
                    match self.wait_for(&claim, &mut rival).await {
                        true => continue,
                        false => claim,
                    }
                }
                Some(record) if stage == Age::Dead => {
                    let removal = shelf.remove(&id, Expect::unchanged(&record));
                    self.write(&shelf, removal).await?;
                    continue;
                }
                Some(record) if self.is_forced => {
                    // A new owner makes void the tickets of runs that began earlier.
                    let (owner, state) = (Owner::unique()?, State::Done);
                    match self.rewrite(&shelf, &id, &record, owner).await? {
                        true => break self.compute(ticket(Expect { owner, state }, None)),
                        false => continue,
                    }
                }
                Some(record) if stage == Age::Fresh => {
                    self.findings.is_answer = true;
                    if self.use_is_news(&record) {
                        self.rewrite(&shelf, &id, &record, record.owner).await?;
                    }
                    break;
                }
                Some(record) if refresh_claim.is_some() => record,
                Some(record) => match self.claim(&shelf, &shelf.refresh_id(&id)?).await? {
                    // Read again: the last holder of this claim may have just stored its result.
                    Ok(lease) => {
                        refresh_claim = Some(lease);
                        continue;
                    }
                    Err(_) if stage == Age::Due => break self.leave_refresh_to_others(),
                    Err(claim) if self.wait_for(&claim, &mut rival).await => continue,
                    Err(_) => record,
                },
            };
            break self.compute(ticket(Expect::unchanged(&in_the_way), refresh_claim));
        }
        Ok(())
    }

    fn compute(&mut self, ticket: Ticket) {
        self.findings.ticket = Some(ticket);
    }

    fn leave_refresh_to_others(&mut self) {
        self.findings.is_answer = true;
        if let Some(stored) = &mut self.findings.stored {
            stored.rest = nanos(POLL_INTERVAL);
        }
    }

    /// Decodes a result into the findings, unless it is of no use.
    fn open(&mut self, id: &RecordId, record: &Stored, asked_at: Instant) -> Age {
        let opened = Entry::open(id, record).and_then(|entry| {
            let mut life = Life {
                ttl: entry.life.ttl.min(self.terms.longest_ttl),
                age: entry.life.age.saturating_add(nanos(asked_at.elapsed())),
                ..entry.life
            };
            match life.stage(&self.terms.lifetimes) {
                // Two keys with one hash take turns at the record.
                _ if entry.key != self.key => Ok(Age::Dead),
                Age::Dead => Ok(Age::Dead),
                stage => {
                    if stage != Age::Stale {
                        life.unused_for = 0;
                    }
                    let (value, rest) = ((self.decode)(entry.value)?, 0);
                    self.findings.stored = Some(Recalled { value, life, rest });
                    Ok(stage)
                }
            }
        });
        opened.unwrap_or_else(|error| {
            self.findings.failure = Some(error);
            Age::Dead
        })
    }

    fn use_is_news(&self, record: &Stored) -> bool {
        let span = self.terms.lifetimes.idle.min(nanos(KEEP_UNUSED));
        let unused_for = Duration::from_millis(record.read_at.abs_diff(record.lease_until));
        nanos(unused_for) > span / USES_PER_SPAN
    }

    /// Writes a result again as it is, which counts as a use.
    async fn rewrite(
        &mut self,
        shelf: &Shelf,
        id: &RecordId,
        record: &Stored,
        owner: Owner,
    ) -> Result<bool, Error> {
        let mut entry = Entry::open(id, record)?;
        entry.life.unused_for = 0;
        let sealed = entry.seal(id, &self.terms.lifetimes)?;
        let expect = Some(Expect::unchanged(record));
        self.write(shelf, shelf.write(id, expect, owner, &sealed))
            .await
    }

    /// Sleeps a little, or says that the call is to compute beside this claim.
    async fn wait_for(&mut self, claim: &Stored, rival: &mut Option<Rival>) -> bool {
        let since = match rival {
            Some(earlier) if earlier.owner == claim.owner => earlier.since,
            // Released before its lease ran out: that run failed, and so may the next in line.
            Some(earlier) if claim.started_at < earlier.lease_until => return false,
            _ => Instant::now(),
        };
        let (owner, lease_until) = (claim.owner, claim.lease_until);
        *rival = Some(Rival {
            owner,
            lease_until,
            since,
        });
        let limit = self
            .terms
            .max_wait
            .map_or(LONGEST_WAIT, Duration::from_nanos);
        let mut left = limit.saturating_sub(self.since.elapsed());
        if Ok(claim.fingerprint) == self.mark() {
            left = left.min(WAIT_FOR_OWN.saturating_sub(since.elapsed()));
        }
        if !left.is_zero() {
            sleep(poll_interval(since.elapsed()).min(left)).await;
        }
        !left.is_zero()
    }

    /// The same for all claims of this function in this process, and for no others.
    fn mark(&self) -> Result<[u8; 16], Error> {
        static PROCESS: LazyLock<Result<[u8; 16], Error>> = LazyLock::new(random_bytes);
        let function = std::ptr::from_ref(self.function).addr() as u128;
        Ok((u128::from_le_bytes(PROCESS.clone()?) ^ function).to_le_bytes())
    }

    async fn read(
        &mut self,
        shelf: &Shelf,
        id: &RecordId,
    ) -> Result<(Option<Stored>, Instant), Error> {
        let (function, asked_at) = (self.function, Instant::now());
        if !self.is_forced {
            function.reads.admit()?;
        }
        let record = shelf.get(id).await;
        let record = record.map_err(|error| function.failed(&function.reads, shelf, error))?;
        function.reads.reset();
        Ok((record, asked_at))
    }

    async fn claim(
        &mut self,
        shelf: &Shelf,
        id: &RecordId,
    ) -> Result<Result<Lease, Stored>, Error> {
        let mark = self.mark()?;
        self.write(shelf, Box::pin(ticket::claim(shelf, id, mark)))
            .await
    }

    async fn write<T>(
        &mut self,
        shelf: &Shelf,
        write: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let function = self.function;
        if !self.is_forced && !std::mem::replace(&mut self.may_write, true) {
            function.writes.admit()?;
        }
        write
            .await
            .map_err(|error| function.failed(&function.writes, shelf, error))
    }
}

/// The claim that a call is waiting for.
struct Rival {
    owner: Owner,
    lease_until: i64,
    since: Instant,
}
