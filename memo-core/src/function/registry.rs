//! Every memoized function that has run.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::cache::Stats;
use crate::cache::counters::Counters;
use crate::cache::dependency::Registry;
use crate::cache::dependency::registry::Selection;
use crate::cache::engine::{Change, Engine, Paused, SharedControl};
use crate::scoped::Scoped;

static REGISTRY: Scoped<Mutex<Vec<FunctionCache>>> = Scoped::new();

/// In the order of their names.
pub(super) fn all() -> Vec<FunctionCache> {
    let mut caches = REGISTRY
        .get()
        .map(|all| all.lock().clone())
        .unwrap_or_default();
    caches.sort_by(|a, b| a.name().cmp(b.name()));
    caches
}

/// Empties the memory of every memoized function.
pub fn clear_all() {
    clear_together(all().into_iter());
}

/// One cache may be refilled from another that has yet to be cleared, so all are paused first.
pub(super) fn clear_together(functions: impl Iterator<Item = FunctionCache>) {
    let functions: Vec<_> = functions.collect();
    let caches: Vec<_> = functions.iter().flat_map(FunctionCache::controls).collect();
    let paused: Vec<_> = caches.iter().map(|cache| Paused::new(&**cache)).collect();
    caches
        .iter()
        .for_each(|cache| _ = cache.apply(Change::Clear));
    drop(paused);
    functions.iter().for_each(FunctionCache::change_shared_keys);
}

/// The cache of one memoized function, or of one instantiation of a generic one.
///
/// Under `thread_local` or `cache = self.field` it stands for all of the function's caches: counts
/// are sums, and changes apply to each.
#[derive(Clone)]
pub struct FunctionCache(Arc<RegisteredFunction>);

struct RegisteredFunction {
    name: String,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    live: Vec<Member>,
    /// The counts of caches that are gone.
    retired: Option<Box<Stats>>,
    /// From `set_capacity`, for caches yet to be made.
    capacity: Option<usize>,
    /// See `EngineSpec::sharing_keys`.
    shared_keys: Option<Arc<Registry>>,
}

struct Member {
    counters: Arc<Counters>,
    control: Weak<SharedControl>,
}

impl Members {
    /// Removes the members whose caches are gone, and keeps their counts.
    fn retire(&mut self) {
        let gone = self
            .live
            .extract_if(.., |member| Arc::strong_count(&member.counters) == 1);
        let gone = gone
            .filter_map(|member| Arc::into_inner(member.counters))
            .map(|counters| counters.since_reset());
        for stats in gone {
            let retired = self.retired.get_or_insert_default();
            **retired = [**retired, stats].into_iter().sum();
        }
    }
}

impl FunctionCache {
    pub(super) fn register(name: String, capacity: Option<usize>) -> Self {
        let members = Mutex::new(Members {
            capacity,
            ..Members::default()
        });
        let cache = Self(Arc::new(RegisteredFunction { name, members }));
        REGISTRY
            .get_or_init(Mutex::default)
            .lock()
            .push(cache.clone());
        cache
    }

    pub(super) fn add(&self, engine: &Engine, control: Weak<SharedControl>) {
        let mut members = self.0.members.lock();
        members.shared_keys = engine.shared_keys().cloned();
        if members.live.len() == members.live.capacity() {
            members.retire();
            // Room for as many again, so that retiring takes amortised constant time.
            let live = members.live.len();
            members.live.reserve_exact(live.max(1));
        }
        members.live.push(Member {
            counters: engine.counters.clone(),
            control: control.clone(),
        });
        let capacity = members.capacity;
        drop(members);
        if let Some((capacity, control)) = capacity.zip(control.upgrade()) {
            control.apply(Change::SetCapacity(capacity));
        }
    }

    pub(super) fn includes(&self, counters: &Arc<Counters>) -> bool {
        let members = self.0.members.lock();
        members
            .live
            .iter()
            .any(|member| Arc::ptr_eq(&member.counters, counters))
    }

    /// A copy, since a control may run user code.
    pub(super) fn controls(&self) -> Vec<Arc<SharedControl>> {
        self.0
            .members
            .lock()
            .live
            .iter()
            .filter_map(|member| member.control.upgrade())
            .collect()
    }

    pub(super) fn invalidate_if(
        &self,
        predicate: &mut dyn FnMut(&dyn Any, &dyn Any) -> bool,
    ) -> usize {
        let caches = self.controls().into_iter();
        let count = caches
            .map(|cache| cache.apply(Change::InvalidateIf(predicate)))
            .sum();
        self.change_shared_keys();
        count
    }

    /// Removes the dependents of values that other threads hold, or whose caches are gone.
    fn change_shared_keys(&self) {
        let keys = self.0.members.lock().shared_keys.clone();
        keys.inspect(|keys| keys.change(Selection::All, None));
    }

    /// The `name` option, or else the function's path.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The counts so far.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let members = self.0.members.lock();
        let counters: Vec<_> = members
            .live
            .iter()
            .map(|member| member.counters.clone())
            .collect();
        let retired = members.retired.as_deref().copied();
        drop(members);
        counters
            .iter()
            .map(|counters| counters.stats())
            .chain(retired)
            .sum()
    }

    /// See [`Cache::reset_stats`](crate::Cache::reset_stats).
    pub fn reset_stats(&self) {
        let mut members = self.0.members.lock();
        members.retired = None;
        members
            .live
            .iter()
            .for_each(|member| member.counters.reset());
    }

    /// How many entries are held.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0
            .members
            .lock()
            .live
            .iter()
            .map(|member| member.counters.len() as usize)
            .sum()
    }

    /// Whether [`len`](Self::len) is zero.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// See [`Cache::clear`](crate::Cache::clear).
    pub fn clear(&self) {
        clear_together([self.clone()].into_iter());
    }

    /// See [`Cache::set_capacity`](crate::Cache::set_capacity).
    pub fn set_capacity(&self, capacity: usize) {
        self.0.members.lock().capacity = Some(capacity);
        self.controls()
            .iter()
            .for_each(|cache| _ = cache.apply(Change::SetCapacity(capacity)));
    }

    /// See [`Cache::purge_expired`](crate::Cache::purge_expired).
    pub fn purge_expired(&self) -> usize {
        self.controls()
            .iter()
            .map(|cache| cache.apply(Change::PurgeExpired))
            .sum()
    }
}

impl fmt::Debug for FunctionCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionCache")
            .field("name", &self.name())
            .field("stats", &self.stats())
            .finish()
    }
}
