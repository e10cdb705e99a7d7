//! Every option, through the attribute and through `Cache`, on a small and a large input.

use std::hash::Hash;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memo_core::{Builder, Cache, Policy, memoize};

use super::{LockedLru, Quick};
use memo_bench_support::race::{Contender, Track, ours, peer, reference};

const HOUR: Duration = Duration::from_secs(3600);
const CALLS: usize = 30_000;

/// What is cached. Its values are in a `Result`, which some options need.
trait Input: Hash + Eq + Clone + Send + Sync + 'static {
    type Value: Clone + Send + Sync + 'static;
    const NAME: &str;
    const CAPACITY: usize;
    fn new(number: u64) -> Self;
    fn body(&self) -> Result<Self::Value, ()>;
}

impl Input for (u32, char) {
    type Value = i16;
    const NAME: &str = "small";
    const CAPACITY: usize = 300;

    fn new(number: u64) -> Self {
        (number as u32, char::from((number >> 32) as u8))
    }
    fn body(&self) -> Result<i16, ()> {
        Ok(self.0 as i16)
    }
}

impl Input for String {
    type Value = Arc<[u8]>;
    const NAME: &str = "large";
    const CAPACITY: usize = 50_000;

    fn new(number: u64) -> Self {
        format!("https://example.com/catalogue/{number:040}/reviews?language=en&order=newest")
    }
    fn body(&self) -> Result<Arc<[u8]>, ()> {
        Ok(self.as_bytes().repeat(4).into())
    }
}

/// The fastest peer that can do what an option does.
#[derive(Clone, Copy)]
enum Rival {
    Plain,
    Timed,
    Exact,
}

fn rival<'a, K: Input>(kind: Rival, expects_hits: bool) -> Contender<'a, K> {
    fn ask<K: Input, V: Clone>(
        quick: &Quick<K, V>,
        hit: bool,
        key: &K,
        body: impl FnOnce() -> V,
    ) -> V {
        match hit {
            true => quick.call(key, body),
            false => quick.single_flight(key, body),
        }
    }
    match kind {
        Rival::Plain => {
            let quick = Quick::new(K::CAPACITY);
            peer("quick_cache", move |key: &K| {
                ask(&quick, expects_hits, key, || key.body())
            })
        }
        Rival::Timed => {
            let quick = Quick::new(K::CAPACITY);
            peer("quick_cache with deadlines", move |key: &K| {
                let now = Instant::now();
                let (value, deadline) = ask(&quick, expects_hits, key, || (key.body(), now + HOUR));
                (now < deadline).then_some(value)
            })
        }
        Rival::Exact => {
            let lru = LockedLru::new(K::CAPACITY);
            peer("Mutex<LruCache>", move |key: &K| {
                lru.call(key, || key.body())
            })
        }
    }
}

fn race<K: Input>(
    track: &mut Track,
    option: &str,
    kind: Rival,
    function: impl Fn(&K) -> Result<K::Value, ()> + Sync,
    builder: Option<Builder<K, K::Value>>,
) {
    let cache = builder.map(|builder| builder.capacity(K::CAPACITY).build());
    for (work, expects_hits) in [("hit", true), ("miss", false)] {
        let mut contenders = vec![ours(&function), rival(kind, expects_hits)];
        contenders.extend(cache.as_ref().map(|cache| {
            reference("Cache", move |key: &K| {
                cache.try_get_or_insert_with(key, || key.body())
            })
        }));
        let keys = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            let distinct = if expects_hits {
                K::CAPACITY as u64 / 8
            } else {
                u64::MAX
            };
            (0..CALLS).map(|_| K::new(random.u64(..distinct))).collect()
        };
        track.race(
            &format!("{option}: {work}, {}", K::NAME),
            1,
            keys,
            &contenders,
        );
    }
    memo_core::clear_all();
}

