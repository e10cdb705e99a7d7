//! Callers that give up on a slow refresh do not all take it up again.

use std::time::Duration;

use futures_lite::future::{block_on, yield_now};
use memo_core::memoize;
use memo_core::test_util::Sandbox;

use crate::support::{Runs, poll_once};

#[test]
fn a_cancelled_refresh_is_retried_at_growing_intervals() {
    static RUNS: Runs = Runs::new();
    #[memoize(ttl = "10h", refresh_after = "10s")]
    async fn rate() -> usize {
        let run = RUNS.tick();
        yield_now().await;
        run
    }
    let sandbox = Sandbox::new();
    assert_eq!(block_on(rate()), 1);
    sandbox.advance(Duration::from_secs(10));

    let mut timed_out = Vec::new();
    for caller in 0..3000 {
        let mut call = Box::pin(rate());
        let answer = poll_once(&mut call);
        sandbox.advance(Duration::from_millis(100));
        match answer {
            Some(value) => assert_eq!(value, 1),
            None => timed_out.push(caller),
        }
    }
    assert!(
        (3..=100).contains(&timed_out.len()),
        "{} timed out",
        timed_out.len()
    );
    let intervals: Vec<_> = timed_out.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(intervals.first() < intervals.last(), "{intervals:?}");

    sandbox.advance(Duration::from_secs(3600));
    let refreshed = timed_out.len() + 2;
    assert_eq!([block_on(rate()), block_on(rate())], [refreshed; 2]);
}
