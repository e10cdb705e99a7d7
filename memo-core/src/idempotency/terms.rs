//! The rules that calls, HTTP requests and job steps share: when to run, and what a repeat gets.

use std::fmt::Debug;
use std::time::Duration;

use super::replayable::Codec;
use super::tickets::Ticket;
use super::{Error, Recovery, Tickets};
use crate::store::backend::note::RECOVERED;
use crate::store::backend::{RecordId, Stored, millis};
use crate::store::lease::{Attempt, Ending, Lease};
use crate::store::{self, EventKind, State, Store, telemetry};

pub(crate) const DEFAULT_RETAIN: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// When an attempt may run.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub max_wait: Duration,
    pub rerun_unknown: bool,
    pub tickets: Option<Tickets>,
}

impl Default for Terms {
    #[inline]
    fn default() -> Terms {
        Terms {
            max_wait: Duration::from_secs(10),
            rerun_unknown: false,
            tickets: None,
        }
    }
}

impl Terms {
    /// Takes the key, or returns the record that is in the way.
    #[inline]
    pub(crate) async fn claim(&self, lease: &mut Lease) -> Result<Option<Stored>, Error> {
        lease.store.watch_unknown_records();
        match self.check_ticket(&lease.store, &mut lease.attempt)? {
            None => Ok(lease.claim(self.max_wait, self.rerun_unknown).await?),
            Some(ticket) => Box::pin(self.claim_with(&ticket, lease)).await,
        }
    }

    #[inline]
    pub(crate) fn check_ticket(
        &self,
        store: &Store,
        attempt: &mut Attempt,
    ) -> Result<Option<Box<Ticket>>, Error> {
        let check = |tickets: &Tickets| tickets.check(store, attempt).map(Box::new);
        self.tickets.as_ref().map(check).transpose()
    }

    async fn claim_with(
        &self,
        ticket: &Ticket,
        lease: &mut Lease,
    ) -> Result<Option<Stored>, Error> {
        match lease
            .claim(self.max_wait, self.reruns(Some(ticket)))
            .await?
        {
            None => spend(ticket, lease).await.map(|()| None),
            found => Ok(found),
        }
    }

    /// [`Terms::claim`], but it takes over an unknown record for as long as it takes to `ask` about it.
    pub(crate) async fn claim_or_recover<F>(
        &self,
        lease: &mut Lease,
        ask: impl FnOnce(RecordId) -> F,
    ) -> Result<Option<Stored>, Error>
    where
        F: Future<Output = Recovery<Result<Vec<u8>, store::Error>>>,
    {
        lease.store.watch_unknown_records();
        let ticket = self.check_ticket(&lease.store, &mut lease.attempt)?;
        if let Some(record) = lease.claim(self.max_wait, true).await? {
            return Ok(Some(record));
        }
        if let Some(unknown) = lease.attempt.displaced.clone() {
            let id = lease.attempt.id.clone();
            match lease.before_work(async { ask(id).await }).await {
                Recovery::Done(value) => return Ok(Some(recovered(lease, &unknown, value).await)),
                Recovery::NotDone => {
                    // From here on, a release frees the key.
                    lease.attempt.fingerprint = unknown.fingerprint;
                    lease.attempt.displaced = None;
                }
                Recovery::Unknown if self.reruns(ticket.as_deref()) => {}
                Recovery::Unknown => {
                    lease.write(Ending::Released).await;
                    return Ok(Some(*unknown));
                }
            }
        }
        if let Some(ticket) = ticket {
            spend(&ticket, lease).await?;
        }
        Ok(None)
    }

    fn reruns(&self, ticket: Option<&Ticket>) -> bool {
        self.rerun_unknown && ticket.is_none_or(|ticket| !ticket.is_expired)
    }
}

async fn spend(ticket: &Ticket, lease: &mut Lease) -> Result<(), Error> {
    let store = lease.store.clone();
    let spend = async { ticket.admit(store.insert(&ticket.id, &ticket.stub()?).await?) };
    lease.keep_if(spend).await
}

/// Records what `recover` found, and gives the record for this caller to replay like any other.
async fn recovered(
    lease: &mut Lease,
    unknown: &Stored,
    value: Result<Vec<u8>, store::Error>,
) -> Stored {
    let attempt = &lease.attempt;
    telemetry::count(&attempt.id, "recovered");
    let ending = attempt.labelled(match value {
        Ok(value) => Ending::done_by(RECOVERED, value),
        Err(error) => {
            lease
                .store
                .report(EventKind::ResultNotStored, &attempt.id, &error);
            Ending::done(Err(error))
        }
    });
    let draft = attempt.ended(&ending).expect("it is done");
    let record = draft.to_stored(unknown.started_at, unknown.read_at);
    lease.write(ending).await;
    record
}

pub(crate) fn lease_millis(span: Duration) -> Result<i64, Error> {
    match span {
        Duration::ZERO => Err(Error::InvalidCall("the lease is zero".into())),
        _ => Ok(millis(span)),
    }
}

/// What a call gets when it finds a record in its way.
#[inline]
pub(super) fn replay<T>(
    attempt: &Attempt,
    record: &Stored,
    codec: &impl Codec<T>,
) -> Result<T, Error> {
    let answer = require_answer(attempt, record).and_then(|()| decode(&record.value, codec));
    count_refusal(&attempt.id, answer).inspect(|_| telemetry::count(&attempt.id, "replayed"))
}

#[inline(always)]
pub(super) fn count_refusal<T>(id: &RecordId, answer: Result<T, Error>) -> Result<T, Error> {
    answer.inspect_err(|error| telemetry::count(id, error.outcome()))
}

#[inline]
pub(crate) fn require_answer(attempt: &Attempt, record: &Stored) -> Result<(), Error> {
    // Money may have moved, and `Mismatch` invites a new key, so only a record that is done says it.
    match (record.current_state(), attempt.matches(record)) {
        (State::Running, _) => Err(Error::InProgress),
        // Only a failed HTTP request is unknown and still has an answer.
        (State::Unknown, true) if !record.value.is_empty() => Ok(()),
        (State::Unknown, _) => Err(Error::OutcomeUnknown),
        (State::Done, false) => Err(Error::Mismatch),
        (State::Done, true) if record.value.is_empty() => {
            Err(Error::ResultUnavailable(record.remark().into()))
        }
        (State::Done, true) => Ok(()),
    }
}

#[inline]
pub(super) fn decode<T>(value: &[u8], codec: &impl Codec<T>) -> Result<T, Error> {
    codec.decode(value).map_err(Error::result_unavailable)
}

#[inline]
pub(super) fn ending<T, E: Debug>(
    result: &Result<T, E>,
    codec: &impl Codec<T>,
    retry_if: impl FnOnce(&E) -> bool,
) -> Ending {
    match result {
        Ok(value) => Ending::done(codec.encode(value)),
        Err(error) if retry_if(error) => Ending::Released,
        Err(error) => Ending::unknown(format_args!("the function failed: {error:?}")),
    }
}
