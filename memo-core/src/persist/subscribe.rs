//! How calls and handles reach a function's store. The first to do so starts the polling.

use std::sync::Arc;

use super::function::Function;
use super::health::{TIMEOUT, timed_out};
use super::keyspace::Keyspace;
use super::log::Invalidation;
use super::origin::StoreOrigin;
use super::poll;
use crate::store::Error;
use crate::store::background::{elsewhere, within};

impl Function {
    /// For a call. Only the first ones wait for anything.
    pub(super) async fn keyspace(&'static self) -> Result<Arc<Keyspace>, Error> {
        if let Some(keyspace) = self.known_keyspace() {
            return keyspace;
        }
        let first = || async {
            let catch_up = || drop(self.catch_up());
            match self.definition.origin {
                // A server may keep its caller for longer than a call waits.
                StoreOrigin::Given(_) | StoreOrigin::Opened(_) => elsewhere(catch_up).await,
                #[cfg(feature = "sqlite")]
                StoreOrigin::File => crate::store::background::unblock(catch_up).await,
            }
        };
        Box::pin(within(TIMEOUT, self.subscription.first.get_or_init(first))).await;
        let mut keyspace = self.subscription.keyspace.write();
        keyspace.get_or_insert_with(|| Err(timed_out())).clone()
    }

    pub(super) async fn marker_keyspace(&'static self) -> Result<Arc<Keyspace>, Error> {
        self.marker_function_in(&self.keyspace().await?.store)
            .keyspace()
            .await
    }

    /// Reads the log, and applies what is new in it. This blocks.
    pub(super) fn catch_up(&'static self) -> Result<Arc<Keyspace>, Error> {
        if self.identity().is_ok() {
            poll::start();
        }
        self.exchange_and_apply()
    }

    /// Tells other processes, now or when the store is back, and catches up. This blocks.
    pub(super) fn publish(
        &'static self,
        invalidation: Invalidation,
    ) -> Result<Arc<Keyspace>, Error> {
        let key = invalidation.key().map(<[u8]>::to_vec);
        self.subscription.outbox.lock().add([invalidation]);
        self.catch_up()
            .inspect_err(|_| self.forget_dependents(key.as_deref()))
    }

    /// Opens the store, and nothing in it. This blocks.
    pub(super) fn open_marker_function(&'static self) -> Result<&'static Function, Error> {
        if let Some(marker_function) = self.marker_function.get() {
            return Ok(marker_function);
        }
        let mut reader = self
            .subscription
            .reader
            .try_lock_for(TIMEOUT * 2)
            .ok_or_else(timed_out)?;
        Ok(self.marker_function_in(&self.definition.origin.open(&mut reader.store)?))
    }
}
