//! What needs no clock.

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;

use futures_lite::future::{block_on, poll_once, yield_now, zip};
use memo_core::{Cache, Status, memoize};

use crate::run_number;

#[memoize]
fn plain(_name: &str, _rate: f64) -> u32 {
    run_number()
}

#[memoize(handle)]
fn paths(right: u32, down: u32) -> u64 {
    if right == 0 || down == 0 {
        1
    } else {
        paths(right - 1, down).wrapping_add(paths(right, down - 1))
    }
}

#[memoize(handle, capacity = 100)]
fn bounded(_id: u64) -> u32 {
    run_number()
}

#[memoize(thread_local)]
fn per_thread(_id: u64) -> Rc<u32> {
    Rc::new(run_number())
}

#[memoize(handle)]
async fn yielding(_id: u64) -> u32 {
    for _ in 0..10 {
        yield_now().await;
    }
    run_number()
}

crate::checks! {
    pub fn check_plain() {
        assert_eq!(plain("a", 0.5), plain("a", 0.5));
        assert_ne!(plain("a", 0.5), plain("b", 0.5));
    }

    pub fn check_recursion_past_the_default_bound() {
        paths(200, 200);
        assert_eq!(paths::stats().misses, 201 * 201 - 1);
        assert_eq!(paths::len(), 201 * 201 - 1);
        assert_eq!(paths(16, 16), 601_080_390);
    }

    pub fn check_handle_and_statistics() {
        let first = bounded(0);
        assert_eq!(bounded::with_status(0), (first, Status::Hit));
        bounded::invalidate(0);
        assert_ne!(bounded(0), first);
        // These keys differ only in the bits that a `usize` lacks here.
        for id in 1..=5_000 {
            bounded(id << 32);
        }
        let stats = bounded::stats();
        assert_eq!((stats.hits, stats.misses, stats.entries), (1, 5_002, 100));
        assert!(memo_core::caches().iter().any(|cache| cache.name().ends_with("bounded")));
        memo_core::clear_all();
        assert!(bounded::is_empty());
    }

    pub fn check_thread_local() {
        // Enough hits for a lock to ask for the barrier that Linux has.
        let first = per_thread(1);
        assert!((0..20_000).all(|_| Rc::ptr_eq(&per_thread(1), &first)));
        let first = plain("often", 1.0);
        assert!((0..20_000).all(|_| plain("often", 1.0) == first));
    }

    pub fn check_two_tasks_share_a_run() {
        let (first, second) = block_on(zip(yielding(1), yielding::with_status(1)));
        assert_eq!(second, (first, Status::Joined));
    }

    pub fn check_cache_by_hand() {
        let cache = Cache::<u32, u32>::new(usize::MAX);
        assert_eq!(cache.get_or_insert_with(&1, || 10), 10);
        assert_eq!(cache.get_or_insert_with(&1, || 11), 10);
        for key in 2..=20_000 {
            cache.insert(key, key);
        }
        assert_eq!((cache.len(), cache.capacity()), (20_000, None));
    }

    pub fn check_weights_past_32_bits() {
        let cache = Cache::<u32, u64>::builder().max_weight(10 << 32, |_, weight| *weight).build();
        for key in 0..100 {
            cache.insert(key, 1 << 32);
        }
        assert_eq!((cache.len(), cache.stats().weight), (10, 10 << 32));
    }

    pub fn check_a_blocking_call_does_not_wait_for_a_task() {
        let cache = Cache::<u32, u32>::new(10);
        let task = pin!(cache.get_or_insert_with_async(&1, pending));
        assert_eq!(block_on(poll_once(task)), None);
        assert_eq!(cache.get_or_insert_with(&1, || 7), 7);
    }
}