/// Each line gives the rival, the attribute's options, and the builder's calls if it has them.
macro_rules! options {
    ($track:ident, $K:ty: $($name:literal $rival:ident ($($option:tt)*) $([$($call:tt)*])?;)*) => {$({
        #[memoize(capacity = <$K>::CAPACITY, $($option)*)]
        fn function(key: &$K) -> Result<<$K as Input>::Value, ()> {
            key.body()
        }
        let builder = None$(.or(Some(Cache::builder()$($call)*)))?;
        race::<$K>($track, $name, Rival::$rival, function, builder);
    })*};
}

macro_rules! all_options {
    ($track:ident, $K:ty) => {
        options! { $track, $K:
            "none" Plain () [];
            "max_weight" Plain (max_weight = 1 << 30, weigh = |_, _| 9) [.max_weight(1 << 30, |_, _| 9)];
            "cache_if" Plain (cache_if = |_| black_box(true)) [.cache_if(|_| black_box(true))];
            "bypass_if" Plain (bypass_if = black_box(false));
            "on_evict" Plain (on_evict = |_, _, cause| _ = black_box(cause))
                [.on_evict(|_, _, cause| _ = black_box(cause))];
            "error_ttl" Plain (error_ttl = HOUR) [.error_ttl(HOUR)];
            "max_wait" Plain (max_wait = HOUR) [.max_wait(HOUR)];
            "thread_local" Plain (thread_local);
            "policy = lru" Exact (policy = lru) [.policy(Policy::Lru)];
            "ttl" Timed (ttl = HOUR) [.ttl(HOUR)];
            "ttl by value" Timed (ttl = |_| HOUR) [.ttl_with(|_| HOUR)];
            "idle" Timed (idle = HOUR) [.idle(HOUR)];
            "refresh_after" Timed (refresh_after = HOUR) [.refresh_after(HOUR)];
            "stale_if_error" Timed (ttl = HOUR, stale_if_error = HOUR) [.ttl(HOUR).stale_if_error(HOUR)];
        }
        operations::<$K>($track);
    };
}

/// The operations that handles and `Cache` share.
fn operations<K: Input>(track: &mut Track) {
    let (cache, quick) = (
        Cache::new(K::CAPACITY),
        quick_cache::sync::Cache::new(K::CAPACITY),
    );
    let value = || K::new(0).body().unwrap();
    let (value, held) = (value(), K::CAPACITY as u64 / 2);
    for key in (0..held).map(K::new) {
        cache.insert(key.clone(), value.clone());
        quick.insert(key, value.clone());
    }
    let mut race = |name: &str, first: u64, contenders: [Contender<K>; 2]| {
        let keys = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            (0..CALLS)
                .map(|_| K::new(first + random.u64(..held)))
                .collect()
        };
        track.race(&format!("{name}, {}", K::NAME), 1, keys, &contenders);
    };
    let rival = "quick_cache";
    race(
        "peek",
        0,
        [
            ours(|key| cache.peek(key)),
            peer(rival, |key| quick.peek(key)),
        ],
    );
    race(
        "get, absent",
        held,
        [
            ours(|key| cache.get(key)),
            peer(rival, |key| quick.get(key)),
        ],
    );
    let removals = [
        ours(|key| cache.invalidate(key)),
        peer(rival, |key| quick.remove(key)),
    ];
    race("invalidate, absent", held, removals);
    let put = |key: &K| cache.insert(key.clone(), value.clone());
    let put_quick = |key: &K| quick.insert(key.clone(), value.clone());
    race("insert, present", 0, [ours(put), peer(rival, put_quick)]);
    let cycles = [
        ours(|key| (cache.invalidate(key), put(key))),
        peer(rival, |key| (quick.remove(key), put_quick(key))),
    ];
    race("invalidate and insert", 0, cycles);
}

pub fn run(track: &mut Track) {
    all_options!(track, (u32, char));
    all_options!(track, String);
}
