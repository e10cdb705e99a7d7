//! A value's `Clone` may wait for a lock whose holder is using the cache.

use std::sync::{Arc, Mutex};
use std::thread;

use memo_core::{Cache, Policy};

use crate::support::{Runs, finishes, wait_until};

/// Cloning it takes the lock, if it has one.
struct Value(Option<Arc<(Mutex<()>, Runs)>>);

impl Clone for Value {
    fn clone(&self) -> Self {
        if let Some((lock, clones)) = self.0.as_deref() {
            clones.tick();
            drop(lock.lock());
        }
        Self(self.0.clone())
    }
}

/// Runs `work` while holding the lock for which a hit on key 0 is waiting.
fn while_a_clone_waits(policy: Policy, work: fn(&Cache<u32, Value>)) {
    finishes(move || {
        let cache = Cache::builder().capacity(1000).policy(policy).build();
        let shared = Arc::new((Mutex::new(()), Runs::new()));
        cache.insert(0, Value(Some(shared.clone())));
        let (lock, clones) = &*shared;
        let (held, before) = (lock.lock(), clones.get());
        thread::scope(|scope| {
            let reader = scope.spawn(|| cache.get(&0));
            wait_until(|| clones.get() > before);
            work(&cache);
            drop(held);
            assert!(reader.join().unwrap().is_some());
        });
        cache.get_or_insert_with(&1, || Value(None));
        assert!(cache.peek(&1).is_some());
    });
}

/// Enough of them that some share a shard with key 0.
fn miss_other_keys(cache: &Cache<u32, Value>) {
    for key in 1..100 {
        assert!(cache.get_or_insert_with(&key, || Value(None)).0.is_none());
    }
}

#[test]
fn the_locks_holder_can_miss_other_keys() {
    while_a_clone_waits(Policy::Adaptive, miss_other_keys);
}

#[test]
fn it_can_under_lru() {
    while_a_clone_waits(Policy::Lru, miss_other_keys);
}

#[test]
fn it_can_invalidate_the_key_that_is_being_cloned() {
    while_a_clone_waits(Policy::Adaptive, |cache| {
        cache.invalidate(&0);
        assert!(cache.peek(&0).is_none());
    });
}
