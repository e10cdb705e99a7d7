//! What the functions of a `handle` forward to.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;

use super::local::Local;
use super::registry::clear_together;
use super::site::Site;
use crate::cache::dependency::Sources;
use crate::cache::engine::{Change, Engine};
use crate::cache::erased::same;
use crate::cache::outcome::Outcome;
use crate::cache::{Entry, Stats, erase_predicate};
use crate::key::query::Query;

/// The caches of all of a function's instantiations.
pub struct FunctionHandle(pub &'static Site);

impl FunctionHandle {
    pub fn invalidate_if<K: 'static, V: 'static>(
        &self,
        predicate: impl FnMut(&K, &V) -> bool,
    ) -> usize {
        self.invalidate_if_erased(&mut erase_predicate(predicate))
    }

    /// For a key whose type the macro cannot name.
    pub fn invalidate_if_any<V: 'static>(
        &self,
        mut predicate: impl FnMut(&dyn Any, &V) -> bool,
    ) -> usize {
        self.invalidate_if_erased(&mut |key, value| {
            (value.downcast_ref()).is_some_and(|value| predicate(key, value))
        })
    }

    fn invalidate_if_erased(&self, predicate: &mut dyn FnMut(&dyn Any, &dyn Any) -> bool) -> usize {
        let caches = self.0.caches();
        caches.map(|cache| cache.invalidate_if(predicate)).sum()
    }

    /// Those of the instantiations whose keys have this type.
    pub fn keys<K: 'static>(&self) -> impl Iterator<Item = K> + use<K> {
        let mut keys = Vec::new();
        for cache in self.0.caches().flat_map(|function| function.controls()) {
            cache.apply(Change::ListKeys(&mut keys));
        }
        keys.into_iter()
            .filter_map(|key| Some(*key.downcast().ok()?))
    }

    pub fn clear(&self) {
        clear_together(self.0.caches());
    }

    pub fn len(&self) -> usize {
        self.0.caches().map(|cache| cache.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn set_capacity(&self, capacity: usize) {
        self.0.set_initial_capacity(capacity);
        self.0
            .caches()
            .for_each(|cache| cache.set_capacity(capacity));
    }

    pub fn purge_expired(&self) -> usize {
        self.0.caches().map(|cache| cache.purge_expired()).sum()
    }

    pub fn stats(&self) -> Stats {
        self.0.caches().map(|cache| cache.stats()).sum()
    }

    pub fn reset_stats(&self) {
        self.0.caches().for_each(|cache| cache.reset_stats());
    }
}

/// One key in one instantiation's memory. A trait, since the macro cannot name the query's type.
pub trait KeyHandle<V> {
    fn peek(&self) -> Option<V>;
    fn peek_entry(&self) -> Option<Entry<V>>;
    fn update(&self, update: &mut dyn FnMut(Option<V>) -> V) -> V;
    fn insert(&self, value: V);
    fn invalidate(&self) -> bool;
}

struct QueryHandle<'a, Q> {
    engine: &'a Engine,
    query: &'a Q,
    /// What a new value depends on.
    sources: &'a dyn Fn() -> Sources,
    /// Under `thread_local`, the engine's link to the other threads.
    local: Option<&'a Local>,
}

/// The outcome is here for its type. Its bounds were checked before, so a mistake is not reported again.
pub fn with_key_handle<R, Q: Query, O: Outcome<R>, T>(
    engine: &Engine,
    query: &Q,
    _: &O,
    sources: &dyn Fn() -> Sources,
    local: Option<&Local>,
    operation: impl FnOnce(&dyn KeyHandle<O::Value>) -> T,
) -> T {
    operation(&QueryHandle {
        engine,
        query,
        sources,
        local,
    })
}

impl<Q: Query> QueryHandle<'_, Q> {
    fn invalidate_on_other_threads(&self) {
        if let Some(local) = self.local {
            local.invalidate_on_other_threads(self.query);
        }
    }
}

impl<Q: Query, V: Clone + 'static> KeyHandle<V> for QueryHandle<'_, Q> {
    fn peek(&self) -> Option<V> {
        self.engine.peek(self.query)
    }

    fn peek_entry(&self) -> Option<Entry<V>> {
        self.engine.peek_entry(self.query)
    }

    fn update(&self, update: &mut dyn FnMut(Option<V>) -> V) -> V {
        self.invalidate_on_other_threads();
        self.engine
            .update(self.query, update, &mut || (self.sources)())
    }

    fn insert(&self, value: V) {
        self.invalidate_on_other_threads();
        let (hash, sources) = (self.engine.hash(self.query), (self.sources)());
        self.engine
            .insert(hash, self.query.store(), value, same::<Q>, &sources);
    }

    fn invalidate(&self) -> bool {
        self.invalidate_on_other_threads();
        self.engine.invalidate(self.query)
    }
}
