//! Under `persist`, memory and the store share one answer from each closure.

use std::time::Duration;

use futures_lite::future::block_on;
use memo_core::memoize;

use crate::support::Runs;

#[test]
fn ttl_and_cache_if_run_once_for_a_result() {
    static TTL: Runs = Runs::new();
    static CACHE_IF: Runs = Runs::new();
    fn ttl() -> Duration {
        Duration::from_secs(3600 + TTL.tick() as u64)
    }
    #[memoize(persist = "memory://", version = 1, handle, ttl = |_| ttl(), cache_if = |_| CACHE_IF.tick() > 0)]
    fn blocking(n: u8) -> u8 {
        n
    }
    #[memoize(persist = "memory://", version = 1, ttl = |_| ttl(), cache_if = |_| CACHE_IF.tick() > 0)]
    async fn awaited(n: u8) -> u8 {
        n
    }
    let counts = || [TTL.get(), CACHE_IF.get()];
    assert_eq!(([1, 1].map(blocking), counts()), ([1, 1], [1, 1]));
    assert_eq!((block_on(awaited(1)), counts()), (1, [2, 2]));
    assert_eq!((blocking::refresh(1), counts()), (Ok(1), [3, 3]));
}
