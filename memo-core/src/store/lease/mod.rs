//! The protocol: claim an id, renew the lease, then complete or release it.
//!
//! Every write after the claim checks the owner, or that the record is gone. So each can be repeated,
//! and none can touch another attempt's record.

mod attempt;
mod writes;

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

pub(crate) use self::attempt::{Attempt, Completion};
use self::writes::{keep_renewing, repeat_completion, write_completion};
use super::backend::{Expect, Insertion, LONGEST_SPAN, Reply, Stored};
use super::background::{self, Retries};
use super::{Error, ErrorKind, EventKind, State, Store, telemetry};

/// How long a call holds back its result while the store refuses to record it.
const WAIT_FOR_BACKLOG: Duration = Duration::from_secs(2);

/// Sees an attempt through. Wherever it is dropped, the record is left telling the truth.
pub(crate) struct Lease {
    pub store: Store,
    pub attempt: Attempt,
    stage: Stage,
    /// A claim that got no answer may have been applied.
    claim_in_doubt: bool,
    renewal: Option<Renewal>,
    /// If set, renewal says here until when the lease is certain to last.
    pub held_until: Option<watch::Sender<Instant>>,
}

enum Stage {
    Idle,
    Claiming(Reply<Insertion>),
    Held,
    Completing(Completion),
}

/// Stops renewing when dropped.
struct Renewal(JoinHandle<()>);

impl Drop for Renewal {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Lease {
    #[inline]
    pub(crate) fn new(store: Store, mut attempt: Attempt) -> Lease {
        if store.shared().in_process && !attempt.is_lock {
            attempt.lease = LONGEST_SPAN;
        }
        Lease {
            store,
            attempt,
            stage: Stage::Idle,
            claim_in_doubt: false,
            renewal: None,
            held_until: None,
        }
    }

    /// Takes the record and returns `None`, or returns the one that is in the way. A running record
    /// with the same fingerprint is waited for, and an unknown one is taken over if the caller says so.
    pub(crate) async fn claim(
        &mut self,
        max_wait: Duration,
        take_over_unknown: bool,
    ) -> Result<Option<Stored>, Error> {
        let mut retries = Retries::default();
        let (mut waiting_since, mut to_displace) = (None, None);
        loop {
            let is_insertion = to_displace.is_none();
            let reply = match to_displace.take() {
                None => self.insert(),
                Some(record) => self.displace(record),
            };
            let record = match self.answer(reply).await {
                Ok(Insertion::Inserted) => {
                    self.attempt.displaced.take_if(|_| is_insertion);
                    break;
                }
                Ok(Insertion::Exists(record)) => record,
                Ok(Insertion::Contended) => continue,
                Err(error) => {
                    self.claim_in_doubt |= error.kind() == ErrorKind::NoReply;
                    retries.after(error).await?;
                    continue;
                }
            };
            let (backend, attempt) = (self.store.backend(), &self.attempt);
            if record.owner == attempt.owner {
                // Our own claim, whose reply was lost. Its lease has been running since.
                let renew = || backend.renew(&attempt.id, attempt.held(), &attempt.running());
                if Retries::run(renew).await? {
                    break;
                }
            }
            match record.current_state() {
                State::Done => return Ok(Some(record)),
                State::Unknown => {
                    if record.state == State::Running && !attempt.is_lock {
                        let cause = record.cause().unwrap_or_default();
                        let shared = self.store.shared();
                        shared.report(EventKind::OutcomeUnknown, &attempt.id, cause);
                    }
                    if !take_over_unknown || !attempt.matches(&record) {
                        return Ok(Some(record));
                    }
                    if attempt.is_lock {
                        let unknown = Expect::left_unknown_by(record.owner);
                        Retries::run(|| backend.remove(&attempt.id, unknown)).await?;
                    } else {
                        to_displace = Some(Box::new(record));
                    }
                }
                State::Running if !attempt.matches(&record) => return Ok(Some(record)),
                State::Running => {
                    let waited = waiting_since.get_or_insert_with(Instant::now).elapsed();
                    if waited >= max_wait {
                        return Ok(Some(record));
                    }
                    background::sleep(poll_interval(waited).min(max_wait - waited)).await;
                    retries = Retries::default();
                }
            }
        }
        self.hold();
        Ok(None)
    }

    #[inline]
    fn insert(&self) -> Reply<Insertion> {
        let Lease { store, attempt, .. } = self;
        store.backend().insert(&attempt.id, &attempt.running())
    }

    /// In one write, so that the key is never free for a call with other arguments.
    #[cold]
    fn displace(&mut self, record: Box<Stored>) -> Reply<Insertion> {
        let Lease { store, attempt, .. } = self;
        let unknown = Expect::left_unknown_by(record.owner);
        attempt.displaced = Some(record);
        let replaced = store
            .backend()
            .replace(&attempt.id, unknown, &attempt.running());
        Reply::spawn(async {
            Ok(match replaced.await? {
                true => Insertion::Inserted,
                false => Insertion::Contended,
            })
        })
    }

