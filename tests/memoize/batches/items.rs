//! Which items reach the body, and what is kept of its map.

use std::collections::HashMap;
use std::panic::catch_unwind;

use memo_core::{Status, memoize};

use super::{Loads, NO_LOADS, tens};
use crate::support::Runs;

#[test]
fn the_body_gets_each_missing_item_once() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle)]
    fn users(tenant: u32, ids: &[u64]) -> HashMap<u64, u64> {
        assert!(tenant < 3);
        LOADS.load(ids)
    }
    assert_eq!(users(1, &[]), tens([]));
    assert_eq!(LOADS.take(), NO_LOADS);
    assert_eq!(users(1, &[2, 1, 2, 1]), tens([1, 2]));
    assert_eq!(users(1, &[1, 3, 2, 3]), tens([1, 2, 3]));
    assert_eq!(users::with_status(1, &[3, 1]), (tens([1, 3]), Status::Hit));
    assert_eq!(users::with_status(2, &[1]), (tens([1]), Status::Computed));
    assert_eq!(LOADS.take(), [vec![2, 1], vec![3], vec![1]]);
    let stats = users::stats();
    assert_eq!((stats.hits, stats.misses, stats.entries), (4, 4, 4));
}

#[test]
fn an_item_that_is_left_out_is_remembered_as_absent() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle)]
    fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    #[memoize(batch = ids, cache_if = Option::is_some)]
    fn asks_again(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    assert_eq!([users(&[6, 7]), users(&[6, 7])], [tens([6]), tens([6])]);
    assert_eq!((users::one(6), users::one(7)), (Some(60), None));
    assert_eq!((users::peek(7), users::peek(8)), (Some(None), None));
    assert_eq!(LOADS.take(), [[6, 7]]);
    assert_eq!(asks_again(&[6, 7]), asks_again(&[7, 6, 7]));
    assert_eq!(LOADS.take(), [vec![6, 7], vec![7]]);
}

#[test]
fn an_item_that_nobody_asked_for_is_dropped() {
    #[memoize(batch = ids, handle)]
    fn with_neighbours(ids: &[u64]) -> HashMap<u64, u64> {
        ids.iter()
            .flat_map(|&id| [(id, id * 10), (id + 1, 0)])
            .collect()
    }
    assert_eq!(with_neighbours(&[1]), tens([1]));
    assert_eq!(with_neighbours::len(), 1);
    assert_eq!(with_neighbours(&[2]), tens([2]));
    assert_eq!(with_neighbours(&[2, 1]), tens([1, 2]));
}

#[test]
fn the_handle_works_on_one_item() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle)]
    fn users(tenant: &str, ids: &[u64]) -> Result<HashMap<u64, u64>, String> {
        assert!(!tenant.is_empty());
        Ok(LOADS.load(ids))
    }
    users::insert("a", 1, 10);
    users::insert("a", 2, None);
    assert_eq!(users("a", &[1, 2, 3, 4, 5]), Ok(tens([1, 3, 4, 5])));
    assert!(users::invalidate("a", 2) && !users::invalidate("b", 3));
    assert_eq!(
        users::invalidate_if(|(_, id), user| *id == 3 || *user == Some(40)),
        2
    );
    assert_eq!(users::one("a", 2), Ok(Some(20)));
    assert_eq!(users::refresh("a", &[1, 3, 1]), Ok(tens([1, 3])));
    assert_eq!(users("a", &[1, 2, 3, 4, 5]), Ok(tens(1..=5)));
    assert_eq!(LOADS.take(), [vec![3, 4, 5], vec![2], vec![1, 3], vec![4]]);
}

#[test]
fn max_batch_splits_what_is_missing() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, max_batch = 2, skip(log))]
    fn users(tenant: String, ids: Vec<u64>, log: &mut Vec<String>) -> HashMap<u64, u64> {
        log.push(tenant);
        LOADS.load(&ids)
    }
    let mut log = Vec::new();
    users("a".into(), vec![2], &mut log);
    assert_eq!(
        users("a".into(), vec![1, 2, 3, 1, 4, 5, 6], &mut log),
        tens(1..=6)
    );
    assert_eq!(LOADS.take(), [vec![2], vec![1, 3], vec![4, 5], vec![6]]);
    assert_eq!(log, ["a"; 4]);
}

#[test]
fn a_load_that_fails_or_panics_keeps_nothing() {
    static RUNS: Runs = Runs::new();
    #[memoize(batch = ids, handle)]
    fn users(ids: &[u64]) -> Result<HashMap<u64, u64>, std::io::Error> {
        match RUNS.tick() {
            1 => Err(std::io::Error::other("down")),
            2 => panic!("broken"),
            _ => Ok(tens(ids.iter().copied())),
        }
    }
    assert_eq!(users(&[1, 2]).unwrap_err().to_string(), "down");
    assert!(catch_unwind(|| users(&[1, 2]).is_ok()).is_err());
    assert!(users::is_empty());
    assert_eq!(users(&[1, 2]).unwrap(), tens([1, 2]));
    assert_eq!((RUNS.get(), users::stats().waits), (3, 0));
}

#[test]
fn a_batch_larger_than_the_bound_is_answered_whole() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle)]
    fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let ids: Vec<_> = (0..30_000).collect();
    assert_eq!(users(&ids), tens((0..30_000).filter(|id| id % 7 != 0)));
    assert_eq!((LOADS.take(), users::len()), (vec![ids], 10_000));
}

#[test]
fn conditions_see_the_whole_list() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, bypass_if = ids.len() > 2, refresh_if = fresh, skip(fresh))]
    fn users(ids: &[u64], fresh: bool) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    assert_eq!(users(&[1, 2, 3], false), tens([1, 2, 3]));
    assert!(users::is_empty());
    assert_eq!([users::one(1, false), users::one(1, false)], [Some(10); 2]);
    assert_eq!(users::one(1, true), Some(10));
    assert_eq!(LOADS.take(), [vec![1, 2, 3], vec![1], vec![1]]);
}
