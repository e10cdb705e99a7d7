//! Mutual exclusion across processes: a claim whose record expires with its lease.

mod record;
mod token;

use std::fmt::{self, Debug, Display};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use self::record::{NAME, attempt, id, remove, renew, require_held};
pub use self::token::LockToken;
use super::background::{self, Retries, block_on};
use super::lease::{Attempt, Lease};
use super::{Error, ErrorKind, EventKind, Kind, Store, telemetry};

/// A lock that is held. It renews its lease until it is released, dropped or turned into a token.
///
/// ```
/// use std::time::Duration;
/// use memo_core::store::Store;
///
/// let (store, lease) = (Store::open("memory://")?, Duration::from_secs(30));
/// let first = store.lock("account-7", lease)?;
/// assert!(store.try_lock("account-7", lease)?.is_none());
/// let fence = first.fence();
/// first.release()?;
/// assert!(store.lock("account-7", lease)?.fence() > fence);
/// # Ok::<(), memo_core::store::Error>(())
/// ```
///
/// A holder can stall for longer than its lease and then carry on as if it still had the lock. To
/// be safe from that, send [`fence`](Self::fence) with each write, and have the resource refuse a
/// number lower than one it has seen.
#[must_use = "the lock is released when this is dropped"]
pub struct Lock {
    lease: Lease,
    fence: u64,
    held_until: watch::Sender<Instant>,
    /// Only code that blocked to take the lock may be blocked to release it.
    blocks_on_drop: bool,
}

impl Store {
    /// Takes the lock called `name`, of 1 to 1,024 bytes, however long that takes. If this process
    /// dies, the lock is free after `lease`. Locks are neither re-entrant nor fair.
    ///
    /// # Errors
    ///
    /// The name is empty or too long, the lease is zero, or the store fails.
    /// [`ErrorKind::LockLost`] if the lease ran out before the lock could be handed over.
    pub fn lock(&self, name: impl Display, lease: Duration) -> Result<Lock, Error> {
        block_on(self.lock_async(name, lease)).map(Lock::blocking)
    }

    /// [`Store::lock`] without blocking the thread. If the guard is dropped, the lock is released
    /// in the background.
    pub async fn lock_async(&self, name: impl Display, lease: Duration) -> Result<Lock, Error> {
        let lock = self.lock_within_async(name, lease, Duration::MAX).await?;
        Ok(lock.expect("an endless wait ends only with the lock"))
    }

    /// [`Store::lock`], or `None` if someone holds it.
    pub fn try_lock(&self, name: impl Display, lease: Duration) -> Result<Option<Lock>, Error> {
        self.lock_within(name, lease, Duration::ZERO)
    }

    /// [`Store::try_lock`] without blocking the thread.
    pub async fn try_lock_async(
        &self,
        name: impl Display,
        lease: Duration,
    ) -> Result<Option<Lock>, Error> {
        self.lock_within_async(name, lease, Duration::ZERO).await
    }

    /// [`Store::lock`], or `None` if it is still held after `max_wait`.
    pub fn lock_within(
        &self,
        name: impl Display,
        lease: Duration,
        max_wait: Duration,
    ) -> Result<Option<Lock>, Error> {
        Ok(block_on(self.lock_within_async(name, lease, max_wait))?.map(Lock::blocking))
    }

    /// [`Store::lock_within`] without blocking the thread.
    pub async fn lock_within_async(
        &self,
        name: impl Display,
        lease: Duration,
        max_wait: Duration,
    ) -> Result<Option<Lock>, Error> {
        let attempt = attempt(id(self, name)?, self.new_owner()?, lease)?;
        let taken = self.take_lock(attempt, max_wait).await;
        let outcome = match &taken {
            Ok(Some(_)) => "acquired",
            Ok(None) => "busy",
            Err(_) => "store_error",
        };
        telemetry::count_by_name(Kind::Lock, NAME, outcome);
        taken
    }

