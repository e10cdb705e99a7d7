//! Each item has its own age.

use std::collections::HashMap;
use std::time::Duration;

use memo_core::test_util::Sandbox;
use memo_core::{Cache, Status, memoize};

use super::{Loads, tens};
use crate::support::wait_until;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn items_expire_one_by_one() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, ttl = |user| if user.is_some() { "10s" } else { "1s" })]
    fn users(ids: &[u64]) -> HashMap<u64, u64> {
        LOADS.load(ids)
    }
    let sandbox = Sandbox::new();
    users(&[1, 7]);
    for _ in 0..2 {
        sandbox.advance(5 * SECOND);
        assert_eq!(users(&[1, 2, 7]), tens([1, 2]));
    }
    assert_eq!(LOADS.take(), [[1, 7], [2, 7], [1, 7]]);
}

#[test]
fn an_absence_expires_by_hand_too() {
    let (sandbox, loads) = (Sandbox::new(), Loads::new());
    let cache = Cache::builder().ttl(10 * SECOND).build();
    for _ in 0..3 {
        assert_eq!(
            cache.get_many_or_insert_with(&[7], |ids| loads.load(ids)),
            tens([])
        );
        sandbox.advance(5 * SECOND);
    }
    assert_eq!(loads.take().len(), 2);
}

#[test]
fn old_values_take_the_place_of_an_error_if_every_item_has_one() {
    #[memoize(batch = ids, handle, skip(is_up), ttl = "1s", stale_if_error = "1h")]
    fn users(ids: &[u64], is_up: bool) -> Result<HashMap<u64, u64>, ()> {
        is_up.then(|| tens(ids.iter().copied())).ok_or(())
    }
    let sandbox = Sandbox::new();
    users(&[1, 2], true).unwrap();
    sandbox.advance(SECOND);
    assert_eq!(
        users::with_status(&[1, 2], false),
        (Ok(tens([1, 2])), Status::Stale)
    );
    assert_eq!(users(&[1, 3], false), Err(()));
}

#[test]
fn an_error_is_kept_for_each_item_of_its_load() {
    #[memoize(batch = ids, error_ttl = "1s")]
    fn users(ids: &[u64]) -> Result<HashMap<u64, u64>, usize> {
        (ids.len() == 1).then(|| tens([ids[0]])).ok_or(ids.len())
    }
    let sandbox = Sandbox::new();
    assert_eq!(
        [users(&[1, 2]), users(&[2]), users(&[3])],
        [Err(2), Err(2), Ok(tens([3]))]
    );
    sandbox.advance(SECOND);
    assert_eq!(users(&[2]), Ok(tens([2])));
}

#[test]
fn the_items_that_are_due_are_refreshed_together_in_the_background() {
    static LOADS: Loads = Loads::new();
    #[memoize(batch = ids, handle, refresh_after = "1s", background)]
    fn users(tenant: &str, ids: &[u64]) -> HashMap<u64, u64> {
        let is_on_pool = std::thread::current().name() == Some("memo-refresh");
        assert_eq!(tenant, "a");
        LOADS
            .load(ids)
            .into_keys()
            .map(|id| (id, if is_on_pool { 0 } else { id * 10 }))
            .collect()
    }
    let sandbox = Sandbox::new();
    users("a", &[1, 2]);
    sandbox.advance(SECOND);
    assert_eq!(users("a", &[1, 2, 3])[&3], 30);
    wait_until(|| [1, 2].map(|id| users::peek("a", id)) == [Some(Some(0)); 2]);
    let mut loads = LOADS.take();
    loads.sort();
    assert_eq!(loads, [vec![1, 2], vec![1, 2], vec![3]]);
}
