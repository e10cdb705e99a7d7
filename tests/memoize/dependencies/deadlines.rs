//! What a result inherits of its sources' lifetimes.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use memo_core::memoize;
use memo_core::test_util::Sandbox;

use crate::support::Runs;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn a_result_with_no_ttl_ends_with_its_first_source_and_one_with_a_ttl_holds() {
    #[memoize(ttl = "10s")]
    fn expiring() {}
    #[memoize(refresh_after = "20s")]
    fn refreshed() {}
    #[memoize(handle)]
    fn both() {
        refreshed();
        expiring();
    }
    #[memoize(handle)]
    fn one() {
        refreshed();
    }
    #[memoize(handle, ttl = "30s")]
    fn stated() {
        both();
    }
    #[memoize(handle)]
    fn above() {
        stated();
    }
    let sandbox = Sandbox::new();
    expiring();
    sandbox.advance(seconds(4));
    above();
    one();
    let live = || [both::peek(), one::peek(), stated::peek(), above::peek()].map(|it| it.is_some());
    for (wait, expected) in [
        (5, [true; 4]),
        (1, [false, true, true, true]),
        (14, [false, false, true, true]),
        (10, [false; 4]),
    ] {
        sandbox.advance(seconds(wait));
        assert_eq!(live(), expected);
    }
}

#[test]
fn an_error_passes_on_the_time_for_which_it_is_kept_or_a_value_would_be() {
    #[memoize(error_ttl = "5s")]
    fn kept() -> Result<u8, ()> {
        Err(())
    }
    #[memoize(ttl = "9s")]
    fn unkept() -> Result<u8, ()> {
        Err(())
    }
    #[memoize(handle)]
    fn or_zero(is_kept: bool) -> u8 {
        if is_kept { kept() } else { unkept() }.unwrap_or(0)
    }
    let sandbox = Sandbox::new();
    assert_eq!(or_zero(true) + or_zero(false), 0);
    sandbox.advance(seconds(5));
    assert_eq!((or_zero::peek(true), or_zero::peek(false)), (None, Some(0)));
    sandbox.advance(seconds(4));
    assert_eq!(or_zero::peek(false), None);
}

#[test]
fn a_time_for_each_value_also_ends_the_callers_of_a_result_that_is_not_kept() {
    #[memoize(ttl = |_| "5s", cache_if = |_| false)]
    fn refused(fails: bool) -> Result<u8, ()> {
        if fails { Err(()) } else { Ok(0) }
    }
    #[memoize(handle)]
    fn or_zero(fails: bool) -> u8 {
        refused(fails).unwrap_or(0)
    }
    let sandbox = Sandbox::new();
    assert_eq!(or_zero(true) + or_zero(false), 0);
    assert_eq!((or_zero::peek(true), or_zero::peek(false)), (None, Some(0)));
    sandbox.advance(seconds(5));
    assert_eq!(or_zero::peek(false), None);
}

#[test]
fn what_read_a_stale_value_is_as_stale_whatever_its_ttl() {
    static IS_DOWN: AtomicBool = AtomicBool::new(false);
    #[memoize(ttl = "10s", stale_if_error = "1h", error_ttl = "5s")]
    fn rate() -> Result<u8, ()> {
        if IS_DOWN.load(SeqCst) { Err(()) } else { Ok(3) }
    }
    #[memoize(handle, ttl = "1h")]
    fn price(amount: u8) -> u8 {
        rate().unwrap() * amount
    }
    #[memoize(handle, ttl = "1h")]
    fn invoice() -> u8 {
        price(1)
    }
    let sandbox = Sandbox::new();
    rate().unwrap();
    IS_DOWN.store(true, SeqCst);
    sandbox.advance(seconds(11));
    assert_eq!((price(1), price(2), invoice()), (3, 6, 3));
    let live = || [price::peek(1), price::peek(2), invoice::peek()].map(|it| it.is_some());
    assert_eq!(live(), [true; 3]);
    sandbox.advance(seconds(5));
    assert_eq!(live(), [false; 3]);
}

#[test]
fn a_recursion_over_a_value_that_is_never_fresh_runs_each_state_once_a_call() {
    static RUNS: Runs = Runs::new();
    #[memoize(ttl = "0s")]
    fn seed() -> u64 {
        1
    }
    #[memoize]
    fn fibonacci(n: u32) -> u64 {
        RUNS.tick();
        if n < 2 {
            seed()
        } else {
            fibonacci(n - 1) + fibonacci(n - 2)
        }
    }
    let _sandbox = Sandbox::new();
    for calls in 1..=2 {
        assert_eq!((fibonacci(25), RUNS.get()), (121_393, 26 * calls));
    }
}

#[test]
fn a_split_recursion_ends_with_what_any_thread_read() {
    #[memoize(ttl = "10s")]
    fn seed() -> u64 {
        1
    }
    #[memoize(handle, skip(sandbox))]
    fn depth(sandbox: &Sandbox, n: u32) -> u64 {
        let below = || sandbox.run(|| depth(sandbox, n - 1));
        match n {
            0 => seed(),
            _ => std::thread::scope(|scope| scope.spawn(below).join().unwrap()) + 1,
        }
    }
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        assert_eq!((depth(&sandbox, 3), depth::peek(3)), (4, Some(4)));
        sandbox.advance(seconds(10));
        assert_eq!(depth::peek(3), None);
    }
}

#[test]
fn a_batch_keeps_no_item_that_read_a_value_which_is_never_fresh() {
    #[memoize(ttl = "0s")]
    fn rate() -> u64 {
        2
    }
    #[memoize(batch = ids, handle)]
    fn prices(ids: &[u64]) -> std::collections::HashMap<u64, u64> {
        ids.iter().map(|&id| (id, id * rate())).collect()
    }
    let _sandbox = Sandbox::new();
    assert_eq!((prices(&[1, 2])[&2], prices::peek(2)), (4, None));
}
