//! No wait times out here, so a waiter that nobody wakes is a deadlock, which fails the model.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use memo_models::Cache;
use memo_shim::check;
use shuttle::future::block_on;

use crate::support::{Numbers, Shared, check_each_kind, poll_and_cancel, race};

/// Calls with a body that returns the number of its run, which must be the first.
fn call(cache: &Numbers, runs: &Shared) {
    assert_eq!(cache.get_or_insert_with(&0, || runs.raise()), 1);
}

fn call_as_a_task(cache: &Numbers, runs: &Shared) {
    let call = cache.get_or_insert_with_async(&0, || async { runs.raise() });
    assert_eq!(block_on(call), 1);
}

#[test]
fn callers_of_one_key_share_one_run() {
    check_each_kind(|cache| {
        let runs = &Shared::default();
        race(&[&|| call(cache, runs), &|| call(cache, runs), &|| {
            call_as_a_task(cache, runs)
        }]);
        let stats = cache.stats();
        assert_eq!((stats.misses, stats.hits + stats.waits), (1, 2));
    });
}

#[test]
fn a_waiter_is_served_though_the_cache_keeps_nothing() {
    check(|| {
        let (cache, running) = (&Cache::new(0), &Shared::default());
        let call = || {
            cache.get_or_insert_with(&0, || {
                let before = running.raise();
                assert_eq!(running.get(), before, "two runs overlap");
            });
        };
        race(&[&call, &call, &call]);
        assert_eq!(cache.stats().misses + cache.stats().waits, 3);
    });
}

/// Whoever comes first, the two other callers share one run.
fn check_takeover(give_up: fn(&Numbers)) {
    check(move || {
        let (cache, runs) = (&Cache::new(8), &Shared::default());
        race(&[&|| give_up(cache), &|| call(cache, runs), &|| {
            call_as_a_task(cache, runs)
        }]);
        assert_eq!(cache.peek(&0), Some(1));
    });
}

#[test]
fn one_waiter_takes_over_from_a_leader_that_panics() {
    check_takeover(|cache| {
        let call = || cache.get_or_insert_with(&0, || resume_unwind(Box::new(())));
        assert!(matches!(
            catch_unwind(AssertUnwindSafe(call)),
            Ok(1) | Err(_)
        ));
    });
}

#[test]
fn one_waiter_takes_over_from_a_leader_that_is_cancelled() {
    check_takeover(|cache| _ = poll_and_cancel(cache.get_or_insert_with_async(&0, pending)));
}

#[test]
fn after_an_error_each_waiter_gets_a_value() {
    check(|| {
        let cache = &Cache::new(8);
        let fail = || {
            let result = cache.try_get_or_insert_with(&0, || Err("down"));
            assert!(matches!(result, Ok(1) | Err("down")));
        };
        let succeed = || assert_eq!(cache.try_get_or_insert_with(&0, || Ok::<_, ()>(1)), Ok(1));
        race(&[&fail, &succeed, &succeed]);
        assert_eq!(cache.peek(&0), Some(1));
    });
}

/// With no waiting, both callers are runners of one flight.
#[test]
fn a_runner_that_fails_leaves_the_flight_to_the_other() {
    check(|| {
        let cache = &Cache::builder().max_wait(Duration::ZERO).build();
        race(&[
            &|| _ = cache.try_get_or_insert_with(&0, || Err(())),
            &|| assert_eq!(cache.get_or_insert_with(&0, || 1), 1),
        ]);
        assert_eq!(cache.peek(&0), Some(1));
    });
}

#[test]
fn threads_that_need_each_others_keys_both_finish() {
    check(|| {
        let cache = &Cache::new(8);
        let call = |own: u32, other: u32| {
            let body = || {
                assert_eq!(cache.get_or_insert_with(&other, || other), other);
                own
            };
            assert_eq!(cache.get_or_insert_with(&own, body), own);
        };
        race(&[&|| call(0, 1), &|| call(1, 0)]);
        assert_eq!(cache.len(), 2);
    });
}
