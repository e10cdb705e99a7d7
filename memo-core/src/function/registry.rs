//! Every memoized function that has run.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Stats;
use crate::cache::engine::{Paused, SharedControl};
use crate::cache::meter::Meter;
use crate::scoped::Scoped;

static REGISTRY: Scoped<Mutex<Vec<FunctionCache>>> = Scoped::new();

/// Every memoized function that has run, sorted by name. It prints as a table.
///
/// ```
/// #[memo_core::memoize(name = "square")]
/// fn square(n: u64) -> u64 { n * n }
///
/// square(3);
/// square(3);
/// let caches = memo_core::caches();
/// assert_eq!(caches.find("square").unwrap().stats().hits, 1);
/// println!("{caches}");
/// ```
#[must_use]
pub fn caches() -> Caches {
    let mut caches = REGISTRY
        .get()
        .map(|all| all.lock().clone())
        .unwrap_or_default();
    caches.sort_by(|a, b| a.name().cmp(b.name()));
    Caches(caches)
}

/// Empties the memory of every memoized function.
pub fn clear_all() {
    let caches: Vec<_> = caches().iter().flat_map(FunctionCache::controls).collect();
    let _paused: Vec<_> = caches.iter().map(|cache| Paused::new(&**cache)).collect();
    caches.iter().for_each(|cache| cache.clear());
}

/// The cache of one memoized function, or of one instantiation of a generic one.
///
/// Under `thread_local` or `cache = self.field` it stands for all of the function's caches: counts
/// are sums, and changes apply to each.
#[derive(Clone)]
pub struct FunctionCache(Arc<Group>);

struct Group {
    name: String,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    live: Vec<Member>,
    /// The counts of caches that are gone.
    retired: Stats,
    /// From `set_capacity`, for caches yet to be made.
    capacity: Option<usize>,
}

struct Member {
    meter: Arc<Meter>,
    control: Weak<SharedControl>,
}

impl Members {
    /// Removes the members whose caches are gone, and keeps their counts.
    fn retire(&mut self) {
        let gone = self
            .live
            .extract_if(.., |member| Arc::strong_count(&member.meter) == 1);
        let gone = gone
            .filter_map(|member| Arc::into_inner(member.meter))
            .map(|meter| meter.totals());
        self.retired = gone.chain([self.retired]).sum();
    }
}

impl FunctionCache {
    pub(super) fn register(name: String, capacity: Option<usize>) -> Self {
        let members = Mutex::new(Members {
            capacity,
            ..Members::default()
        });
        let cache = Self(Arc::new(Group { name, members }));
        REGISTRY
            .get_or_init(Mutex::default)
            .lock()
            .push(cache.clone());
        cache
    }

    pub(super) fn add(&self, meter: &Arc<Meter>, control: Weak<SharedControl>) {
        let mut members = self.0.members.lock();
        if members.live.len() == members.live.capacity() {
            members.retire();
            // Room for as many again, so that retiring takes amortised constant time.
            let live = members.live.len();
            members.live.reserve_exact(live.max(1));
        }
        members.live.push(Member {
            meter: meter.clone(),
            control: control.clone(),
        });
        let capacity = members.capacity;
        drop(members);
        if let Some((capacity, control)) = capacity.zip(control.upgrade()) {
            control.set_capacity(capacity);
        }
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
        self.controls()
            .iter()
            .map(|cache| cache.invalidate_if(predicate))
            .sum()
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
        let meters: Vec<_> = members
            .live
            .iter()
            .map(|member| member.meter.clone())
            .collect();
        let retired = members.retired;
        drop(members);
        meters
            .iter()
            .map(|meter| meter.stats())
            .chain([retired])
            .sum()
    }

    /// How many entries are held.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0
            .members
            .lock()
            .live
            .iter()
            .map(|member| member.meter.len() as usize)
            .sum()
    }

    /// Whether [`len`](Self::len) is zero.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// See [`Cache::clear`](crate::Cache::clear).
    pub fn clear(&self) {
        self.controls().iter().for_each(|cache| cache.clear());
    }

    /// See [`Cache::set_capacity`](crate::Cache::set_capacity).
    pub fn set_capacity(&self, capacity: usize) {
        self.0.members.lock().capacity = Some(capacity);
        self.controls()
            .iter()
            .for_each(|cache| cache.set_capacity(capacity));
    }

    /// See [`Cache::purge_expired`](crate::Cache::purge_expired).
    pub fn purge_expired(&self) -> usize {
        self.controls()
            .iter()
            .map(|cache| cache.purge_expired())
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

/// What [`caches`] returns: a slice of [`FunctionCache`] that prints as a table.
#[derive(Clone, Debug)]
pub struct Caches(Vec<FunctionCache>);

impl Caches {
    /// The first cache with this name, or else the first whose path ends with it.
    #[must_use]
    pub fn find(&self, name: &str) -> Option<&FunctionCache> {
        let suffix = format!("::{name}");
        let exact = self.iter().find(|cache| cache.name() == name);
        exact.or_else(|| self.iter().find(|cache| cache.name().ends_with(&suffix)))
    }
}

impl Deref for Caches {
    type Target = [FunctionCache];

    fn deref(&self) -> &[FunctionCache] {
        &self.0
    }
}

impl IntoIterator for Caches {
    type Item = FunctionCache;
    type IntoIter = std::vec::IntoIter<FunctionCache>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Caches {
    type Item = &'a FunctionCache;
    type IntoIter = std::slice::Iter<'a, FunctionCache>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Caches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = [
            "cache",
            "hits",
            "misses",
            "waits",
            "hit ratio",
            "entries",
            "weight",
            "evicted",
            "expired",
            "computing",
            "saved",
            "store hits",
            "store errors",
        ];
        let row = |cache: &FunctionCache| {
            let stats = cache.stats();
            [
                cache.name().to_owned(),
                stats.hits.to_string(),
                stats.misses.to_string(),
                stats.waits.to_string(),
                format!("{:.1}%", stats.hit_ratio() * 100.0),
                stats.entries.to_string(),
                stats.weight.to_string(),
                stats.evictions.to_string(),
                stats.expirations.to_string(),
                format!("{:.1?}", stats.time_computing),
                format!("{:.1?}", stats.time_saved),
                stats.store_hits.to_string(),
                stats.store_errors.to_string(),
            ]
        };
        let rows: Vec<_> = [heading.map(String::from)]
            .into_iter()
            .chain(self.iter().map(row))
            .collect();
        let uses_a_store = rows[1..].iter().any(|row| row[11..] != ["0", "0"]);
        let shown = if uses_a_store { 13 } else { 11 };
        let widths: [usize; 13] = std::array::from_fn(|column| {
            rows.iter()
                .map(|row| row[column].chars().count())
                .max()
                .unwrap_or(0)
        });
        for (number, row) in rows.iter().enumerate() {
            let separator = if number == 0 { "" } else { "\n" };
            write!(f, "{separator}{:<1$}", row[0], widths[0])?;
            for (cell, width) in row.iter().zip(widths).take(shown).skip(1) {
                write!(f, "  {cell:>width$}")?;
            }
        }
        Ok(())
    }
}
