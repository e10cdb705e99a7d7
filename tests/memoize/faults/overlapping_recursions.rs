//! Very many async recursions in progress at once. Work that is quadratic in their number would hang.

use futures_lite::future::yield_now;
use memo_core::memoize;

use crate::support::{Runs, finishes, poll_once};

#[test]
fn they_finish_in_either_order() {
    const CALLS: u32 = 300_000;
    static RUNS: Runs = Runs::new();
    #[memoize]
    async fn fetch(request: u32, redirects: u8) -> u32 {
        RUNS.tick();
        if redirects > 0 {
            return Box::pin(fetch(request, redirects - 1)).await;
        }
        yield_now().await;
        request
    }
    finishes(|| {
        let mut calls: Vec<_> = (0..CALLS)
            .map(|request| (request, Box::pin(fetch(request, 1))))
            .collect();
        for (_, call) in &mut calls {
            assert_eq!(poll_once(call), None);
        }
        let (older, newer) = calls.split_at_mut(CALLS as usize / 2);
        for (request, call) in older.iter_mut().chain(newer.iter_mut().rev()) {
            assert_eq!(poll_once(call), Some(*request));
        }
    });
    assert_eq!(RUNS.get(), 2 * CALLS as usize);
}
