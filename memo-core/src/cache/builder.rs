//! Setting a cache's options.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use once_cell::sync::OnceCell;

use super::erased::cast;
use super::expiry::{NEVER, nanos};
use super::options::Options;
use super::{Cause, Policy};
use crate::raw;

type Invariant<T> = PhantomData<fn(T) -> T>;

/// Sets up a [`Cache`](crate::Cache). Each method is the `#[memoize]` option of the same name.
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
    pub(crate) options: Options,
    types: Invariant<(K, V)>,
}

impl<K, V> Builder<K, V> {
    pub(crate) const fn new(capacity: Option<usize>) -> Self {
        Self {
            options: Options::new(capacity),
            types: PhantomData,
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
        self.options.settings.capacity = Some(entries);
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
    ) -> Self
    where
        K: 'static,
        V: 'static,
    {
        self.options.settings.max_weight = Some(limit.try_into().unwrap_or(0));
        self.options.hooks.weigh = Some(Arc::new(Box::new(move |key, value| {
            weigh(cast(key), cast(value)).try_into().unwrap_or(u64::MAX)
        })));
        self
    }

    /// Keeps only the computed values that pass the test. `insert` is not tested. A function that is
    /// given this cache applies its own `cache_if` only if there is none here.
    pub fn cache_if(mut self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self
    where
        V: 'static,
    {
        self.options.hooks.cache_if =
            OnceCell::with_value(Arc::new(Box::new(move |value| test(cast(value)))));
        self
    }

    /// Tests a value on each hit, with no lock held. One that fails is invalidated.
    pub fn valid_if(mut self, test: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self
    where
        V: 'static,
    {
        self.options.hooks.valid_if = Some(Arc::new(Box::new(move |value| test(cast(value)))));
        self
    }

    /// Chooses what a full cache drops.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.options.settings.policy = policy;
        self
    }

    /// Expires a value this long after it was stored.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        Self::needs_clock();
        (self.options.settings.ttl, self.options.hooks.ttl_of) = (nanos(ttl), None);
        self
    }

    /// Like [`ttl`](Self::ttl), with a time for each value.
    pub fn ttl_with(mut self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self
    where
        V: 'static,
    {
        Self::needs_clock();
        self.options.hooks.ttl_of = Some(Arc::new(Box::new(move |value| ttl(cast(value)))));
        self
    }

    /// Expires a value this long after its last use. It may go one kernel tick early, never late.
    pub fn idle(mut self, idle: Duration) -> Self {
        Self::needs_clock();
        self.options.settings.lifetimes.idle = nanos(idle);
        self
    }

    /// Past this age one caller recomputes a value, while the others get the current one at once.
    /// So does that caller, if it fails.
    pub fn refresh_after(mut self, age: Duration) -> Self {
        Self::needs_clock();
        self.options.hooks.refresh_after_of = None;
        self.options.settings.lifetimes.refresh_after = nanos(age);
        self
    }

    /// Like [`refresh_after`](Self::refresh_after), with an age for each value.
    pub fn refresh_after_with(
        mut self,
        age: impl Fn(&V) -> Duration + Send + Sync + 'static,
    ) -> Self
    where
        V: 'static,
    {
        Self::needs_clock();
        self.options.settings.lifetimes.refresh_after = NEVER;
        self.options.hooks.refresh_after_of =
            Some(Arc::new(Box::new(move |value| age(cast(value)))));
        self
    }

    /// Shortens each value's `ttl` and `refresh_after` by up to this part, spread evenly, so that
    /// values that are made together do not expire together.
    ///
    /// # Panics
    /// If the part is not from 0 to 1.
    pub fn jitter(mut self, part: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&part),
            "`jitter` is a part of a lifetime, from 0 to 1, and not {part}"
        );
        // Rounded down, so that it never takes more than was asked.
        self.options.settings.jitter = (part as f32).next_down().max(0.0);
        self
    }

    /// Gives one load of [`Cache::get_many_or_insert_with`](crate::Cache::get_many_or_insert_with) at most this many keys.
    ///
    /// # Panics
    /// If that is zero.
    pub fn max_batch(mut self, keys: usize) -> Self {
        assert!(keys > 0, "`max_batch` must be at least 1");
        self.options.settings.max_batch = keys;
        self
    }

    /// Makes a load of [`Cache::get_many_or_insert_with`](crate::Cache::get_many_or_insert_with) wait this long for the keys of other
    /// callers, or until it is full. The first caller's closure then loads them all.
    pub fn gather(mut self, time: Duration) -> Self {
        self.options.settings.gather = nanos(time);
        self
    }

    /// For this long past its expiry, the last good value takes the place of an `Err`.
    pub fn stale_if_error(mut self, grace: Duration) -> Self {
        Self::needs_clock();
        self.options.settings.lifetimes.stale_if_error = nanos(grace);
        self
    }

    /// Keeps an `Err` this long. That takes `E: Clone`, so it applies to
    /// [`Cache::try_get_or_insert_keeping_errors`](crate::Cache::try_get_or_insert_keeping_errors) and its async twin only. Beside
    /// [`stale_if_error`](Self::stale_if_error), any failure leaves the source alone this long, while
    /// there is an old value to serve.
    pub fn error_ttl(mut self, ttl: Duration) -> Self {
        Self::needs_clock();
        self.options.settings.error_ttl = nanos(ttl);
        self
    }

    /// Calls `listener` for each value that leaves, on the thread that removed it, outside all
    /// locks. Dropping the cache does not call it.
    pub fn on_evict(mut self, listener: impl Fn(&K, &V, Cause) + Send + Sync + 'static) -> Self
    where
        K: 'static,
        V: 'static,
    {
        self.options.hooks.on_evict = Some(Arc::new(Box::new(move |key, value, cause| {
            listener(cast(key), cast(value), cause)
        })));
        self
    }

    /// Waits at most this long for another caller's computation, then computes too.
    pub fn max_wait(mut self, limit: Duration) -> Self {
        self.options.settings.max_wait = Some(nanos(limit));
        self
    }

    /// Results that read this cache do not depend on it: they outlast its changes and deadlines.
    pub fn untracked(mut self) -> Self {
        self.options.settings.is_untracked = true;
        self
    }

    /// Names the cache in metrics and traces.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.options.settings.name = Some(name.as_ref().into());
        self
    }

    /// What the macro saw in the body, and no call could find out.
    #[doc(hidden)]
    pub fn __recurses_in_tasks(mut self) -> Self {
        self.options.settings.recurses_in_tasks = true;
        self
    }

    #[doc(hidden)]
    pub fn __split(mut self) -> Self {
        self.options.settings.is_split = true;
        self
    }

    #[doc(hidden)]
    pub fn __changeable(mut self) -> Self {
        self.options.settings.is_changeable = true;
        self
    }

    /// For a function's own cache, which nothing can change unless its options say so.
    pub(crate) fn for_function(mut self, heap: fn(&V) -> usize) -> Self
    where
        V: 'static,
    {
        self.options.settings.is_changeable = false;
        if const { std::mem::needs_drop::<V>() } {
            self.options.hooks.heap = Some(Arc::new(Box::new(move |value| heap(cast(value)))));
        }
        self
    }
}

impl<K, V> fmt::Debug for Builder<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.options.settings.name)
            .field("capacity", &self.options.settings.capacity)
            .field("max_weight", &self.options.settings.max_weight)
            .finish_non_exhaustive()
    }
}
