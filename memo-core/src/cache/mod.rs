//! The in-memory cache, and its face for use by hand.

use std::any::Any;
use std::borrow::Borrow;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::key::Key;
use crate::key::parts::{ByParts, KeyParts};
use crate::key::query::{Borrows, Part, Shaped};
use crate::key::shape::Whole;
use crate::scoped::Scoped;
pub use builder::Builder;
pub use cause::Cause;
use engine::{CallMode, Change, Control, Engine, Start};
pub use entry::Entry;
use erased::{Types, cast, copy};
pub use items::ItemMap;
pub(crate) use options::Options;
pub use outcome::Status;
use outcome::{Fallible, Outcome, Plain, SharesErrors};
pub use policy::Policy;
pub use stats::Stats;

mod batch;
mod bounds;
pub(crate) mod budget;
mod builder;
mod cause;
mod control;
pub(crate) mod counters;
pub(crate) mod counts;
pub(crate) mod dependency;
pub(crate) mod engine;
mod entry;
pub(crate) mod erased;
pub(crate) mod expiry;
mod hash;
pub(crate) mod heap;
pub(crate) mod items;
pub(crate) mod load;
#[cfg(feature = "metrics")]
mod metrics;
mod options;
pub(crate) mod outcome;
mod policy;
mod stats;
mod table;
mod telemetry;

/// A thread-safe, bounded cache: the engine behind [`#[memoize]`](crate::memoize), by hand.
///
/// Values are cloned out, so put large ones in an `Arc`. The cache itself is not `Clone`; share it
/// by reference, in an `Arc` or as a `static`.
///
/// ```
/// use memo_core::Cache;
///
/// static LENGTHS: Cache<String, usize> = Cache::new(1_000);
///
/// assert_eq!(LENGTHS.get_or_insert_with("hello", || 5), 5);
/// assert_eq!(LENGTHS.get("hello"), Some(5));
/// LENGTHS.invalidate("hello");
/// assert!(LENGTHS.is_empty());
/// ```
///
/// # Panics
/// A key's `Eq` and `Clone` and a value's `Clone` may run under a lock, and should not block.
/// From there, lookups in any cache find nothing and keep nothing, and changing one panics.
pub struct Cache<K, V> {
    engine: Scoped<Arc<Engine>>,
    builder: Builder<K, V>,
}

// A panic in user code leaves the cache whole.
impl<K, V> UnwindSafe for Cache<K, V> {}
impl<K, V> RefUnwindSafe for Cache<K, V> {}

impl<K, V> Cache<K, V> {
    /// A cache of at most `capacity` entries. It allocates nothing until it is used.
    #[must_use]
    pub const fn new(capacity: usize) -> Self {
        Self::with_options(Builder::new(Some(capacity)))
    }

    /// Starts from the defaults of `#[memoize]`.
    pub const fn builder() -> Builder<K, V> {
        Builder::new(None)
    }

    const fn with_options(builder: Builder<K, V>) -> Self {
        Self {
            engine: Scoped::new(),
            builder,
        }
    }

    /// How many entries are held, including expired ones that are not yet reclaimed.
    pub fn len(&self) -> usize {
        self.engine
            .get()
            .map_or(0, |engine| engine.counters.len() as usize)
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The counts so far.
    pub fn stats(&self) -> Stats {
        self.engine
            .get()
            .map(|engine| engine.counters.stats())
            .unwrap_or_default()
    }

    /// Starts the counts afresh. Metrics go on from where they were.
    pub fn reset_stats(&self) {
        self.engine.get().inspect(|engine| engine.counters.reset());
    }
}

impl<K, V> Builder<K, V> {
    /// Makes the cache. It allocates nothing until it is used.
    pub fn build(self) -> Cache<K, V> {
        Cache::with_options(self)
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        (self.engine).get_or_init(|| Engine::shared(&self.builder.options, Types::of::<K, V>()))
    }
}

/// Declares a way to get or compute a value, for threads and for tasks.
macro_rules! get_or_compute {
    ($(#[$docs:meta])* fn $name:ident, $name_async:ident<$($E:ident: [$($bound:tt)*])?> -> $R:ty, $outcome:expr) => {
        $(#[$docs])*
        #[inline]
        pub fn $name<Q, M $(, $E: $($bound)*)?>(&self, key: &Q, compute: impl FnOnce() -> $R) -> $R
        where
            Q: Key<M> + ToOwned<Owned = K> + ?Sized,
        {
            self.call(key, &$outcome, compute).0
        }

        #[doc = concat!("Like [`", stringify!($name), "`](Self::", stringify!($name), "), on any async runtime.")]
        /// If this future is dropped while it computes, a waiter takes over.
        #[inline]
        pub async fn $name_async<Q, M $(, $E: $($bound)*)?, F>(&self, key: &Q, compute: impl FnOnce() -> F) -> $R
        where
            Q: Key<M> + ToOwned<Owned = K> + ?Sized,
            F: Future<Output = $R>,
        {
            let (engine, query) = (self.engine(), &Part::<Q, Shaped<Whole<M>>>::new(key));
            let no_hit = match engine.try_hit::<true, _, V>(query) {
                Ok(value) => return $outcome.wrap(value),
                Err(no_hit) => no_hit,
            };
            let task = match engine.start(CallMode::Wait, no_hit, query, &$outcome) {
                Start::Done((result, _)) => return result,
                Start::Miss(ref mut miss) => miss.take_task(),
            };
            task.run($outcome, async move { compute().await }).await.0
        }
    };
}

impl<K: Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// A copy of the key's value, unless it has expired. It never waits for a computation.
    ///
    /// To borrow the parts of a tuple, use [`get_by_parts`](Self::get_by_parts).
    #[inline]
    pub fn get<Q: Key<M> + ?Sized, M>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.engine().get(&Part::<Q, Borrows<K, M>>::new(key))
    }

    /// Like [`get`](Self::get), but it counts as no use: not for statistics, eviction or `idle`.
    pub fn peek<Q: Key<M> + ?Sized, M>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.engine().peek(&Part::<Q, Borrows<K, M>>::new(key))
    }

