//! Whether a store can do its job now.

use super::backend::{Draft, RecordId};
use super::background::{Retries, block_on};
use super::lease::Attempt;
use super::{Error, Kind, Store};

/// How long the record of a check outlives a process that dies in it, in milliseconds.
const PROBE_LIFE: i64 = 60_000;

impl Store {
    /// Checks that a call could claim its key now, by writing a record and removing it. It suits a
    /// readiness probe.
    ///
    /// ```
    /// let store = memo_core::store::Store::open("memory://")?;
    /// let status = if store.check_health().is_ok() { 200 } else { 503 };
    /// assert_eq!(status, 200);
    /// # Ok::<(), memo_core::store::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// What that call would be refused with: the store is down, full, read-only or not durable.
    pub fn check_health(&self) -> Result<(), Error> {
        block_on(self.check_health_async())
    }

    /// [`Store::check_health`] without blocking the thread.
    pub async fn check_health_async(&self) -> Result<(), Error> {
        self.watch_unknown_records();
        let owner = self.new_owner()?;
        let id = RecordId::new(self.namespace(), Kind::Lock, "health", owner)?;
        let probe = Attempt::new(id, owner, PROBE_LIFE);
        let draft = Draft {
            expires_in: Some(PROBE_LIFE),
            ..probe.running()
        };
        self.insert(&probe.id, &draft).await?;
        Retries::run(|| probe.release(self.backend())).await?;
        Ok(())
    }

    /// Checks, without writing, that the store keeps what it acknowledges through a crash.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotDurable`](super::ErrorKind::NotDurable) says why it may not, even if the store
    /// was opened with `assume_durable`. Any other kind means that it could not be asked.
    pub fn check_durability(&self) -> Result<(), Error> {
        block_on(self.check_durability_async())
    }

    /// [`Store::check_durability`] without blocking the thread.
    pub async fn check_durability_async(&self) -> Result<(), Error> {
        Retries::run(|| self.backend().check_durability()).await
    }
}
