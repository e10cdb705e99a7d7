//! Hits under each option.

use std::time::Duration;

use memo_core::{Cache, memoize};

use super::shapes::fast_peers;
use super::{CALLS, CAPACITY, HOT_KEYS, body, zipf};
use memo_bench_support::race::{Track, ours, peer};

const HOUR: Duration = Duration::from_secs(3600);

static GIVEN: Cache<u64, u64> = Cache::new(CAPACITY);

macro_rules! functions {
    ($($name:ident: #[$attribute:meta])*) => {$(
        #[$attribute]
        fn $name(key: u64) -> u64 {
            body(key)
        }
    )*};
}

functions! {
    with_ttl: #[memoize(capacity = CAPACITY, ttl = HOUR)]
    with_idle: #[memoize(capacity = CAPACITY, idle = HOUR)]
    with_weight: #[memoize(max_weight = CAPACITY * 16, weigh = |_, _| 16)]
    with_lru: #[memoize(capacity = CAPACITY, policy = lru)]
    with_given_cache: #[memoize(cache = GIVEN)]
    per_thread: #[memoize(capacity = CAPACITY, thread_local)]
}

#[cached::cached(max_size = 16_384, ttl_secs = 3600)]
fn cached_ttl(key: u64) -> u64 {
    body(key)
}

#[cached::cached(max_size = 16_384, ttl_secs = 3600, refresh = true)]
fn cached_idle(key: u64) -> u64 {
    body(key)
}

#[::memoize::memoize(SharedCache, Capacity: 16_384, TimeToLive: HOUR)]
fn memoize_ttl(key: u64) -> u64 {
    body(key)
}

pub fn run(track: &mut Track) {
    let keys = || zipf(HOT_KEYS, CALLS);
    let moka = || moka::sync::Cache::builder().max_capacity(CAPACITY as u64);
    let (moka_ttl, moka_idle) = (
        moka().time_to_live(HOUR).build(),
        moka().time_to_idle(HOUR).build(),
    );
    let ttl = [
        ours(|&key| with_ttl(key)),
        peer("cached", |&key| cached_ttl(key)),
        peer("memoize", |&key| memoize_ttl(key)),
        peer("moka", |&key| moka_ttl.get_with(key, || body(key))),
    ];
    let idle = [
        ours(|&key| with_idle(key)),
        peer("cached", |&key| cached_idle(key)),
        peer("moka", |&key| moka_idle.get_with(key, || body(key))),
    ];
    for threads in [1, 2] {
        track.race("hit, ttl", threads, keys(), &ttl);
        track.race("hit, idle", threads, keys(), &idle);
    }

    let others = [
        ("hit, max_weight", ours(|&key| with_weight(key))),
        ("hit, cache = STATIC", ours(|&key| with_given_cache(key))),
        ("hit, thread_local", ours(|&key| per_thread(key))),
        ("hit, policy = lru", ours(|&key| with_lru(key))),
    ];
    for (name, ours) in others {
        let [quick, lru] = fast_peers(|n| n);
        track.race(name, 1, keys(), &[ours, quick, lru]);
    }
}
