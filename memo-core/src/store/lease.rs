//! The protocol: claim an id, renew the lease, then complete or release it.
//!
//! Every write after the claim checks the owner, so each can be repeated, and none can touch
//! another attempt's record.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::backend::{Backend, Draft, Expect, Insertion, LONGEST_SPAN, RecordId, Reply, Stored};
use super::background::{self, Retries};
use super::{Error, ErrorKind, EventKind, Owner, Shared, State, Store};

/// How long a call holds back its result while the store refuses to record it.
const WAIT_FOR_BACKLOG: Duration = Duration::from_secs(2);
/// How long the backlog repeats a write.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60 * 60);
const MAX_NOTE_CHARS: usize = 500;

/// One try at owning a record. Spans are in milliseconds.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub id: RecordId,
    pub owner: Owner,
    pub fingerprint: [u8; 16],
    pub lease: i64,
    pub retain: Option<i64>,
    /// A lock's record expires with its lease, and is released however the attempt ends.
    pub is_lock: bool,
    /// The unknown record that this attempt takes over. A release puts it back, since a run that
    /// did nothing says nothing about the one before it.
    pub displaced: Option<Box<Stored>>,
}

/// How an attempt ended.
pub(crate) enum Ending {
    /// Nothing happened, so no record is left.
    Released,
    Recorded {
        state: State,
        value: Vec<u8>,
        note: String,
    },
}

impl Ending {
    /// Done, with the encoded result or the reason why there is none.
    #[inline]
    pub(crate) fn done(value: Result<Vec<u8>, Error>) -> Ending {
        match value {
            Ok(value) => Ending::Recorded {
                state: State::Done,
                value,
                note: String::new(),
            },
            Err(error) => Ending::noted(State::Done, &error.to_string()),
        }
    }

    pub(crate) fn unknown(cause: &str) -> Ending {
        Ending::noted(State::Unknown, cause)
    }

    /// Unknown, with an answer that repeats get until the record is resolved.
    #[cfg(feature = "tower")]
    pub(crate) fn unknown_with(value: Vec<u8>, note: String) -> Ending {
        let state = State::Unknown;
        Ending::Recorded { state, value, note }
    }

    fn noted(state: State, note: &str) -> Ending {
        // PostgreSQL refuses NUL in text, and a line end would forge a line in a log.
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let note = note.chars().take(MAX_NOTE_CHARS).map(printable).collect();
        let value = Vec::new();
        Ending::Recorded { state, value, note }
    }
}

impl Attempt {
    /// With no fingerprint, and a record that is kept for good.
    #[inline]
    pub(crate) fn new(id: RecordId, owner: Owner, lease: i64) -> Attempt {
        Attempt {
            id,
            owner,
            fingerprint: [0; 16],
            lease,
            retain: None,
            is_lock: false,
            displaced: None,
        }
    }

