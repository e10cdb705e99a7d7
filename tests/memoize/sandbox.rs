//! Tests that run side by side each have their own caches and clock.

use std::sync::Barrier;
use std::time::Duration;

use memo_core::test_util::Sandbox;
use memo_core::{Cache, memoize};

use crate::support::on_threads;

#[memoize(handle, skip(value), ttl = "10s")]
fn first(value: usize) -> usize {
    value
}

#[memoize(skip(value), thread_local)]
fn first_here(value: usize) -> usize {
    value
}

#[test]
fn sandboxes_share_no_entries_counts_or_time() {
    static BY_HAND: Cache<(), usize> = Cache::new(1);
    let step = Barrier::new(4);
    on_threads(4, |thread| {
        assert_eq!(first_here(9), 9);
        let sandbox = Sandbox::new();
        assert_eq!(
            [
                first(thread),
                first_here(thread),
                BY_HAND.get_or_insert_with(&(), || thread)
            ],
            [thread; 3]
        );
        match thread {
            0 => sandbox.advance(Duration::from_secs(10)),
            1 => memo_core::clear_all(),
            _ => {}
        }
        step.wait();
        assert_eq!(first::peek(), (thread > 1).then_some(thread));
        assert_eq!((first::stats().misses, memo_core::caches().len()), (1, 2));
        drop(sandbox);
        assert_eq!((first::peek(), first_here(0), BY_HAND.len()), (None, 9, 0));
    });
}

#[test]
fn other_threads_can_join() {
    let sandbox = Sandbox::new();
    first(1);
    assert_eq!(on_threads(2, |_| sandbox.run(|| first(2))), [1, 1]);
}

#[tokio::test]
async fn a_tokio_test_needs_nothing_more() {
    let sandbox = Sandbox::new();
    assert_eq!(
        [tokio::spawn(async { first(1) }).await.unwrap(), first(2)],
        [1, 1]
    );
    sandbox.advance(Duration::from_secs(10));
    assert_eq!(first(3), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_on_other_threads_can_join() {
    let sandbox = Sandbox::new();
    first(1);
    let task = sandbox.wrap(async {
        tokio::task::yield_now().await;
        first(2)
    });
    assert_eq!(tokio::spawn(task).await.unwrap(), 1);
}

#[test]
fn clear_all_leaves_nothing_derived_from_a_cache_that_it_clears_later() {
    static SOURCE: std::sync::Mutex<u8> = std::sync::Mutex::new(0);
    #[memoize(on_evict = |(), _, _| _ = a_price())]
    fn a_price() -> u8 {
        b_rate()
    }
    #[memoize]
    fn b_rate() -> u8 {
        *SOURCE.lock().unwrap()
    }
    let _sandbox = Sandbox::new();
    assert_eq!(a_price(), 0);
    *SOURCE.lock().unwrap() = 1;
    memo_core::clear_all();
    assert_eq!(a_price(), 1);
}
