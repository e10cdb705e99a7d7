//! A change beats a computation that is already running.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_lite::future::{block_on, yield_now};
use memo_core::{Cache, memoize};

use crate::support::{on_threads, poll_once};

type Versions = Cache<u8, u64>;

/// A call that reads its version at the first poll, and returns it at the second.
fn slow_read(cache: &Versions, version: u64) -> impl Future<Output = u64> + Unpin {
    Box::pin(cache.get_or_insert_with_async(&1, move || async move {
        yield_now().await;
        version
    }))
}

const REMOVALS: [fn(&Versions); 3] = [
    |cache| _ = cache.invalidate(&1),
    Cache::clear,
    |cache| _ = cache.invalidate_if(|key, _| *key == 1),
];

#[test]
fn an_older_result_is_neither_stored_nor_given_to_a_later_call() {
    for remove in REMOVALS {
        let cache = Cache::new(10);
        let (mut old, mut waiter) = (slow_read(&cache, 1), slow_read(&cache, 2));
        assert_eq!([poll_once(&mut old), poll_once(&mut waiter)], [None, None]);
        remove(&cache);
        let mut later = slow_read(&cache, 3);
        assert_eq!(
            [poll_once(&mut later), poll_once(&mut waiter)],
            [None, None]
        );

        assert_eq!((poll_once(&mut old), cache.peek(&1)), (Some(1), None));
        assert_eq!(
            poll_once(&mut waiter),
            None,
            "the old leader left its successor's flight alone"
        );
        assert_eq!(
            [
                poll_once(&mut later),
                poll_once(&mut waiter),
                cache.peek(&1)
            ],
            [Some(3); 3]
        );
    }
}

#[test]
fn a_superseded_leader_leaves_its_successors_value_alone() {
    for remove in REMOVALS {
        let cache = Cache::new(10);
        let (mut finishes, mut cancelled) = (slow_read(&cache, 1), slow_read(&cache, 2));
        for call in [&mut finishes, &mut cancelled] {
            assert_eq!(poll_once(call), None);
            remove(&cache);
        }
        assert_eq!(block_on(slow_read(&cache, 3)), 3);
        assert_eq!(poll_once(&mut finishes), Some(1));
        drop(cancelled);
        assert_eq!(cache.peek(&1), Some(3));
    }
}

#[test]
fn an_insert_or_refresh_is_not_overwritten_by_an_older_run() {
    let writes: [fn(&Versions); 2] = [
        |cache| cache.insert(1, 9),
        |cache| _ = cache.refresh(&1, || 9),
    ];
    for write in writes {
        let cache = Cache::new(10);
        let (mut old, mut waiter) = (slow_read(&cache, 1), slow_read(&cache, 2));
        assert_eq!([poll_once(&mut old), poll_once(&mut waiter)], [None, None]);
        write(&cache);
        assert_eq!(
            [poll_once(&mut old), poll_once(&mut waiter), cache.peek(&1)],
            [Some(1), Some(9), Some(9)]
        );
    }
}

#[test]
fn no_call_after_an_invalidation_sees_the_old_source() {
    static SOURCE: AtomicU64 = AtomicU64::new(0);
    static INVALIDATED: AtomicU64 = AtomicU64::new(0);
    #[memoize(handle)]
    fn read(_key: u8) -> u64 {
        let version = SOURCE.load(SeqCst);
        std::thread::yield_now();
        version
    }
    on_threads(4, |thread| {
        for round in 0..3000 {
            if thread == 0 {
                SOURCE.store(round, SeqCst);
                match round % 3 {
                    0 => _ = read::invalidate(1),
                    1 => read::clear(),
                    _ => _ = read::invalidate_if(|_, _| true),
                }
                INVALIDATED.store(round, SeqCst);
            }
            let floor = INVALIDATED.load(SeqCst);
            assert!(read(1) >= floor);
        }
    });
}

#[test]
fn a_value_derived_from_one_that_is_about_to_go_is_not_stored() {
    static SOURCE: AtomicU64 = AtomicU64::new(0);
    // A listener runs between batches, outside the lock, as another thread's call could.
    #[memoize(handle, on_evict = |n, _, _| _ = (*n < 100).then(|| (100..200).map(derived).count()))]
    fn derived(n: u64) -> u64 {
        if n < 100 {
            SOURCE.load(SeqCst)
        } else {
            derived(n - 100)
        }
    }
    (0..100).for_each(|n| _ = derived(n));
    SOURCE.store(1, SeqCst);
    derived::invalidate_if(|_, _| true);
    assert!((0..200).all(|n| derived(n) == 1));
}
