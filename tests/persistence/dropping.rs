//! Async operations that are dropped halfway, or come in a crowd. SQLite answers a task from another
//! thread, so each step is a point at which to drop.

use std::pin::pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use memo_core::memoize;
use memo_core::store::Store;

use crate::support::{Place, eventually};

static FILE: LazyLock<(Store, Place)> = LazyLock::new(|| {
    let place = Place::sqlite();
    (place.open(), place)
});

/// Says whether it finished.
fn poll_then_drop(polls: u32, operation: impl Future) -> bool {
    let mut operation = pin!(operation);
    (0..polls).any(|_| {
        std::thread::sleep(Duration::from_millis(3));
        block_on(poll_once(&mut operation)).is_some()
    })
}

#[test]
fn no_memory_is_left_disagreeing_with_the_store() {
    static TRUTH: AtomicU32 = AtomicU32::new(0);
    #[memoize(persist = FILE.0, name = "halfway", version = 1, handle)]
    async fn changer(_key: u32) -> u32 {
        TRUTH.load(SeqCst)
    }
    #[memoize(persist = FILE.0, name = "halfway", version = 1)]
    fn remembering(_key: u32) -> u32 {
        TRUTH.load(SeqCst)
    }
    #[memoize(persist = FILE.0, name = "halfway", version = 1, capacity = 0)]
    fn reading(_key: u32) -> u32 {
        TRUTH.load(SeqCst)
    }
    let operations: [fn(u32) -> bool; 2] = [
        |polls| poll_then_drop(polls, changer::refresh(0)),
        |polls| poll_then_drop(polls, changer::invalidate_if(|_, _| true)),
    ];
    for operation in operations {
        for polls in 1.. {
            (0..2).for_each(|key| _ = remembering(key));
            TRUTH.fetch_add(1, SeqCst);
            let has_finished = operation(polls);
            eventually(|| (0..2).all(|key| remembering(key) == reading(key)));
            if has_finished {
                break;
            }
        }
    }
}

#[test]
fn a_crowd_of_invalidations_all_succeed() {
    #[memoize(persist = FILE.0, version = 1, handle)]
    async fn crowd(key: u32) -> u32 {
        key
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let change =
        |key| runtime.spawn(async move { (crowd(key).await, crowd::invalidate(key).await) });
    let tasks: Vec<_> = (0..1000).map(change).collect();
    for (key, task) in (0..).zip(tasks) {
        assert_eq!(runtime.block_on(task).unwrap(), (key, Ok(true)));
    }
}
