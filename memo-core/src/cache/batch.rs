//! Batches by hand.

use std::any::TypeId;
use std::convert::Infallible;

use super::Cache;
use super::engine::{Batch, CallMode};
use super::items::ItemMap;
use super::outcome::{Absence, Outcome, SharedError};
use crate::key::Key;
use crate::key::query::{Part, Shaped};
use crate::key::shape::Whole;

/// Keeps an item's value as it is, and its absence as an entry with no value.
struct Present;

impl<V: Clone + 'static, E> Outcome<Result<Option<V>, E>> for Present {
    type Value = V;

    #[inline]
    fn value<'a>(&self, result: &'a Result<Option<V>, E>) -> Option<&'a V> {
        result.as_ref().ok()?.as_ref()
    }
    #[inline]
    fn wrap(&self, value: V) -> Result<Option<V>, E> {
        Ok(Some(value))
    }
    fn error_type(&self) -> Option<TypeId> {
        Some(TypeId::of::<Absence>())
    }
    fn wrap_error(&self, _: &SharedError) -> Option<Result<Option<V>, E>> {
        Some(Ok(None))
    }
}

/// The loop of [`Batch`], for threads and for tasks.
macro_rules! get_many {
    ($cache:ident, $keys:ident, $wait:ident, $run:ident $(.$await:tt)?, |$missing:ident| $body:expr) => {{
        let mut batch = Batch::new($cache.engine(), $keys, CallMode::Wait);
        loop {
            if let Some((result, _)) = batch.advance(&Present, Part::<K, Shaped<Whole<M>>>::new) {
                break result;
            }
            batch.gather(&());
            if let Some((result, _)) = batch.$wait(&Present) $(.$await)? {
                break result;
            }
            if let Some($missing) = batch.items::<Vec<K>>() {
                let ran = batch.$run($body) $(.$await)?;
                if let Some((result, _)) = batch.finish(&Present, ran) {
                    break result;
                }
            }
        }
    }};
}

impl<K: Clone + Eq + Send + Sync + 'static, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// The values of many keys, with one call of `load` for those that are missing.
    ///
    /// `load` gets each missing key once. A key that it leaves out is remembered as absent, for the
    /// cache's fixed `ttl` if it has one; under [`ttl_with`](super::Builder::ttl_with) it is asked
    /// for again. Keys that another caller is loading are waited for, so `load` is called again if
    /// that caller fails. See also [`max_batch`](super::Builder::max_batch) and
    /// [`gather`](super::Builder::gather).
    ///
    /// ```
    /// use std::collections::HashMap;
    ///
    /// let squares = memo_core::Cache::new(100);
    /// squares.insert(2, 4);
    /// let found: HashMap<u32, u32> = squares.get_many_or_insert_with(&[2, 3], |missing| {
    ///     assert_eq!(missing, [3]);
    ///     missing.iter().map(|&n| (n, n * n)).collect()
    /// });
    /// assert_eq!(found, HashMap::from([(2, 4), (3, 9)]));
    /// ```
    pub fn get_many_or_insert_with<'k, Map, M>(
        &self,
        keys: impl IntoIterator<Item = &'k K>,
        mut load: impl FnMut(&[K]) -> Map,
    ) -> Map
    where
        K: Key<M>,
        Map: ItemMap<Key = K, Value = V>,
    {
        let Ok(found) =
            self.try_get_many_or_insert_with(keys, |keys| Ok::<_, Infallible>(load(keys)));
        found
    }

    /// Like [`get_many_or_insert_with`](Self::get_many_or_insert_with) for a load that can fail.
    ///
    /// # Errors
    /// Whatever `load` returns. None of the keys of that load is kept.
    pub fn try_get_many_or_insert_with<'k, Map, M, E>(
        &self,
        keys: impl IntoIterator<Item = &'k K>,
        mut load: impl FnMut(&[K]) -> Result<Map, E>,
    ) -> Result<Map, E>
    where
        K: Key<M>,
        Map: ItemMap<Key = K, Value = V>,
    {
        get_many!(self, keys, wait, run, |missing| || load(&missing))
    }

    /// Like [`get_many_or_insert_with`](Self::get_many_or_insert_with), on any async runtime.
    /// If this future is dropped while it loads, its waiters take over.
    pub async fn get_many_or_insert_with_async<'k, Map, M, F>(
        &self,
        keys: impl IntoIterator<Item = &'k K>,
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> Map
    where
        K: Key<M>,
        Map: ItemMap<Key = K, Value = V>,
        F: Future<Output = Map>,
    {
        let Ok(found): Result<Map, Infallible> =
            get_many!(self, keys, wait_async, run_async.await, |missing| async {
                Ok(load(missing).await)
            });
        found
    }

    /// Like [`try_get_many_or_insert_with`](Self::try_get_many_or_insert_with), on any async runtime.
    ///
    /// # Errors
    /// Whatever `load` returns. None of the keys of that load is kept.
    pub async fn try_get_many_or_insert_with_async<'k, Map, M, E, F>(
        &self,
        keys: impl IntoIterator<Item = &'k K>,
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> Result<Map, E>
    where
        K: Key<M>,
        Map: ItemMap<Key = K, Value = V>,
        F: Future<Output = Result<Map, E>>,
    {
        get_many!(self, keys, wait_async, run_async.await, |missing| async {
            load(missing).await
        })
    }
}
