//! Traffic that misses. Peers are those with single flight; the others are there for reference.

use memo_core::Cache;

use super::{CALLS, CAPACITY, LockedLru, Quick, body, fresh, macro_functions, zipf};
use memo_bench_support::race::{Track, ours, peer, reference};

macro_functions!();

pub fn run(track: &mut Track) {
    let (quick, lru) = (Quick::new(CAPACITY), LockedLru::new(CAPACITY));
    let moka = moka::sync::Cache::new(CAPACITY as u64);
    let contenders = [
        ours(|&key| with_memo(key)),
        peer("quick_cache", |key| quick.single_flight(key, || body(*key))),
        peer("cached by_key", |&key| with_cached_by_key(key)),
        peer("moka", |&key| moka.get_with(key, || body(key))),
        reference("Mutex<LruCache>", |key| lru.call(key, || body(*key))),
        reference("cached", |&key| with_cached(key)),
        reference("concurrent_cached", |&key| with_concurrent_cached(key)),
        reference("memoize", |&key| with_memoize(key)),
    ];
    for (threads, calls) in [(1, CALLS / 3), (2, CALLS / 3), (64, CALLS / 60)] {
        // About nine calls in ten hit, and then about seven.
        track.race(
            "mixed, 4x the capacity",
            threads,
            zipf(CAPACITY as u64 * 4, calls),
            &contenders,
        );
        track.race(
            "mixed, 64x the capacity",
            threads,
            zipf(CAPACITY as u64 * 64, calls),
            &contenders,
        );
        track.race("all misses", threads, fresh(calls), &contenders);
    }

    let (cache, quick) = (
        Cache::new(CAPACITY),
        quick_cache::sync::Cache::new(CAPACITY),
    );
    let inserts = [
        ours(|&key| cache.insert(key, key)),
        peer("quick_cache", |&key| quick.insert(key, key)),
    ];
    track.race("Cache::insert", 1, fresh(CALLS / 3), &inserts);
}