    #[inline]
    pub(crate) fn running(&self) -> Draft<'static> {
        Draft {
            state: State::Running,
            owner: self.owner,
            fingerprint: self.fingerprint,
            lease: self.lease,
            expires_in: self.is_lock.then_some(self.lease),
            retain: self.retain,
            value: &[],
            note: "",
        }
    }

    /// The record that `ending` leaves, if any. Only one that is done expires.
    #[inline]
    pub(crate) fn ended<'a>(&self, ending: &'a Ending) -> Option<Draft<'a>> {
        let Ending::Recorded { state, value, note } = ending else {
            return None;
        };
        Some(Draft {
            state: *state,
            lease: 0,
            expires_in: self.retain.filter(|_| *state == State::Done),
            value,
            note,
            ..self.running()
        })
    }

    /// Nobody need look into the claim of a cache, which soon expires.
    fn report(&self, shared: &Arc<Shared>, kind: EventKind, cause: impl ToString) {
        if !self.id.is_cached() {
            shared.report(kind, &self.id, cause);
        }
    }

    pub(super) fn lease_span(&self) -> Duration {
        Duration::from_millis(self.lease.unsigned_abs())
    }

    fn release(&self, backend: &dyn Backend) -> Reply<bool> {
        let Some(record) = &self.displaced else {
            return backend.remove(&self.id, self.held());
        };
        let restored = Draft {
            state: record.state,
            owner: record.owner,
            lease: 0,
            retain: record.retain,
            value: &record.value,
            note: &record.note,
            ..self.running()
        };
        backend.replace(&self.id, self.held(), &restored)
    }

    #[inline]
    pub(crate) fn held(&self) -> Expect {
        Expect::held_by(self.owner)
    }
}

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
    Ending(Ending),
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

    /// Takes the record, or returns the one that is in the way. A running record with the same
    /// fingerprint is waited for, and an unknown one is taken over if the caller says so.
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
            if record.fingerprint != attempt.fingerprint {
                return Ok(Some(record));
            }
            match record.current_state() {
                State::Done => return Ok(Some(record)),
                State::Unknown => {
                    if record.state == State::Running && !attempt.is_lock {
                        let cause = record.cause().unwrap_or_default();
                        let shared = self.store.shared();
                        shared.report(EventKind::OutcomeUnknown, &attempt.id, cause);
                    }
                    if !take_over_unknown {
                        return Ok(Some(record));
                    }
                    if attempt.is_lock {
                        let unknown = Expect::left_unknown_by(record.owner);
                        Retries::run(|| backend.remove(&attempt.id, unknown)).await?;
                    } else {
                        to_displace = Some(Box::new(record));
                    }
                }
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
        self.stage = Stage::Ending(Ending::Released);
        let verdict = check.await;
        match verdict {
            Ok(()) => self.stage = Stage::Held,
            Err(_) => _ = self.end(Ending::Released).await,
        }
        verdict
    }

    /// Stops renewing and writes nothing more, because the record is no longer this attempt's.
    pub(crate) fn forget(&mut self) {
        (self.stage, self.renewal) = (Stage::Idle, None);
    }

    /// Writes the ending, and says whether it is known to have replaced this attempt's claim. If
    /// the store is away, the backlog goes on trying after this returns.
    pub(crate) async fn end(&mut self, ending: Ending) -> bool {
        self.store.announce(&self.attempt.id, &ending);
        self.stage = Stage::Ending(ending);
        let Stage::Ending(ending) = &self.stage else {
            unreachable!("the stage was just set")
        };
        let shared = self.store.shared();
        match write_ending(shared, &self.attempt, ending, false).await {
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
        let (claim, ending) = match mem::replace(&mut self.stage, Stage::Idle) {
            Stage::Idle => (None, Ending::Released),
            Stage::Claiming(reply) => (Some(reply), Ending::Released),
            Stage::Ending(ending) => (None, ending),
            Stage::Held if self.attempt.is_lock => (None, Ending::Released),
            Stage::Held => {
                let ending = Ending::unknown(match std::thread::panicking() {
                    true => "the function panicked",
                    false => "the call was dropped before it finished",
                });
                self.store.announce(&self.attempt.id, &ending);
                (None, ending)
            }
        };
        let value_bytes = self.attempt.ended(&ending).map_or(0, |end| end.value.len());
        let shared = self.store.shared();
        let write = {
            let (shared, attempt) = (Arc::clone(shared), self.attempt.clone());
            let renewal = self.renewal.take();
            async move {
                if let Some(reply) = claim {
                    // Whatever it says, the release must not overtake it.
                    let _ = reply.await;
                }
                repeat_ending(&shared, &attempt, &ending).await;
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

impl Store {
    /// Reports an ending that repeats cannot replay.
    #[inline]
    pub(crate) fn announce(&self, id: &RecordId, ending: &Ending) {
        if let Ending::Recorded { state, note, .. } = ending
            && !note.is_empty()
        {
            let kind = match state {
                State::Done => EventKind::ResultNotStored,
                _ => EventKind::OutcomeUnknown,
            };
            self.shared().report(kind, id, note);
        }
    }
}

/// Waiting adds at most about an eighth to the time that the other call takes.
pub(crate) fn poll_interval(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(200))
}

async fn keep_renewing(
    shared: Arc<Shared>,
    attempt: Attempt,
    held_until: Option<watch::Sender<Instant>>,
) {
    let lease = attempt.lease_span();
    let interval = lease / 3;
    let publish = |until| held_until.as_ref().map(|shown| shown.send_replace(until));
    let mut is_failing = false;
    loop {
        tokio::time::sleep(if is_failing { interval / 4 } else { interval }).await;
        let (draft, asked_at) = (attempt.running(), Instant::now());
        match shared
            .backend
            .renew(&attempt.id, attempt.held(), &draft)
            .await
        {
            Ok(true) => {
                is_failing = false;
                publish(asked_at + lease);
            }
            // Ended or lost: whoever writes the ending finds out which.
            Ok(false) => {
                publish(asked_at);
                return;
            }
            Err(error) => {
                if !mem::replace(&mut is_failing, true) {
                    let cause = error.context("the lease was not renewed");
                    attempt.report(&shared, EventKind::WriteFailed, cause);
                }
            }
        }
    }
}

async fn write_ending(
    shared: &Arc<Shared>,
    attempt: &Attempt,
    ending: &Ending,
    is_repeat: bool,
) -> Result<bool, Error> {
    let (backend, id) = (&shared.backend, &attempt.id);
    let is_lost = match attempt.ended(ending) {
        None => !attempt.release(&**backend).await? && !is_repeat,
        Some(draft) if backend.replace(id, attempt.held(), &draft).await? => false,
        // If the record is gone, what happened here must still keep a retry from running.
        Some(draft) => match backend.insert(id, &draft).await? {
            Insertion::Inserted => true,
            Insertion::Exists(record) => record.owner != draft.owner || record.note != draft.note,
            Insertion::Contended => {
                return Err(Error::new(ErrorKind::Busy, "another attempt is writing"));
            }
        },
    };
    if is_lost {
        let cause = "the record was resolved or taken over while the call was running";
        shared.report(EventKind::LeaseLost, id, cause);
    }
    Ok(!is_lost)
}

async fn repeat_ending(shared: &Arc<Shared>, attempt: &Attempt, ending: &Ending) {
    let start = Instant::now();
    while let Err(error) = write_ending(shared, attempt, ending, true).await {
        if error.kind() == ErrorKind::Unreadable || start.elapsed() > GIVE_UP_AFTER {
            let cause = error.context("gave up");
            return attempt.report(shared, EventKind::WriteFailed, cause);
        }
        let pause = (start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(2));
        background::sleep(pause).await;
    }
}
