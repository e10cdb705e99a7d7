//! A cache's options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::expiry::{Lifetimes, NEVER, nanos};
use super::{Cache, Policy};
use crate::raw;

/// Why an entry left its cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// It made room under `capacity` or `max_weight`.
    Evicted,
    /// Its `ttl` or `idle` time ran out.
    Expired,
    /// `invalidate` or `invalidate_if` removed it.
    Invalidated,
    /// A newer result took its place.
    Replaced,
    /// `clear` removed it.
    Cleared,
}

type Weigher<K, V> = Arc<dyn Fn(&K, &V) -> u64 + Send + Sync>;
type TimeToLive<V> = Arc<dyn Fn(&V) -> Duration + Send + Sync>;
type Filter<V> = Arc<dyn Fn(&V) -> bool + Send + Sync>;
type Listener<K, V> = Arc<dyn Fn(&K, &V, Cause) + Send + Sync>;

/// The user's closures.
pub(super) struct Hooks<K, V> {
    pub weigh: Option<Weigher<K, V>>,
    pub ttl_of: Option<TimeToLive<V>>,
    pub on_evict: Option<Listener<K, V>>,
    /// A function may set it on a cache that is already in use.
    pub cache_if: OnceCell<Filter<V>>,
    /// The bytes that a value owns, where the macro could see its type.
    pub heap: Option<fn(&V) -> usize>,
}

/// The options that do not depend on the types of keys and values.
#[derive(Clone)]
pub(super) struct Settings {
    pub lifetimes: Lifetimes,
    pub ttl: u64,
    pub error_ttl: u64,
    pub capacity: Option<usize>,
    pub max_weight: Option<u64>,
    pub max_wait: Option<u64>,
    pub policy: Policy,
    pub name: Option<Arc<str>>,
    pub recurses_in_tasks: bool,
}

/// Sets up a [`Cache`]. Each method is the `#[memoize]` option of the same name.
///
/// ```
/// use memo_core::Cache;
/// use std::time::Duration;
///
/// let pages = Cache::<String, Vec<u8>>::builder()
///     .max_weight(64 << 20, |url, body| url.len() + body.len())
///     .ttl(Duration::from_secs(300))
///     .build();
/// pages.insert("/".to_owned(), vec![0; 99]);
/// assert_eq!(pages.stats().weight, 100);
/// ```
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<K, V> {
    pub(super) settings: Settings,
    pub(super) hooks: Hooks<K, V>,
}

impl<K, V> Builder<K, V> {
    pub(crate) const fn new(capacity: Option<usize>) -> Self {
        let settings = Settings {
            lifetimes: Lifetimes::UNLIMITED,
            ttl: NEVER,
            error_ttl: 0,
            capacity,
            max_weight: None,
            max_wait: None,
            policy: Policy::Adaptive,
            name: None,
            recurses_in_tasks: false,
        };
        Self {
            settings,
            hooks: Hooks {
                weigh: None,
                ttl_of: None,
                on_evict: None,
                cache_if: OnceCell::new(),
                heap: None,
            },
        }
    }

    /// Fails the build of a program whose entries should expire and never would. Being generic,
    /// it is checked only where it is used.
    fn needs_clock() {
        const {
            assert!(
                raw::HAS_CLOCK,
                "expiry needs a clock: on this target, turn on the `js` feature of memo-core"
            );
        }
    }

    /// Holds at most this many entries. Zero keeps nothing.
    ///
    /// With no stated bound a cache holds 10,000, and a recursion may hold more, within
    /// [`set_recursion_budget`](crate::set_recursion_budget).
    pub fn capacity(mut self, entries: usize) -> Self {
        self.settings.capacity = Some(entries);
        self
    }

    /// Never evicts for lack of room.
    pub fn unbounded(self) -> Self {
        self.capacity(usize::MAX)
    }

