//! The right to store the result of a run.
//!
//! A write token is a record as it was before the body began: a claim, or an old result. The new
//! result replaces that very record or nothing, so removing the record beats a run in any process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::entry::{Sealed, StoredEntry};
use super::keyspace::Keyspace;
use super::trim;
use crate::cache::expiry::nanos;
use crate::store::backend::{Expect, RecordId, Stored, millis, random_bytes};
use crate::store::fork::PerProcess;
use crate::store::lease::{Attempt, Lease};
use crate::store::{Error, Owner, State};

/// How long others wait for a process that has died. A living one renews its claim.
const LEASE: Duration = Duration::from_secs(3);
/// Each renewal is a write a second, so those of a large batch would crowd out all other requests.
const MAX_RENEWED: usize = 500;
/// A further claim soon stops holding others back, but its record stays this long: it is the run's write
/// token, or shows `invalidate_if` that the result beside it is being replaced.
const KEEP_UNRENEWED: Duration = Duration::from_secs(24 * 60 * 60);

/// A store's permits for claims that are renewed.
struct Renewals(Arc<Semaphore>);

/// Dropping it releases the claim.
pub(super) struct Claim {
    lease: Lease,
    _renewal: Option<OwnedSemaphorePermit>,
}

impl Claim {
    pub fn held(&self) -> Expect {
        self.lease.attempt.held()
    }
}

pub(super) struct WriteToken {
    pub keyspace: Arc<Keyspace>,
    pub id: RecordId,
    pub expect: Expect,
    /// This call's own claim, on the record or beside it.
    pub claim: Option<Claim>,
}

/// The fingerprint of this process's claims. Process ids repeat between machines.
static MARK: PerProcess<Result<[u8; 16], Error>> = PerProcess::new(random_bytes);

pub(super) fn is_of_this_process(claim: &Stored) -> bool {
    *MARK == Ok(claim.fingerprint)
}

/// Claims an id, or returns the record that is in the way.
pub(super) async fn claim(
    keyspace: &Keyspace,
    id: &RecordId,
) -> Result<Result<Claim, Stored>, Error> {
    let Renewals(permits) =
        (keyspace.store).extension(|| Renewals(Arc::new(Semaphore::new(MAX_RENEWED))));
    let try_once = || async {
        let renewal = Arc::clone(permits).try_acquire_owned().ok();
        let attempt = Attempt {
            is_lock: true,
            retain: renewal.is_none().then(|| millis(KEEP_UNRENEWED)),
            fingerprint: MARK.clone()?,
            ..Attempt::new(id.clone(), Owner::random()?, millis(LEASE))
        };
        let mut lease = Lease::new(keyspace.store.clone(), attempt);
        let in_the_way = lease.claim(Duration::ZERO, false).await?;
        if renewal.is_none() {
            lease.stop_renewing();
        }
        Ok(in_the_way.map_or(
            Ok(Claim {
                lease,
                _renewal: renewal,
            }),
            Err,
        ))
    };
    trim::evicting_if_full(&keyspace.store, try_once).await
}

/// Removes a result from before a refresh began. The refresh that overtook that one may yet fail.
pub(super) async fn remove_older(
    keyspace: &Keyspace,
    id: &RecordId,
    began: Instant,
) -> Result<(), Error> {
    /// The store's clock counts whole milliseconds, and some move in ticks.
    const SLACK: Duration = Duration::from_millis(20);
    loop {
        let oldest = nanos(began.elapsed().saturating_sub(SLACK));
        let is_older = |record: &Stored| {
            StoredEntry::open(id, record).is_ok_and(|entry| entry.life.age >= oldest)
        };
        match keyspace.get(id).await?.filter(is_older) {
            Some(record) if !keyspace.remove(id, Expect::unchanged(&record)).await? => {}
            _ => return Ok(()),
        }
    }
}

impl WriteToken {
    /// Stores the result, and says whether the write token was still good.
    pub async fn commit(mut self, sealed: &Sealed) -> Result<bool, Error> {
        let (keyspace, expect) = (&self.keyspace, Some(self.expect));
        // Only the claim beside a result shows this run to `invalidate_if`, and it may have expired.
        if let Some(claim) = &self.claim
            && let Attempt { id, .. } = &claim.lease.attempt
            && *id != self.id
            && !(keyspace.get(id).await?).is_some_and(|record| claim.held().is_met_by(&record))
        {
            return self.release().await.map(|()| false);
        }
        let was_stored = keyspace
            .write(&self.id, expect, Owner::random()?, sealed)
            .await?;
        if let Some(mut claim) = self
            .claim
            .take_if(|claim| claim.lease.attempt.id == self.id)
        {
            claim.lease.forget();
        }
        let store = self.keyspace.store.clone();
        self.release().await?;
        trim::charge(&store, sealed.size()).await?;
        Ok(was_stored)
    }

    /// There is a new result, but not one to store. Says whether no old one can be left.
    pub async fn discard(self) -> Result<bool, Error> {
        let is_gone =
            self.expect.state != State::Done || self.keyspace.remove(&self.id, self.expect).await?;
        self.release().await.map(|()| is_gone)
    }

    /// There is no new result, so an old one stays.
    pub async fn release(self) -> Result<(), Error> {
        if let Some(mut claim) = self.claim {
            let Attempt { id, .. } = &claim.lease.attempt;
            self.keyspace.remove(id, claim.held()).await?;
            claim.lease.forget();
        }
        Ok(())
    }
}
