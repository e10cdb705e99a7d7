//! The writes to a lock's record, for a guard and a token alike.

use std::fmt::Display;
use std::time::Duration;

use crate::store::backend::{RecordId, millis};
use crate::store::background::Retries;
use crate::store::lease::Attempt;
use crate::store::{Error, ErrorKind, Kind, Owner, Store, telemetry};

/// The name in every lock's id, whose key is the lock's own.
pub(super) const NAME: &str = "lock";

pub(super) fn id(store: &Store, name: impl Display) -> Result<RecordId, Error> {
    let id = RecordId::new(store.namespace(), Kind::Lock, NAME, name);
    id.map_err(|error| error.context("cannot name a lock so"))
}

pub(super) fn attempt(id: RecordId, owner: Owner, lease: Duration) -> Result<Attempt, Error> {
    if lease.is_zero() {
        return Err(Error::new(ErrorKind::InvalidInput, "the lease is zero"));
    }
    Ok(Attempt {
        is_lock: true,
        ..Attempt::new(id, owner, millis(lease))
    })
}

pub(super) async fn renew(store: &Store, attempt: &Attempt) -> Result<(), Error> {
    let (backend, draft) = (store.backend(), attempt.running());
    let was_held = Retries::run(|| backend.renew(&attempt.id, attempt.held(), &draft)).await?;
    require_held(was_held, attempt)
}

/// Says whether the lock was held. After a lost reply, finding it gone is taken for a yes.
pub(super) async fn remove(store: &Store, attempt: &Attempt) -> Result<bool, Error> {
    let (mut retries, mut may_be_applied) = (Retries::default(), false);
    loop {
        match store.backend().remove(&attempt.id, attempt.held()).await {
            Ok(is_removed) => {
                let was_held = is_removed || may_be_applied;
                telemetry::count(&attempt.id, if was_held { "released" } else { "lost" });
                return Ok(was_held);
            }
            Err(error) => {
                may_be_applied |= error.kind() == ErrorKind::NoReply;
                retries.after(error).await?;
            }
        }
    }
}

pub(super) fn require_held(was_held: bool, attempt: &Attempt) -> Result<(), Error> {
    let cause = "no longer held: it was released, or its lease ran out";
    let lost = || Error::new(ErrorKind::LockLost, cause).context(&attempt.id);
    was_held.then_some(()).ok_or_else(lost)
}
