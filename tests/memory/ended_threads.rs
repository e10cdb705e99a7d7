//! What a cleared cache holds does not grow with the number of threads that have used it.

use std::sync::Barrier;
use std::thread;

use memo_core::Cache;

use crate::allocator::Heap;

#[test]
fn cleared_caches_keep_the_counters_of_sixty_four_threads_at_most() {
    const THREADS: usize = 500;
    const CACHES: usize = 400;
    let heap = Heap::measure();
    let caches: Vec<Cache<u8, u8>> = (0..CACHES).map(|_| Cache::new(10)).collect();
    caches.iter().for_each(|cache| cache.insert(1, 1));
    let before = heap.held();

    // All are alive at once, so that none inherits another's state.
    let barrier = Barrier::new(THREADS);
    let touch = || {
        assert!(caches.iter().all(|cache| cache.get(&1) == Some(1)));
        barrier.wait();
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(touch)).collect();
        // Unlike the end of the scope, this waits for their thread-local destructors.
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });
    caches.iter().for_each(Cache::clear);

    let kept = heap.held().saturating_sub(before);
    // A thread's counters take 128 bytes in each cache, or 192 with metrics.
    assert!(
        kept < THREADS * 1024 + CACHES * (64 * 192 + 1024),
        "{kept} bytes stay"
    );
    assert!(
        caches
            .iter()
            .all(|cache| cache.stats().hits == THREADS as u64)
    );
}
