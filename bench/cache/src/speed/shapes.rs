//! Hits through other kinds of function, and through `Cache`. Peers get borrowed lookups too.

use std::hash::Hash;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use memo_core::{Cache, memoize};

use super::{CALLS, CAPACITY, HOT_KEYS, LockedLru, Quick, body, zipf};
use memo_bench_support::race::{Contender, Track, ours, peer};

#[memoize(capacity = CAPACITY)]
fn text(name: &str) -> u64 {
    name.len() as u64
}

#[memoize(capacity = CAPACITY)]
fn several(a: u64, b: u32, c: bool) -> u64 {
    body(a) + u64::from(b) + u64::from(c)
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Shop(u64);

impl Shop {
    #[memoize(capacity = CAPACITY)]
    fn price(&self, item: u64) -> u64 {
        body(item) + self.0
    }
}

#[memoize(capacity = CAPACITY)]
fn generic<T: Into<u64> + Clone + Eq + Hash + Send + Sync + 'static>(key: T) -> u64 {
    body(key.into())
}

#[memoize(capacity = CAPACITY)]
async fn later(key: u64) -> u64 {
    body(key)
}

#[cached::cached(max_size = 16_384)]
async fn later_with_cached(key: u64) -> u64 {
    body(key)
}

/// Inlined as an `await` would be, so that the future is not copied.
#[inline(always)]
fn ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("one thread never waits"),
    }
}

/// The two fastest peers, on the key that `key` makes.
pub fn fast_peers<'a, K>(key: impl Fn(u64) -> K + Copy + Sync + 'a) -> [Contender<'a, u64>; 2]
where
    K: Hash + Eq + Clone + Send + Sync + 'a,
{
    let (quick, lru) = (Quick::new(CAPACITY), LockedLru::new(CAPACITY));
    [
        peer("quick_cache", move |&n| quick.call(&key(n), || body(n))),
        peer("Mutex<LruCache>", move |&n| lru.call(&key(n), || body(n))),
    ]
}

pub fn run(track: &mut Track) {
    let keys = || zipf(HOT_KEYS, CALLS);

    let names: Vec<_> = (0..HOT_KEYS).map(|n| format!("product-{n:08}")).collect();
    let (quick, lru) = (Quick::new(CAPACITY), LockedLru::new(CAPACITY));
    let contenders = [
        ours(|name: &&str| text(name)),
        peer("quick_cache", |name: &&str| {
            quick.call(*name, || name.len() as u64)
        }),
        peer("Mutex<LruCache>", |name: &&str| {
            lru.call(*name, || name.len() as u64)
        }),
    ];
    track.race(
        "hit, &str",
        1,
        |seed| keys()(seed).iter().map(|&n| &*names[n as usize]).collect(),
        &contenders,
    );

    let [quick, lru] = fast_peers(|n| (n, n as u32, n % 2 == 0));
    track.race(
        "hit, three arguments",
        1,
        keys(),
        &[ours(|&n| several(n, n as u32, n % 2 == 0)), quick, lru],
    );

    let [quick, lru] = fast_peers(|n| (Shop(n % 2), n));
    track.race(
        "hit, method",
        1,
        keys(),
        &[ours(|&n| Shop(n % 2).price(n)), quick, lru],
    );

    // The instantiation that is timed is not the first, which is found soonest.
    let _ = (generic(1_u8), generic(1_u16), generic(1_u32));
    let [quick, lru] = fast_peers(|n| n);
    track.race(
        "hit, generic function",
        1,
        keys(),
        &[ours(|&n: &u64| generic(n)), quick, lru],
    );

    let (quick, lru) = (
        quick_cache::sync::Cache::new(CAPACITY),
        LockedLru::new(CAPACITY),
    );
    let contenders = [
        ours(|&n| ready(later(n))),
        peer("quick_cache", |&n: &u64| {
            ready(quick.get_or_insert_async(&n, async { Ok::<_, ()>(body(n)) }))
        }),
        peer("Mutex<LruCache>", |&n| {
            ready(async { lru.call(&n, || body(n)) })
        }),
        peer("cached", |&n| ready(later_with_cached(n))),
    ];
    track.race("hit, async", 1, keys(), &contenders);

    let cache = Cache::new(CAPACITY);
    (0..HOT_KEYS).for_each(|n| cache.insert(n, body(n)));
    let [quick, lru] = fast_peers(|n| n);
    track.race(
        "hit, Cache::get",
        1,
        keys(),
        &[ours(|n| cache.get(n)), quick, lru],
    );
}
