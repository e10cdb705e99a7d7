//! The timed rows.

use std::borrow::Borrow;
use std::hash::Hash;

use parking_lot::Mutex;

pub mod hits;
pub mod misses;
pub mod options;
pub mod shapes;
pub mod sizes;
pub mod wide;

const CAPACITY: usize = 16_384;
/// So few that every call hits.
const HOT_KEYS: u64 = 4096;
const CALLS: usize = 300_000;

/// The work that is cached. It is trivial, so that only the cache is timed.
fn body(key: u64) -> u64 {
    key.wrapping_mul(3)
}

/// Draws ranks below `distinct` with a chance close to 1/rank.
fn zipf(distinct: u64, calls: usize) -> impl Fn(u64) -> Vec<u64> {
    move |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..calls)
            .map(|_| ((distinct + 1) as f64).powf(random.f64()) as u64 - 1)
            .collect()
    }
}

/// Keys that no other round or thread has.
fn fresh(calls: usize) -> impl Fn(u64) -> Vec<u64> {
    move |seed| {
        (0..calls as u64)
            .map(|call| (seed + 1) << 32 | call)
            .collect()
    }
}

/// `Mutex<LruCache>` as it is commonly written: the lock is not held while the body runs.
struct LockedLru<K, V>(Mutex<lru::LruCache<K, V>>);

impl<K: Hash + Eq, V: Clone> LockedLru<K, V> {
    fn new(capacity: usize) -> Self {
        Self(Mutex::new(lru::LruCache::new(capacity.try_into().unwrap())))
    }

    fn call<Q>(&self, key: &Q, body: impl FnOnce() -> V) -> V
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        if let Some(value) = self.0.lock().get(key) {
            return value.clone();
        }
        let value = body();
        self.0.lock().put(key.to_owned(), value.clone());
        value
    }
}

/// quick_cache by its fastest way to a hit, `get`, with single flight behind it.
struct Quick<K, V>(quick_cache::sync::Cache<K, V>);

impl<K: Hash + Eq + Clone, V: Clone> Quick<K, V> {
    fn new(capacity: usize) -> Self {
        Self(quick_cache::sync::Cache::new(capacity))
    }

    fn call<Q>(&self, key: &Q, body: impl FnOnce() -> V) -> V
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        self.0
            .get(key)
            .unwrap_or_else(|| self.single_flight(key, body))
    }

    /// Quicker than `call` when many calls miss.
    fn single_flight<Q>(&self, key: &Q, body: impl FnOnce() -> V) -> V
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        let Ok(value) = self
            .0
            .get_or_insert_with(key, || Ok::<_, std::convert::Infallible>(body()));
        value
    }
}

/// Declares the same `u64 -> u64` function under each macro, with a cache of [`CAPACITY`].
macro_rules! macro_functions {
    () => {
        #[memo_core::memoize(capacity = CAPACITY)]
        fn with_memo(key: u64) -> u64 {
            body(key)
        }
        #[cached::cached(max_size = 16_384)]
        fn with_cached(key: u64) -> u64 {
            body(key)
        }
        #[cached::cached(max_size = 16_384, sync_writes = "by_key")]
        fn with_cached_by_key(key: u64) -> u64 {
            body(key)
        }
        #[cached::concurrent_cached(max_size = 16_384)]
        fn with_concurrent_cached(key: u64) -> u64 {
            body(key)
        }
        #[memoize::memoize(SharedCache, Capacity: 16_384)]
        fn with_memoize(key: u64) -> u64 {
            body(key)
        }
    };
}
use macro_functions;