    /// Like [`peek`](Self::peek), with the value's age and the time that it has left.
    pub fn peek_entry<Q: Key<M> + ?Sized, M>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
    {
        self.engine()
            .peek_entry(&Part::<Q, Borrows<K, M>>::new(key))
    }

    get_or_compute! {
        /// The key's value, computed and stored if need be. Concurrent callers of one key share one
        /// run. The key is copied only on a miss.
        fn get_or_insert_with, get_or_insert_with_async<> -> V, Plain
    }

    get_or_compute! {
        /// Like [`get_or_insert_with`](Self::get_or_insert_with) for work that can fail.
        ///
        /// # Errors
        /// Whatever `compute` returns. An error is not kept, and those who waited for it compute
        /// side by side.
        fn try_get_or_insert_with, try_get_or_insert_with_async<E: [Sized]> -> Result<V, E>, Fallible
    }

    get_or_compute! {
        /// Like [`try_get_or_insert_with`](Self::try_get_or_insert_with), and keeps an error for the
        /// cache's [`error_ttl`](Builder::error_ttl). Those who waited get the error even without one.
        ///
        /// # Errors
        /// What `compute` returns, or returned lately.
        fn try_get_or_insert_keeping_errors, try_get_or_insert_keeping_errors_async<E: [Clone + Send + Sync + 'static]> -> Result<V, E>, SharesErrors::<true>
    }

    /// Like [`get_or_insert_with`](Self::get_or_insert_with), and says where the value came from.
    pub fn with_status<Q, M>(&self, key: &Q, compute: impl FnOnce() -> V) -> (V, Status)
    where
        Q: Key<M> + ToOwned<Owned = K> + ?Sized,
    {
        self.call(key, &Plain, compute)
    }

    #[inline]
    fn call<Q, M, R>(
        &self,
        key: &Q,
        outcome: &impl Outcome<R, Value = V>,
        compute: impl FnOnce() -> R,
    ) -> (R, Status)
    where
        Q: Key<M> + ToOwned<Owned = K> + ?Sized,
    {
        let (engine, query) = (self.engine(), &Part::<Q, Shaped<Whole<M>>>::new(key));
        match engine.try_hit::<true, _, V>(query) {
            Ok(value) => (outcome.wrap(value), Status::Hit),
            Err(no_hit) => engine
                .start(CallMode::WaitOnThread, no_hit, query, outcome)
                .or_run(outcome, compute),
        }
    }

    /// Computes and stores a new value. Until it is done, other callers get the old one.
    pub fn refresh<Q, M>(&self, key: &Q, compute: impl FnOnce() -> V) -> V
    where
        Q: Key<M> + ToOwned<Owned = K> + ?Sized,
    {
        self.engine()
            .start_refresh(&Part::<Q, Shaped<Whole<M>>>::new(key), &Plain)
            .or_run(&Plain, compute)
            .0
    }

    /// Stores a value. A computation that is running for the key will not overwrite it.
    pub fn insert<M>(&self, key: K, value: V)
    where
        K: Key<M>,
    {
        let engine = self.engine();
        engine.insert(
            engine.hash(&Part::<K, Borrows<K, M>>::new(&key)),
            key,
            value,
            |a, b| cast::<K>(a).same_key(cast(b)),
            &dependency::Sources::NONE,
        );
    }

    /// Stores and returns what `update` makes of the key's value, or of `None`.
    ///
    /// No lock is held meanwhile. If the key changes before the new value is stored, `update` is
    /// called again, so concurrent updates are never lost.
    ///
    /// ```
    /// let visits = memo_core::Cache::<String, u32>::new(100);
    /// visits.update("/", |old| old.unwrap_or(0) + 1);
    /// assert_eq!(visits.update("/", |old| old.unwrap_or(0) + 1), 2);
    /// ```
    ///
    /// # Panics
    /// If it is called while this thread is computing or updating the same key.
    pub fn update<Q, M>(&self, key: &Q, update: impl FnMut(Option<V>) -> V) -> V
    where
        Q: Key<M> + ToOwned<Owned = K> + ?Sized,
    {
        let query = &Part::<Q, Shaped<Whole<M>>>::new(key);
        self.engine()
            .update(query, update, &mut || dependency::Sources::NONE)
    }

    /// Removes the key's entry, and says whether it had a value. The result of a computation that
    /// is running for the key will not be stored.
    pub fn invalidate<Q: Key<M> + ?Sized, M>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.engine()
            .invalidate(&Part::<Q, Borrows<K, M>>::new(key))
    }

