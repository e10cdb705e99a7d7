//! `gather`. A window of an hour closes only by filling up, which makes these tests exact.

use std::collections::HashMap;

use futures_lite::future::block_on;
use memo_core::memoize;

use super::{Loads, tens};
use crate::support::{Runs, finishes, on_threads, poll_once};

#[test]
fn a_caller_that_is_alone_loads_when_the_time_is_up() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, gather = "5ms")]
    fn on_thread(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    #[memoize(batch = ids, gather = "5ms")]
    async fn in_task(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let found = finishes(|| (on_thread(&[1]), block_on(in_task(&[2]))));
    assert_eq!(found, (tens([1]), tens([2])));
    assert_eq!(LOADS.take(), [[1], [2]]);
}

#[test]
fn threads_share_a_load_if_their_other_arguments_are_the_same() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, gather = "1h", max_batch = 8)]
    fn users(tenant: u64, ids: &[u64]) -> HashMap<u64, u64> {
        assert!(ids.iter().all(|id| id % 2 == tenant));
        LOADS.load(ids)
    }
    let found = finishes(|| on_threads(16, |id| users::one(id as u64 % 2, id as u64)));
    let expected = (0..16).map(|id| (id % 7 != 0).then_some(id * 10));
    assert_eq!(found, Vec::from_iter(expected));
    assert_eq!(Vec::from_iter(LOADS.take().iter().map(Vec::len)), [8, 8]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_tasks_make_ten_loads() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, gather = "1h", max_batch = 100)]
    async fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let tasks: Vec<_> = (0..1000).map(|id| tokio::spawn(users::one(id))).collect();
    for (id, task) in (0..).zip(tasks) {
        assert_eq!(task.await.unwrap(), (id % 7 != 0).then_some(id * 10));
    }
    assert_eq!(LOADS.take().len(), 10);
}

#[test]
fn each_caller_gets_its_own_items_and_the_rest_go_to_the_next_load() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, gather = "1h", max_batch = 3)]
    async fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let mut calls = [&[1, 2][..], &[2, 3, 4], &[5, 6]].map(|ids| Box::pin(users(ids)));
    assert!(calls.iter_mut().all(|call| poll_once(call).is_none()));
    assert_eq!(
        calls.map(block_on),
        [tens([1, 2]), tens([2, 3, 4]), tens([5, 6])]
    );
    assert_eq!(LOADS.take(), [[1, 2, 3], [4, 5, 6]]);
}

#[test]
fn the_others_gather_again_if_the_first_is_cancelled() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, gather = "1h", max_batch = 4)]
    async fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let [mut first, mut second, mut third] = [1, 2, 3].map(|id| Box::pin(users::one(id)));
    assert!(
        [&mut first, &mut second, &mut third]
            .into_iter()
            .all(|call| poll_once(call).is_none())
    );
    drop(first);
    let mut last = Box::pin(users(&[4, 5]));
    assert!(poll_once(&mut second).is_none() && poll_once(&mut third).is_none());
    assert!(poll_once(&mut last).is_none());
    assert_eq!((block_on(second), block_on(third)), (Some(20), Some(30)));
    assert_eq!(
        (block_on(last), LOADS.take()),
        (tens([4, 5]), vec![vec![2, 3, 4, 5]])
    );
}

#[test]
fn an_item_that_is_invalidated_while_it_is_gathered_is_listed_once() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, gather = "1h", max_batch = 3)]
    async fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let mut calls = [1, 2, 2].map(|id| Box::pin(users::one(id)));
    assert!(calls[..2].iter_mut().all(|call| poll_once(call).is_none()));
    users::invalidate(2);
    assert!(poll_once(&mut calls[2]).is_none());
    assert_eq!(calls.map(block_on), [Some(10), Some(20), Some(20)]);
    assert_eq!(LOADS.take(), [[1, 2]]);
}

#[test]
fn all_get_the_error_of_the_load_that_they_shared() {
    static RUNS: Runs = Runs::new();
    #[memoize(batch = ids, handle, gather = "1h", max_batch = 3)]
    async fn users(ids: &[u64]) -> Result<HashMap<u64, u64>, usize> {
        RUNS.tick();
        Err(ids.len())
    }
    let mut calls = [1, 2, 3].map(|id| Box::pin(users::one(id)));
    assert!(calls.iter_mut().all(|call| poll_once(call).is_none()));
    assert_eq!((calls.map(block_on), RUNS.get()), ([Err(3); 3], 1));
}
