//! The registry as users read it.

use std::fmt;
use std::ops::Deref;

use super::registry::{self, FunctionCache};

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
    Caches(registry::all())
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
