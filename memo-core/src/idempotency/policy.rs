//! When a call, an HTTP request or a job step may run.

use std::time::Duration;

use super::tickets::Ticket;
use super::{Error, Recovery, Tickets};
use crate::store::backend::note::RECOVERED;
use crate::store::backend::{RecordId, Stored, millis};
use crate::store::lease::{Attempt, Completion, Lease};
use crate::store::{self, EventKind, Store, telemetry};

pub(crate) const DEFAULT_RETAIN: Duration = Duration::from_secs(24 * 60 * 60);
pub(crate) const DEFAULT_LEASE: Duration = Duration::from_secs(30);

/// What an attempt does about a record that is in its way, and which keys it accepts.
#[derive(Clone, Debug)]
pub(crate) struct ClaimPolicy {
    pub max_wait: Duration,
    pub rerun_unknown: bool,
    pub tickets: Option<Tickets>,
}

impl Default for ClaimPolicy {
    #[inline]
    fn default() -> ClaimPolicy {
        ClaimPolicy {
            max_wait: Duration::from_secs(10),
            rerun_unknown: false,
            tickets: None,
        }
    }
}

impl ClaimPolicy {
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

    /// [`ClaimPolicy::claim`], but it takes over an unknown record for as long as it takes to `ask` about it.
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
                    lease.write(Completion::Released).await;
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
    let spend = async { ticket.admit(store.insert(&ticket.id, &ticket.redemption()?).await?) };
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
    let completion = attempt.labelled(match value {
        Ok(value) => Completion::done_by(RECOVERED, value),
        Err(error) => {
            lease
                .store
                .report(EventKind::ResultNotStored, &attempt.id, &error);
            Completion::done(Err(error))
        }
    });
    let draft = attempt.ended(&completion).expect("it is done");
    let record = draft.to_stored(unknown.started_at, unknown.read_at);
    lease.write(completion).await;
    record
}

pub(crate) fn lease_millis(span: Duration) -> Result<i64, Error> {
    match span {
        Duration::ZERO => Err(Error::InvalidCall("the lease is zero".into())),
        _ => Ok(millis(span)),
    }
}
