//! Real threads racing through the cache. `scripts/sanitize` runs these under the sanitizers, and
//! `MEMO_STRESS_SCALE` multiplies their length.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Barrier, LazyLock};
use std::{array, env, thread};

use memo_core::{Cache, memoize};

use traffic::{CAPACITY, Value, caches, call_function, give_up, on_threads, use_cache};

mod traffic;

fn scaled(count: u64) -> u64 {
    let scale = env::var("MEMO_STRESS_SCALE").map_or(Ok(1), |scale| scale.parse());
    count * scale.expect("MEMO_STRESS_SCALE is a whole number")
}

#[test]
fn every_call_is_counted_once_and_no_room_is_lost() {
    let keys = 0..4 * CAPACITY as u64;
    for cache in caches() {
        let calls = on_threads(4, 1, |random| {
            let calls = (0..scaled(3_000)).map(|_| use_cache(&cache, random, &keys));
            calls.sum::<u64>()
        });
        let stats = cache.stats();
        assert_eq!(
            stats.hits + stats.misses + stats.waits + stats.refreshes,
            calls.iter().sum()
        );
        cache.clear();
        assert_eq!((cache.len(), cache.stats().weight), (0, 0));
    }
}

#[test]
fn calls_that_panic_or_are_dropped_strand_nobody() {
    let keys = 0..16;
    for cache in caches() {
        on_threads(4, 2, |random| {
            for _ in 0..scaled(500) {
                give_up(&cache, random, &keys);
                use_cache(&cache, random, &keys);
            }
        });
    }
}

#[test]
fn memoized_functions_give_right_answers_while_all_are_cleared() {
    // Small enough that recursions are evicted and trimmed too.
    memo_core::set_recursion_budget(64 << 10, 16 << 10);
    on_threads(4, 3, |random| {
        for _ in 0..scaled(3_000) {
            call_function(random, &(0..50_000));
            if random.u16(..2_000) == 0 {
                memo_core::clear_all();
            }
        }
    });
}

/// Between two writes there are enough reads for the lock to drop its fences.
#[test]
fn a_rare_writer_frees_values_under_busy_readers() {
    let cache = Cache::new(1);
    cache.insert(0, Value::of(0));
    let (reads, done) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let read = || {
            while !done.load(Relaxed) {
                if let Some(value) = cache.get(&0) {
                    value.check(0);
                }
                reads.fetch_add(1, Relaxed);
            }
        };
        let readers = [scope.spawn(read), scope.spawn(read)];
        for _ in 0..scaled(10) {
            while reads.load(Relaxed) < 30_000 && !readers.iter().any(|one| one.is_finished()) {
                thread::yield_now();
            }
            cache.insert(0, Value::of(0));
            reads.store(0, Relaxed);
        }
        done.store(true, Relaxed);
    });
}

/// More threads than the lock's state has bits, which then hand their records on.
#[test]
fn crowds_of_threads_come_and_go_and_call_as_they_exit() {
    const CROWD: u64 = 80;
    static CACHE: LazyLock<Cache<String, Value>> = LazyLock::new(|| caches().remove(0));
    static CALLS: AtomicU64 = AtomicU64::new(0);
    fn call(random: &mut fastrand::Rng) {
        CALLS.fetch_add(use_cache(&CACHE, random, &(0..64)), Relaxed);
    }
    struct LastCall;
    impl Drop for LastCall {
        fn drop(&mut self) {
            call(&mut fastrand::Rng::with_seed(0));
        }
    }
    thread_local!(static LAST_CALL: LastCall = const { LastCall });

    for round in 0..scaled(2) {
        let all_alive = Barrier::new(CROWD as usize);
        on_threads(CROWD, round, |random| {
            // Set up first, so that it is dropped after the cache's own thread-locals.
            LAST_CALL.with(|_| ());
            call(random);
            all_alive.wait();
            (0..50).for_each(|_| call(random));
        });
    }
    let stats = CACHE.stats();
    assert_eq!(
        stats.hits + stats.misses + stats.waits + stats.refreshes,
        CALLS.load(Relaxed)
    );
}

#[test]
fn instantiations_that_start_together_get_one_cache_each() {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    #[memoize]
    fn constant<const N: u64>() -> Value {
        RUNS.fetch_add(1, SeqCst);
        Value::of(N)
    }
    macro_rules! call_each {
        ($together:ident: $($n:literal)*) => {$(
            $together.wait();
            constant::<$n>().check($n);
        )*};
    }
    let together = Barrier::new(4);
    on_threads(4, 4, |_| {
        call_each!(together: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19);
    });
    assert_eq!(RUNS.load(SeqCst), 20);
}

#[test]
fn no_call_sees_a_source_older_than_the_last_invalidation() {
    let cache = Cache::new(CAPACITY);
    let sources: [AtomicU64; 4] = array::from_fn(|_| AtomicU64::new(0));
    let invalidated: [AtomicU64; 4] = array::from_fn(|_| AtomicU64::new(0));
    on_threads(4, 5, |random| {
        for _ in 0..scaled(5_000) {
            let key = random.usize(..4);
            if random.u8(..4) == 0 {
                let version = sources[key].fetch_add(1, SeqCst) + 1;
                match random.u8(..4) {
                    0 => cache.clear(),
                    1 => _ = cache.invalidate_if(|&other, _| other == key),
                    _ => _ = cache.invalidate(&key),
                }
                invalidated[key].fetch_max(version, SeqCst);
            } else {
                let least = invalidated[key].load(SeqCst);
                let read = || {
                    let version = sources[key].load(SeqCst);
                    thread::yield_now();
                    version
                };
                assert!(cache.get_or_insert_with(&key, read) >= least);
            }
        }
    });
}
