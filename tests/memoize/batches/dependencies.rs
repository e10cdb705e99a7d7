//! Dependencies work per item, in both directions.

use std::collections::HashMap;

use futures_lite::future::{block_on, yield_now};
use memo_core::{invalidate_tag, memoize};

use super::{Loads, tens};
use crate::support::{Runs, poll_once};

#[test]
fn a_caller_depends_on_each_item_that_it_asked_for() {
    static RUNS: Runs = Runs::new();
    #[memoize(batch = ids, handle)]
    fn prices(ids: &[u64]) -> HashMap<u64, u64> {
        tens(ids.iter().copied().filter(|&id| id != 7))
    }
    #[memoize]
    fn total(ids: &[u64]) -> u64 {
        RUNS.tick();
        prices(ids).values().sum()
    }
    prices(&[1]);
    assert_eq!((total(&[1, 2, 7]), total(&[3])), (30, 30));
    for (id, price, sum) in [(1, 11, 31), (2, 22, 33), (7, 70, 103)] {
        prices::insert(id, price);
        assert_eq!((total(&[1, 2, 7]), total(&[3])), (sum, 30));
    }
    assert_eq!(RUNS.get(), 5);
}

#[test]
fn each_item_depends_on_what_its_load_read() {
    #[memoize(handle)]
    fn rate() -> u64 {
        10
    }
    #[memoize(batch = ids, handle)]
    async fn prices(ids: &[u64]) -> HashMap<u64, u64> {
        let rate = if ids.contains(&9) { 10 } else { rate() };
        yield_now().await;
        ids.iter().map(|&id| (id, id * rate)).collect()
    }
    #[memoize]
    async fn price(id: u64) -> Option<u64> {
        prices::one(id).await
    }
    block_on(async { (prices(&[1, 2, 3]).await, prices(&[9]).await) });
    assert_eq!(block_on(price(2)), Some(20));
    rate::insert(100);
    assert_eq!(
        [1, 2, 3, 9].map(prices::peek),
        [None, None, None, Some(Some(90))]
    );

    let mut running = Box::pin(prices(&[1, 2, 3]));
    assert!(poll_once(&mut running).is_none());
    rate::insert(1000);
    assert_eq!(block_on(running)[&3], 300);
    assert_eq!([1, 2, 3].map(prices::peek), [None; 3]);
    assert_eq!(block_on(price(2)), Some(2000));
}

#[test]
fn a_caller_that_handed_its_item_over_depends_on_it() {
    #[memoize(batch = ids, handle, gather = "1h", max_batch = 2)]
    async fn prices(ids: &[u64]) -> HashMap<u64, u64> {
        tens(ids.iter().copied())
    }
    #[memoize(handle)]
    async fn price(id: u64) -> Option<u64> {
        prices::one(id).await
    }
    let mut calls = [1, 2].map(|id| Box::pin(price(id)));
    assert!(calls.iter_mut().all(|call| poll_once(call).is_none()));
    assert_eq!(calls.map(block_on), [Some(10), Some(20)]);
    prices::invalidate(2);
    assert_eq!([1, 2].map(price::peek), [Some(Some(10)), None]);
}

#[test]
fn tags_see_one_item_at_a_time() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, tags = ids.iter().map(|id| format!("batch-user:{tenant}:{id}")))]
    fn users(tenant: u32, ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    users(1, &[1, 2, 3]);
    users::insert(1, 4, 0);
    for tag in ["batch-user:1:2", "batch-user:1:4", "batch-user:2:3"] {
        invalidate_tag(tag).unwrap();
    }
    assert_eq!(users(1, &[1, 2, 3, 4]), tens(1..=4));
    assert_eq!(LOADS.take(), [vec![1, 2, 3], vec![2, 4]]);
}
