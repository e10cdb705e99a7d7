//! Hits on a `u64` key.

use std::sync::OnceLock;

use super::{CALLS, CAPACITY, HOT_KEYS, LockedLru, Quick, body, macro_functions, zipf};
use memo_bench_support::race::{Track, ours, peer, reference};

macro_functions!();

#[comemo::memoize]
fn with_comemo(key: u64) -> u64 {
    body(key)
}

#[memo_core::memoize]
fn no_arguments() -> u64 {
    body(std::process::id().into())
}

pub fn run(track: &mut Track) {
    let (quick, lru) = (Quick::new(CAPACITY), LockedLru::new(CAPACITY));
    let moka = moka::sync::Cache::new(CAPACITY as u64);
    let contenders = [
        ours(|&key| with_memo(key)),
        peer("quick_cache", |key| quick.call(key, || body(*key))),
        peer("Mutex<LruCache>", |key| lru.call(key, || body(*key))),
        peer("cached", |&key| with_cached(key)),
        peer("cached by_key", |&key| with_cached_by_key(key)),
        peer("concurrent_cached", |&key| with_concurrent_cached(key)),
        peer("memoize", |&key| with_memoize(key)),
        peer("moka", |&key| moka.get_with(key, || body(key))),
        reference("comemo", |&key| with_comemo(key)),
    ];
    track.race("hit, u64 key", 1, zipf(HOT_KEYS, CALLS), &contenders);
    track.race("hit, u64 key", 2, zipf(HOT_KEYS, CALLS), &contenders);
    track.race("hit, one hot key", 2, |_| vec![7; CALLS], &contenders);
    track.race("hit, u64 key", 64, zipf(HOT_KEYS, CALLS / 10), &contenders);

    static ONCE: OnceLock<u64> = OnceLock::new();
    let once = peer("OnceLock", |()| {
        *ONCE.get_or_init(|| body(std::process::id().into()))
    });
    track.race(
        "hit, no arguments",
        1,
        |_| vec![(); CALLS],
        &[ours(|()| no_arguments()), once],
    );
}