    /// Removes the values that `predicate` picks, and counts them. Kept errors go too.
    ///
    /// The predicate gets copies, with no lock held, and may see a value twice. A computation that
    /// is running has no value to test yet, so this waits up to a second for it, and otherwise keeps
    /// its result from being stored. It does not wait inside a body, or on a thread that runs tasks.
    pub fn invalidate_if(&self, predicate: impl FnMut(&K, &V) -> bool) -> usize
    where
        K: Clone,
    {
        let engine = self.engine();
        engine.copy_with([copy::<K>, copy::<V>]);
        engine.apply(Change::InvalidateIf(&mut erase_predicate(predicate)))
    }

    /// Removes everything, and frees the memory. No computation that is running will be stored.
    pub fn clear(&self) {
        self.engine().apply(Change::Clear);
    }

    /// The bound on entries, if there is one.
    pub fn capacity(&self) -> Option<usize> {
        self.engine().capacity()
    }

    /// Sets an exact bound on entries, and evicts down to it.
    pub fn set_capacity(&self, capacity: usize) {
        self.engine().set_capacity(capacity);
    }

    /// Drops all expired entries now, and counts them. Other traffic does so a little at a time.
    pub fn purge_expired(&self) -> usize {
        self.engine().purge_expired()
    }

    /// Copies of the entries that have not expired, in no particular order. No lock is held between
    /// items, and changes made meanwhile may or may not show.
    pub fn iter(&self) -> impl Iterator<Item = (K, V)>
    where
        K: Clone,
    {
        (self.engine()).list(|key, value| (cast::<K>(key).clone(), cast::<V>(value).clone()))
    }

    /// The keys of [`iter`](Self::iter), with no value copied.
    pub fn keys(&self) -> impl Iterator<Item = K>
    where
        K: Clone,
    {
        self.engine().list(|key, _| cast::<K>(key).clone())
    }
}

// Apart from `get`, where a second form of tuple would stop `get(&("a".into(), 1))` from inferring.
impl<K: Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// Like [`get`](Self::get) for a key that is a tuple, any part of which may be borrowed.
    ///
    /// ```
    /// let rates = memo_core::Cache::new(10);
    /// rates.insert((String::from("EUR"), 2024), 1.25);
    /// assert_eq!(rates.get_by_parts(&("EUR", 2024)), Some(1.25));
    /// ```
    #[inline]
    pub fn get_by_parts<Q: KeyParts<K, M>, M>(&self, key: &Q) -> Option<V> {
        self.engine().get(&ByParts::new(key))
    }

    /// Like [`peek`](Self::peek), with a key as for [`get_by_parts`](Self::get_by_parts).
    pub fn peek_by_parts<Q: KeyParts<K, M>, M>(&self, key: &Q) -> Option<V> {
        self.engine().peek(&ByParts::new(key))
    }

    /// Like [`invalidate`](Self::invalidate), with a key as for [`get_by_parts`](Self::get_by_parts).
    pub fn invalidate_by_parts<Q: KeyParts<K, M>, M>(&self, key: &Q) -> bool {
        self.engine().invalidate(&ByParts::new(key))
    }
}

/// A predicate for an engine of any types. It picks nothing from a cache of other types.
pub(crate) fn erase_predicate<K: 'static, V: 'static>(
    mut predicate: impl FnMut(&K, &V) -> bool,
) -> impl FnMut(&dyn Any, &dyn Any) -> bool {
    move |key, value| {
        key.downcast_ref()
            .zip(value.downcast_ref())
            .is_some_and(|(key, value)| predicate(key, value))
    }
}

/// The defaults of `#[memoize]`.
impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self::builder().build()
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
