//! Polling for other processes' invalidations: one task, and one request to each store.
//!
//! A function whose bulletin has changed catches up on another thread, so that neither a slow store
//! nor the user's `on_evict` delays the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use parking_lot::Mutex;

use super::bulletin;
use super::function::Function;
use super::health::in_time;
use super::shelf::Shelf;
use crate::store::background::{sleep, spawn, unblock};
use crate::store::fork::PerProcess;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(333);
/// A function whose store has failed tries it again about once a second.
const POLLS_PER_RETRY: u64 = 3;

static WATCHED: PerProcess<Mutex<Vec<&'static Function>>> = PerProcess::new(Mutex::default);

/// Functions that share a store. Never empty.
type Readers = Vec<(&'static Function, Arc<Shelf>)>;

/// Keeps a function in step from now on. It is also how its calls learn that a store is back.
pub(super) fn add(function: &'static Function) {
    let mut watched = WATCHED.lock();
    if watched.is_empty() {
        spawn(poll_for_ever());
    }
    watched.push(function);
}

pub(super) fn functions() -> Vec<&'static Function> {
    WATCHED.lock().clone()
}

async fn poll_for_ever() {
    for round in 1_u64.. {
        sleep(POLL_INTERVAL).await;
        let mut stores: Vec<Readers> = Vec::new();
        for function in functions() {
            let Some(Ok(shelf)) = function.known_shelf() else {
                if round.is_multiple_of(POLLS_PER_RETRY) {
                    catch_up(function);
                }
                continue;
            };
            shelf.ahead.free_if_unused();
            super::uses::renew(function, &shelf);
            let shares_store =
                |readers: &&mut Readers| readers[0].1.store.is_clone_of(&shelf.store);
            match stores.iter_mut().find(shares_store) {
                Some(readers) => readers.push((function, shelf)),
                None => stores.push(vec![(function, shelf)]),
            }
        }
        for readers in stores {
            spawn(poll(readers));
        }
    }
}

async fn poll(readers: Readers) {
    let (first, shelf) = &readers[0];
    let store = &shelf.store;
    let ids: Vec<_> = readers
        .iter()
        .map(|(_, shelf)| shelf.bulletin.clone())
        .collect();
    // After a failure each function catches up, and so finds the error for itself.
    let records = match first.definition.source.is_replaced(store) {
        true => Vec::new(),
        false => in_time(store.backend().get_many(&ids))
            .await
            .unwrap_or_default(),
    };
    let mut records = records.into_iter();
    for (function, shelf) in &readers {
        let record = records.next().flatten();
        if function.contact.has_unsent_notices()
            || !record.is_some_and(|record| bulletin::is_at(store, &record, shelf.position))
        {
            catch_up(function);
        }
    }
}

fn catch_up(function: &'static Function) {
    let is_under_way = &function.contact.is_catching_up;
    if !is_under_way.swap(true, Acquire) {
        spawn(unblock(move || {
            let attempt = || {
                function
                    .catch_up()
                    .inspect_err(|error| function.report(error))
            };
            // A panic in the expression that gives the store must not end the watch.
            let _ = catch_unwind(AssertUnwindSafe(attempt));
            is_under_way.store(false, Release);
        }));
    }
}
