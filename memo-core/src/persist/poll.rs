//! Polling for other processes' invalidations: one task, and one request to each store.
//!
//! A function whose log has changed catches up on another thread, so that neither a slow store
//! nor the user's `on_evict` delays the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Once};
use std::time::Duration;

use super::exchange::subscribed;
use super::function::Function;
use super::health::in_time;
use super::keyspace::Keyspace;
use super::log;
use super::touch;
use crate::store::background::{sleep, spawn, unblock};
use crate::store::fork::PerProcess;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(333);
/// A function whose store has failed tries it again about once a second.
const POLLS_PER_RETRY: u64 = 3;

/// Functions that share a store. Never empty.
type Readers = Vec<(&'static Function, Arc<Keyspace>)>;

/// Keeps the subscribed functions in step from now on. It is also how they learn that a store is back.
pub(super) fn start() {
    static STARTED: PerProcess<Once> = PerProcess::new(Once::new);
    STARTED.call_once(|| drop(spawn(poll_for_ever())));
}

async fn poll_for_ever() {
    for round in 1_u64.. {
        sleep(POLL_INTERVAL).await;
        let mut stores: Vec<Readers> = Vec::new();
        for function in subscribed() {
            let Some(Ok(keyspace)) = function.known_keyspace() else {
                if round.is_multiple_of(POLLS_PER_RETRY) {
                    catch_up(function);
                }
                continue;
            };
            keyspace.ahead.free_if_unused();
            touch::start_if_due(function, &keyspace);
            let shares_store =
                |readers: &&mut Readers| readers[0].1.store.is_clone_of(&keyspace.store);
            match stores.iter_mut().find(shares_store) {
                Some(readers) => readers.push((function, keyspace)),
                None => stores.push(vec![(function, keyspace)]),
            }
        }
        for readers in stores {
            spawn(poll(readers));
        }
    }
}

async fn poll(readers: Readers) {
    let (first, keyspace) = &readers[0];
    let store = &keyspace.store;
    let ids: Vec<_> = readers
        .iter()
        .map(|(_, keyspace)| keyspace.log_id.clone())
        .collect();
    // After a failure each function catches up, and so finds the error for itself.
    let records = match first.definition.origin.is_replaced(store) {
        true => Vec::new(),
        false => in_time(store.backend().get_many(&ids))
            .await
            .unwrap_or_default(),
    };
    let mut records = records.into_iter();
    for (function, keyspace) in &readers {
        let record = records.next().flatten();
        if function.subscription.has_unsent()
            || !record.is_some_and(|record| log::is_at(store, &record, keyspace.position))
        {
            catch_up(function);
        }
    }
}

fn catch_up(function: &'static Function) {
    let is_under_way = &function.subscription.is_catching_up;
    if !is_under_way.swap(true, Acquire) {
        spawn(unblock(move || {
            let attempt = || {
                function
                    .exchange_and_apply()
                    .inspect_err(|error| function.report(error))
            };
            // A panic in the expression that gives the store must not end the polling.
            let _ = catch_unwind(AssertUnwindSafe(attempt));
            is_under_way.store(false, Release);
        }));
    }
}
