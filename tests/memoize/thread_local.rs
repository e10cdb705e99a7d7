//! A cache for each thread, controlled from any.

use std::rc::Rc;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_lite::future::{block_on, yield_now, zip};
use memo_core::memoize;

use crate::support::on_threads;

#[test]
fn each_thread_has_its_own_values_and_bound() {
    #[memoize(handle, thread_local, capacity = 3)]
    fn shared(n: u8) -> Rc<u8> {
        Rc::new(n)
    }
    let all_full = Barrier::new(4);
    on_threads(4, |_| {
        (0..9).for_each(|n| assert!(Rc::ptr_eq(&shared(n), &shared(n))));
        all_full.wait();
        assert_eq!(shared::len(), 12);
        all_full.wait();
    });
    let stats = shared::stats();
    assert_eq!(
        (stats.hits, stats.misses, stats.evictions, stats.entries),
        (36, 36, 24, 0)
    );
}

#[test]
fn an_invalidation_reaches_every_thread() {
    static VERSION: AtomicU32 = AtomicU32::new(0);
    #[memoize(handle, thread_local)]
    fn read(_key: u32) -> Rc<u32> {
        Rc::new(VERSION.load(SeqCst))
    }
    let changes: [(fn(), bool); 6] = [
        (|| _ = read::invalidate(1), true),
        (|| read::insert(1, Rc::new(VERSION.load(SeqCst))), true),
        (|| _ = read::refresh(1), true),
        (|| _ = read::invalidate_if(|key, _| *key == 1), false),
        (
            || {
                (1..3000)
                    .rev()
                    .filter(|key| *key != 2)
                    .for_each(|key| _ = read::invalidate(key))
            },
            false,
        ),
        (read::clear, false),
    ];
    let step = Barrier::new(3);
    on_threads(3, |thread| {
        for (version, (change, spares_other_keys)) in (1..).zip(changes) {
            let other = (read(1), read(2)).1;
            step.wait();
            if thread == 0 {
                VERSION.store(version, SeqCst);
                change();
            }
            step.wait();
            assert_eq!(*read(1), version);
            assert!(!spares_other_keys || Rc::ptr_eq(&other, &read(2)));
        }
    });
}

#[test]
fn an_invalidation_beats_a_run_on_another_thread() {
    #[memoize(handle, thread_local)]
    fn interrupted(n: u8) -> Rc<u8> {
        on_threads(1, |_| interrupted::invalidate(n));
        Rc::new(n)
    }
    assert_eq!((*interrupted(1), interrupted::peek(1)), (1, None));
}

#[test]
fn tasks_on_one_thread_share_a_run() {
    #[memoize(thread_local)]
    async fn later(n: u8) -> Rc<u8> {
        yield_now().await;
        Rc::new(n)
    }
    let (a, b) = block_on(zip(later(1), later(1)));
    assert!(Rc::ptr_eq(&a, &b));
}
