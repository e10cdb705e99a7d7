//! What those who waited for a run get, when its result is not kept.

use std::pin::Pin;

use futures_lite::future::{block_on, yield_now};
use memo_core::{Status, memoize};

use crate::support::{Runs, poll_once};

/// Makes the calls, so that all wait for the first.
fn waiting<F: Future>(count: usize, call: impl Fn() -> F) -> Vec<Pin<Box<F>>> {
    let mut calls: Vec<_> = (0..count).map(|_| Box::pin(call())).collect();
    assert!(calls.iter_mut().all(|call| poll_once(call).is_none()));
    calls
}

#[test]
fn a_thousand_waiters_share_one_error() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, max_wait = "1h")]
    async fn rate(currency: &str) -> Result<u32, String> {
        yield_now().await;
        Err(format!("{currency} {}", RUNS.tick()))
    }
    let calls = waiting(1001, || rate("EUR"));
    assert!(
        calls
            .into_iter()
            .all(|call| block_on(call) == Err("EUR 1".into()))
    );
    assert_eq!((rate::stats().waits, rate::len()), (1000, 0));
    assert_eq!(block_on(rate("EUR")), Err("EUR 2".into()));
}

#[test]
fn waiters_share_a_value_that_cache_if_refuses() {
    static RUNS: Runs = Runs::new();
    #[memoize(cache_if = |_| false, max_wait = "1h")]
    async fn rate() -> usize {
        yield_now().await;
        RUNS.tick()
    }
    assert_eq!(
        Vec::from_iter(waiting(3, rate).into_iter().map(block_on)),
        [1; 3]
    );
    assert_eq!(block_on(rate()), 2);
}

#[test]
fn the_error_of_an_invalidated_run_goes_to_its_own_caller_alone() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, max_wait = "1h")]
    async fn rate() -> Result<u32, usize> {
        yield_now().await;
        Err(RUNS.tick())
    }
    let calls = waiting(2, rate);
    rate::invalidate();
    assert_eq!(
        Vec::from_iter(calls.into_iter().map(block_on)),
        [Err(1), Err(2)]
    );
}

#[test]
fn waiters_share_the_old_value_that_took_the_place_of_an_error() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, ttl = "0s", stale_if_error = "1h", max_wait = "1h")]
    async fn rate() -> Result<u32, std::io::Error> {
        yield_now().await;
        (RUNS.tick() == 1)
            .then_some(7)
            .ok_or(std::io::Error::other("down"))
    }
    block_on(rate()).unwrap();
    for call in waiting(3, rate::with_status) {
        assert!(matches!(block_on(call), (Ok(7), Status::Stale)));
    }
    assert_eq!(RUNS.get(), 2);
}

#[test]
fn an_error_may_still_borrow() {
    #[derive(Clone, Debug, PartialEq)]
    struct Invalid<'a>(&'a str);
    type Parsed<'a> = Result<u32, Invalid<'a>>;
    #[memoize]
    fn spelled<'a>(text: &'a str, _radix: &u32) -> Result<u32, &'a str> {
        text.parse().map_err(|_| text)
    }
    #[memoize]
    #[expect(
        mismatched_lifetime_syntaxes,
        reason = "the macro cannot see this lifetime"
    )]
    fn hidden(text: &str) -> Parsed {
        text.parse().map_err(|_| Invalid(text))
    }
    #[memoize(skip(error))]
    fn generic<E: Clone + Send + Sync>(error: E) -> Result<u32, E> {
        Err(error)
    }
    let text = String::from("x");
    assert_eq!(
        (spelled(&text, &10), hidden(&text)),
        (Err("x"), Err(Invalid("x")))
    );
    assert_eq!(generic(&text), Err(&text));
}