    /// Bounds the sum of `weigh` over all entries, in place of the default bound on their number.
    /// An entry weighs at least 1. One that is heavier than the limit is returned but not kept.
    pub fn max_weight<W: TryInto<u64>>(
        mut self,
        limit: W,
        weigh: impl Fn(&K, &V) -> W + Send + Sync + 'static,
    ) -> Self {
        self.settings.max_weight = Some(limit.try_into().unwrap_or(0));
        self.hooks.weigh = Some(Arc::new(move |key, value| {
            weigh(key, value).try_into().unwrap_or(u64::MAX)
        }));
        self
    }

    /// Keeps only the computed values that pass the test. `insert` is not tested. A function that is
    /// given this cache applies its own `cache_if` only if there is none here.
    pub fn cache_if(mut self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.cache_if = OnceCell::with_value(Arc::new(test));
        self
    }

    /// Chooses what a full cache drops.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self
    }

    /// Expires a value this long after it was stored.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        Self::needs_clock();
        (self.settings.ttl, self.hooks.ttl_of) = (nanos(ttl), None);
        self
    }

    /// Like [`ttl`](Self::ttl), with a time for each value.
    pub fn ttl_with(mut self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        Self::needs_clock();
        self.hooks.ttl_of = Some(Arc::new(ttl));
        self
    }

    /// Expires a value this long after its last use. It may go one kernel tick early, never late.
    pub fn idle(mut self, idle: Duration) -> Self {
        Self::needs_clock();
        self.settings.lifetimes.idle = nanos(idle);
        self
    }

    /// Past this age one caller recomputes a value, while the others get the current one at once.
    /// So does that caller, if it fails.
    pub fn refresh_after(mut self, age: Duration) -> Self {
        Self::needs_clock();
        self.settings.lifetimes.refresh_after = nanos(age);
        self
    }

    /// For this long past its expiry, the last good value takes the place of an `Err`.
    pub fn stale_if_error(mut self, grace: Duration) -> Self {
        Self::needs_clock();
        self.settings.lifetimes.stale_if_error = nanos(grace);
        self
    }

    /// Keeps an `Err` this long. That takes `E: Clone`, so it applies to
    /// [`Cache::try_get_or_insert_keeping_errors`] and its async twin only.
    pub fn error_ttl(mut self, ttl: Duration) -> Self {
        Self::needs_clock();
        self.settings.error_ttl = nanos(ttl);
        self
    }

    /// Calls `listener` for each value that leaves, on the thread that removed it, outside all
    /// locks. Dropping the cache does not call it.
    pub fn on_evict(mut self, listener: impl Fn(&K, &V, Cause) + Send + Sync + 'static) -> Self {
        self.hooks.on_evict = Some(Arc::new(listener));
        self
    }

    /// Waits at most this long for another caller's computation, then computes too.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.settings.max_wait = Some(nanos(limit));
        self
    }

    /// Names the cache in metrics and traces.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.settings.name = Some(name.as_ref().into());
        self
    }

    /// What the macro saw in the body, and no call could find out.
    #[doc(hidden)]
    pub fn __recurses_in_tasks(mut self) -> Self {
        self.settings.recurses_in_tasks = true;
        self
    }

    pub(crate) fn with_heap(mut self, heap: fn(&V) -> usize) -> Self {
        self.hooks.heap = Some(heap);
        self
    }

    pub(crate) fn given_name(&self) -> Option<&str> {
        self.settings.name.as_deref()
    }

    /// Makes the cache. It allocates nothing until it is used.
    pub fn build(self) -> Cache<K, V> {
        Cache::with_options(self)
    }
}

impl<K, V> Clone for Hooks<K, V> {
    fn clone(&self) -> Self {
        Self {
            weigh: self.weigh.clone(),
            ttl_of: self.ttl_of.clone(),
            on_evict: self.on_evict.clone(),
            cache_if: self.cache_if.clone(),
            heap: self.heap,
        }
    }
}

impl<K, V> fmt::Debug for Builder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.settings.name)
            .field("capacity", &self.settings.capacity)
            .field("max_weight", &self.settings.max_weight)
            .finish_non_exhaustive()
    }
}