    async fn take_lock(&self, attempt: Attempt, max_wait: Duration) -> Result<Option<Lock>, Error> {
        let held_until = watch::Sender::new(Instant::now());
        let mut lease = Lease::new(self.clone(), attempt);
        lease.held_until = Some(held_until.clone());
        if lease.claim(max_wait, true).await?.is_some() {
            return Ok(None);
        }
        // Drawn between the claim and a renewal, so while nobody else can have had the lock.
        let fence = Retries::run(|| self.backend().next_number()).await?;
        let asked_at = Instant::now();
        if let Err(error) = renew(self, &lease.attempt).await {
            return Err(error.context("the lock could not be confirmed within its lease"));
        }
        held_until.send_replace(asked_at + lease.attempt.lease_span());
        Ok(Some(Lock {
            lease,
            fence,
            held_until,
            blocks_on_drop: false,
        }))
    }
}

impl Lock {
    fn blocking(mut self) -> Lock {
        self.blocks_on_drop = true;
        self
    }

    /// The name that it was taken under.
    pub fn name(&self) -> &str {
        self.lease.attempt.id.key()
    }

    /// A number greater than that of every earlier holder of this lock.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// Whether someone else may have the lock by now: a renewal was refused, or none has been
    /// confirmed for a whole lease. It does not ask the store.
    pub fn is_lost(&self) -> bool {
        *self.held_until.borrow() <= Instant::now()
    }

    /// Ends when the lock [is lost](Self::is_lost), to race against the work that it guards.
    pub async fn lost(&self) {
        let mut held_until = self.held_until.subscribe();
        while !self.is_lost() {
            let left = held_until.borrow().duration_since(Instant::now());
            background::within(left, held_until.changed()).await;
        }
    }

    /// Releases the lock. Unlike a drop, it says what went wrong.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LockLost`] if the lease had run out. If the store fails, the release is
    /// repeated in the background.
    pub fn release(self) -> Result<(), Error> {
        block_on(self.release_async())
    }

    /// [`Lock::release`] without blocking the thread.
    pub async fn release_async(mut self) -> Result<(), Error> {
        self.unlock().await
    }

    async fn unlock(&mut self) -> Result<(), Error> {
        self.blocks_on_drop = false;
        let was_held = remove(&self.lease.store, &self.lease.attempt).await?;
        self.lease.forget();
        require_held(was_held, &self.lease.attempt)
    }

    /// Stops renewing, and gives the lock to whoever has the token, for one lease from now.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::LockLost`] if the lease had run out, or the store fails.
    pub fn into_token(self) -> Result<LockToken, Error> {
        block_on(self.into_token_async())
    }

    /// [`Lock::into_token`] without blocking the thread.
    pub async fn into_token_async(mut self) -> Result<LockToken, Error> {
        self.blocks_on_drop = false;
        let token = LockToken::new(self.name(), self.fence)?;
        let Lease { store, attempt, .. } = &self.lease;
        // Under a new owner, a renewal that is still on its way cannot shorten an extension.
        let successor = Attempt {
            owner: token.owner(),
            ..attempt.clone()
        };
        let (backend, draft) = (store.backend(), successor.running());
        if !Retries::run(|| backend.replace(&attempt.id, attempt.held(), &draft)).await? {
            // Unless it was applied and only its reply was lost.
            renew(store, &successor).await?;
        }
        self.lease.forget();
        Ok(token)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.blocks_on_drop
            && let Err(error) = block_on(self.unlock())
        {
            let kind = match error.kind() {
                ErrorKind::LockLost => EventKind::LeaseLost,
                _ => EventKind::WriteFailed,
            };
            self.lease.store.report(kind, &self.lease.attempt.id, error);
        }
    }
}

impl Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock")
            .field("name", &self.name())
            .field("fence", &self.fence)
            .finish_non_exhaustive()
    }
}