    /// Keeps the reply in `self`, so that a drop can wait for it before it releases the claim.
    #[inline]
    fn answer(
        &mut self,
        reply: Reply<Insertion>,
    ) -> impl Future<Output = Result<Insertion, Error>> {
        self.stage = Stage::Claiming(reply);
        std::future::poll_fn(|cx| {
            let Stage::Claiming(reply) = &mut self.stage else {
                unreachable!("a claim was polled after its answer")
            };
            let answer = std::pin::Pin::new(reply).poll(cx);
            if answer.is_ready() {
                self.stage = Stage::Idle;
            }
            answer
        })
    }

    fn hold(&mut self) {
        self.stage = Stage::Held;
        self.claim_in_doubt = false;
        let shared = self.store.shared();
        if !shared.in_process || self.attempt.is_lock {
            let held_until = self.held_until.clone();
            let renewing = keep_renewing(Arc::clone(shared), self.attempt.clone(), held_until);
            self.renewal = Some(Renewal(background::spawn(renewing)));
            self.store.purge_if_due();
        }
    }

    /// Follows a claim with a last check before the work. If that fails or is dropped, nothing has
    /// happened and the record is released.
    pub(crate) async fn keep_if<E>(
        &mut self,
        check: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        let checked = self.before_work(check).await;
        if checked.is_err() {
            self.write(Completion::Released).await;
        }
        checked
    }

    /// Waits for something that has no effect. If it panics or is dropped, the record is released.
    pub(crate) async fn before_work<T>(&mut self, step: impl Future<Output = T>) -> T {
        self.stage = Stage::Completing(Completion::Released);
        let answer = step.await;
        self.stage = Stage::Held;
        answer
    }

    /// Lets the lease run out, and still ends the attempt as usual.
    pub(crate) fn stop_renewing(&mut self) {
        self.renewal = None;
    }

    /// Stops renewing and writes nothing more, because the record is no longer this attempt's.
    pub(crate) fn forget(&mut self) {
        (self.stage, self.renewal) = (Stage::Idle, None);
    }

    /// [`Lease::write`] for the completion of a run, which is counted and reported.
    #[inline]
    pub(crate) fn end(&mut self, completion: Completion) -> impl Future<Output = bool> {
        let completion = self.attempt.conclude(&self.store, completion);
        self.write(completion)
    }

    /// Writes the completion, and says whether it is known to have replaced this attempt's claim. If
    /// the store is away, the backlog goes on trying after this returns.
    pub(crate) async fn write(&mut self, completion: Completion) -> bool {
        self.stage = Stage::Completing(completion);
        let Stage::Completing(completion) = &self.stage else {
            unreachable!("the stage was just set")
        };
        let shared = self.store.shared();
        match write_completion(shared, &self.attempt, completion, false).await {
            Ok(was_held) => {
                self.stage = Stage::Idle;
                was_held
            }
            Err(error) => {
                shared.report(EventKind::WriteFailed, &self.attempt.id, error);
                if let Some(retrying) = self.leave_to_backlog() {
                    background::within(WAIT_FOR_BACKLOG, retrying).await;
                }
                false
            }
        }
    }

    #[cold]
    fn leave_to_backlog(&mut self) -> Option<JoinHandle<()>> {
        let stage = mem::replace(&mut self.stage, Stage::Idle);
        if self.store.shared().is_inherited() {
            // The attempt and its tasks are the parent's.
            mem::forget((stage, self.renewal.take()));
            return None;
        }
        let (claim, completion) = match stage {
            Stage::Idle => (None, Completion::Released),
            Stage::Claiming(reply) => (Some(reply), Completion::Released),
            Stage::Completing(completion) => (None, completion),
            Stage::Held if self.attempt.is_lock => {
                telemetry::count(&self.attempt.id, "released");
                (None, Completion::Released)
            }
            Stage::Held => {
                let completion = Completion::unknown(match std::thread::panicking() {
                    true => "the function panicked",
                    false => "the call was dropped before it finished",
                });
                (None, self.attempt.conclude(&self.store, completion))
            }
        };
        let value_bytes = self
            .attempt
            .ended(&completion)
            .map_or(0, |end| end.value.len());
        let shared = self.store.shared();
        let write = {
            let (shared, attempt) = (Arc::clone(shared), self.attempt.clone());
            let renewal = self.renewal.take();
            async move {
                if let Some(reply) = claim {
                    // Whatever it says, the release must not overtake it.
                    let _ = reply.await;
                }
                repeat_completion(&shared, &attempt, &completion).await;
                drop(renewal);
            }
        };
        if shared.in_process {
            background::block_on(write);
            return None;
        }
        let queued = shared.backlog.push(value_bytes, write);
        if queued.is_none() {
            let cause = "gave up, because too many writes are waiting for the store";
            self.attempt.report(shared, EventKind::WriteFailed, cause);
        }
        queued
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if self.claim_in_doubt || !matches!(self.stage, Stage::Idle) {
            self.leave_to_backlog();
        }
    }
}

/// Waiting adds at most about an eighth to the time that the other call takes.
pub(crate) fn poll_interval(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(200))
}
