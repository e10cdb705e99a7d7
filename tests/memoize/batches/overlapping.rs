//! Batches that share items, with each other and with invalidations.

use std::collections::HashMap;

use futures_lite::future::{block_on, yield_now};
use memo_core::memoize;

use super::{Loads, tens};
use crate::support::{Runs, finishes, on_threads, poll_once, sleep_ms};

#[test]
fn each_item_is_loaded_once_whatever_the_order() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, max_batch = 16, max_wait = "1h")]
    fn users(ids: &[u64]) -> HashMap<u64, u64> {
        sleep_ms(2);
        LOADS.load(ids)
    }
    finishes(|| {
        on_threads(16, |thread| {
            let mut ids: Vec<u64> = (0..100).collect();
            fastrand::Rng::with_seed(thread as u64).shuffle(&mut ids);
            assert_eq!(users(&ids), tens((0..100).filter(|id| id % 7 != 0)));
        })
    });
    let mut loaded = LOADS.take().concat();
    loaded.sort_unstable();
    assert_eq!(loaded, Vec::from_iter(0..100));
}

#[test]
fn a_batch_loads_its_own_items_before_it_waits() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, max_wait = "1h")]
    async fn users(ids: &[u64]) -> HashMap<u64, u64> {
        let users = LOADS.load(ids);
        yield_now().await;
        users
    }
    let (mut first, mut second) = (Box::pin(users(&[1, 2])), Box::pin(users(&[2, 3])));
    assert!(poll_once(&mut first).is_none() && poll_once(&mut second).is_none());
    assert!(poll_once(&mut second).is_none());
    assert_eq!(users::peek(3), Some(Some(30)));
    assert_eq!(
        (block_on(first), block_on(second)),
        (tens([1, 2]), tens([2, 3]))
    );
    assert_eq!(LOADS.take(), [vec![1, 2], vec![3]]);
}

#[test]
fn a_waiter_takes_over_the_items_of_a_cancelled_load() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, max_wait = "1h")]
    async fn users(ids: &[u64]) -> HashMap<u64, u64> {
        let users = LOADS.load(ids);
        yield_now().await;
        users
    }
    let (mut first, mut second) = (Box::pin(users(&[1, 2, 3])), Box::pin(users(&[2, 3])));
    assert!(poll_once(&mut first).is_none() && poll_once(&mut second).is_none());
    drop(first);
    assert_eq!(block_on(second), tens([2, 3]));
    assert_eq!(LOADS.take(), [vec![1, 2, 3], vec![2, 3]]);
    assert_eq!(users::peek(1), None);
}

#[test]
fn an_invalidation_beats_the_load_of_its_item_alone() {
    static RUNS: Runs = Runs::new();
    #[memoize(batch = ids, handle, max_wait = "1h")]
    async fn versions(ids: &[u64]) -> HashMap<u64, usize> {
        let run = RUNS.tick();
        yield_now().await;
        ids.iter().map(|&id| (id, run)).collect()
    }
    let (mut first, mut second) = (Box::pin(versions(&[1, 2])), Box::pin(versions(&[1, 2])));
    assert!(poll_once(&mut first).is_none() && poll_once(&mut second).is_none());
    versions::invalidate(1);
    assert_eq!(block_on(first), HashMap::from([(1, 1), (2, 1)]));
    assert_eq!(
        (versions::peek(1), versions::peek(2)),
        (None, Some(Some(1)))
    );
    assert_eq!(block_on(second), HashMap::from([(1, 2), (2, 1)]));
}

#[test]
fn waiters_share_the_error_of_a_load() {
    static RUNS: Runs = Runs::new();
    #[memoize(batch = ids, handle, max_wait = "1h")]
    async fn users(ids: &[u64]) -> Result<HashMap<u64, u64>, String> {
        RUNS.tick();
        yield_now().await;
        Err(format!("{ids:?}"))
    }
    let (mut first, mut second) = (Box::pin(users(&[1, 2])), Box::pin(users::one(2)));
    assert!(poll_once(&mut first).is_none() && poll_once(&mut second).is_none());
    assert_eq!(block_on(first), Err("[1, 2]".into()));
    assert_eq!((block_on(second), RUNS.get()), (Err("[1, 2]".into()), 1));
}

#[test]
fn a_body_may_ask_for_items_of_its_own_load() {
    #[memoize(batch = ids, max_wait = "1h")]
    fn depths(ids: &[u64]) -> HashMap<u64, u64> {
        let parents: Vec<_> = ids.iter().filter_map(|id| id.checked_sub(1)).collect();
        let above = depths(&parents);
        let depth = |id: u64| id.checked_sub(1).map_or(0, |parent| above[&parent] + 10);
        ids.iter().map(|&id| (id, depth(id))).collect()
    }
    assert_eq!(finishes(|| depths(&[5, 1, 4, 2])), tens([1, 2, 4, 5]));
}

#[test]
fn a_body_may_wait_for_a_thread_that_waits_for_one_of_its_items() {
    static STARTED: std::sync::Barrier = std::sync::Barrier::new(2);
    static RUNS: Runs = Runs::new();
    #[memoize(batch = ids, max_wait = "1h")]
    fn users(ids: &[u64]) -> HashMap<u64, u64> {
        if RUNS.tick() <= 2 {
            STARTED.wait();
            users(&[if ids[0] == 1 { 4 } else { 2 }]);
        }
        tens(ids.iter().copied())
    }
    let found = finishes(|| on_threads(2, |thread| users(&[[1, 2], [3, 4]][thread])));
    assert_eq!(found, [tens([1, 2]), tens([3, 4])]);
}
