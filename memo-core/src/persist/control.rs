//! A handle's operations on a persisted function. Each is a future, which a plain function's handle
//! passes to [`block`].
//!
//! Each changes the store, then tells other processes, then changes memory. In another order, a
//! reader could bring the old value back.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use super::entry::StoredEntry;
use super::function::Function;
use super::health::TIMEOUT;
use super::instance::{PersistedInstance, Serde, key_in};
use super::keyspace::Keyspace;
use super::local::LocalCache;
use super::log::Invalidation;
use super::manifest;
use super::task::Boxed;
use super::trim::{self, PAGE_SIZE};
use crate::cache::dependency::Sources;
use crate::cache::engine::{Engine, Life, Start, TierValue};
use crate::cache::expiry::nanos;
use crate::cache::outcome::SharedOutcome;
use crate::function::handle::FunctionHandle;
use crate::function::site::Site;
use crate::key::query::Query;
use crate::scoped::current_sandbox;
use crate::store::backend::{Expect, RecordId, Stored};
use crate::store::background::{block_here, spawn, unblock, within};
use crate::store::{Error, Owner, Record, State};

pub fn block<T>(operation: impl Future<Output = T>) -> T {
    block_here(operation)
}

impl Function {
    /// Unlike a call, this tries a store that was last seen failing. It blocks.
    fn keyspace_now(&'static self) -> Result<Arc<Keyspace>, Error> {
        match self.known_keyspace() {
            Some(Ok(keyspace)) => Ok(keyspace),
            _ => self.catch_up(),
        }
    }

    /// Changes one key's record and tells other processes. This blocks.
    fn change<T>(
        &'static self,
        name: &[u8],
        change: impl AsyncFn(&Keyspace, &RecordId) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let missed = |_: &Error| self.forget_dependents(Some(name));
        let mut keyspace = self.keyspace_now().inspect_err(missed)?;
        loop {
            let changed = block_here(change(&keyspace, &keyspace.id(name))).inspect_err(missed);
            let changed = changed.map_err(|error| self.failed(&self.writes, &keyspace, error))?;
            let current = self.publish(Invalidation::Key(name.into()))?;
            if current.position.generation == keyspace.position.generation {
                return Ok(changed);
            }
            // Another process had cleared the function, and this one had yet to hear.
            keyspace = current;
        }
    }
}

pub fn invalidate<Q: Query, V: Send + Sync>(
    engine: &'static Engine,
    query: &Q,
    instance: Option<&'static PersistedInstance<Q::Stored, V>>,
) -> Boxed<Result<bool, Error>> {
    let was_in_memory = engine.invalidate(query);
    let named = instance.map(|instance| (instance, instance.name(&query.store())));
    Box::pin(async move {
        let Some((instance, name)) = named else {
            return Ok(was_in_memory);
        };
        let function = instance.function;
        let removed = unblock(move || match name {
            Ok(name) => {
                let _change = function.begin_change();
                let removed =
                    function.change(&name, async |keyspace, id| keyspace.remove_any(id).await);
                instance.forget(&name);
                removed
            }
            // It was never stored, but other processes may have it in memory.
            Err(_) => function.publish(Invalidation::Local).map(|_| None),
        });
        let is_result = |record: Stored| record.state == State::Done;
        Ok(removed.await?.is_some_and(is_result) || was_in_memory)
    })
}

/// It takes a load, so that an invalidation while it writes keeps the value out of memory.
pub fn insert<R, Q: Query, O: SharedOutcome<R>>(
    engine: &'static Engine,
    query: &Q,
    outcome: &O,
    value: O::Value,
    sources: Sources,
    instance: Option<&'static PersistedInstance<Q::Stored, O::Value>>,
) -> Boxed<Result<(), Error>> {
    let (key, life) = (query.store(), Life::at_age(engine.ttl_of(&value), 0));
    let encoded = instance.map(|instance| (instance, instance.name(&key), instance.encode(&value)));
    let miss = match engine.start_refresh(query, outcome) {
        Start::Miss(miss) => Some(miss),
        Start::Done(_) => None,
    };
    let (started, backoff, node) = (Instant::now(), 0, sources.node.clone());
    let keep = move || {
        let life = Life::at_age(life.ttl, nanos(started.elapsed()));
        miss.is_some_and(|mut miss| {
            miss.answer_with(
                &key,
                TierValue {
                    value,
                    life,
                    backoff,
                    node,
                },
            )
            .1
        })
    };
    Box::pin(async move {
        let Some((instance, name, value)) = encoded else {
            keep();
            return Ok(());
        };
        unblock(move || {
            let _change = instance.function.begin_change();
            let stored = put(instance, &name, value, life, sources);
            if let (false, Ok(name)) = (keep(), name) {
                instance.forget(&name);
            }
            stored
        })
        .await
    })
}

fn put<K, V>(
    instance: &PersistedInstance<K, V>,
    name: &Result<Vec<u8>, Error>,
    value: Result<Vec<u8>, Error>,
    life: Life,
    sources: Sources,
) -> Result<(), Error> {
    let (function, lifetimes) = (instance.function, instance.engine.tier_options().lifetimes);
    let key = match name {
        Ok(key) => key,
        Err(error) => {
            return function
                .publish(Invalidation::Local)
                .and(Err(error.clone()));
        }
    };
    let manifest = block_here(manifest::of_run(function, sources));
    let manifest = manifest.map_err(|reason| reason.failure(function));
    // If the value cannot be stored, the one that it replaces must still go.
    function.change(key, async |keyspace, id| {
        let manifest = match &manifest {
            Ok(manifest) => manifest,
            Err(failure) => {
                return keyspace
                    .remove_any(id)
                    .await
                    .map(|_| failure.clone().map_or(Ok(()), Err));
            }
        };
        let entry = |value| StoredEntry {
            key,
            value,
            life,
            manifest,
        };
        let value = value.as_deref().map_err(Error::clone);
        let sealed = value.and_then(|value| entry(value).seal(id, &lifetimes));
        let sealed = match sealed.and_then(|sealed| keyspace.admit(sealed)) {
            Ok(sealed) => sealed,
            Err(error) => return keyspace.remove_any(id).await.map(|_| Err(error)),
        };
        loop {
            let expect = keyspace.get(id).await?.as_ref().map(Expect::unchanged);
            if keyspace
                .write(id, expect, Owner::random()?, &sealed)
                .await?
            {
                return trim::charge(&keyspace.store, sealed.size()).await.map(Ok);
            }
        }
    })?
}

pub async fn clear(function: &'static Function, site: &'static Site) -> Result<(), Error> {
    if current_sandbox().is_some() {
        FunctionHandle(site).clear();
        return Ok(());
    }
    let cleared = unblock(move || {
        let _change = function.begin_change();
        let (old, published) = (
            function.catch_up(),
            function.publish(Invalidation::Everything),
        );
        FunctionHandle(site).clear();
        published.and(old)
    });
    // The new generation has made the old records unreachable, and this frees their space.
    let old = cleared.await?;
    let removal =
        spawn(async move { trim::remove_if(&old.store, old.records(), |_, _| true).await });
    match within(TIMEOUT, removal).await {
        Some(Ok(removed)) => removed,
        _ => Ok(()),
    }
}

/// Counts the values that were removed from the store, or from memory if those were more.
pub async fn invalidate_if<K: 'static, V: 'static>(
    function: &'static Function,
    site: &'static Site,
    (keys, values): (Serde<K>, Serde<V>),
    mut predicate: impl FnMut(&K, &V) -> bool,
) -> Result<usize, Error> {
    let _change = function.begin_change();
    let from_store = remove_matching(function, |entry| {
        let key = (keys.decode)(key_in(entry.key)).ok()?;
        Some(predicate(&key, &(values.decode)(entry.value).ok()?))
    });
    let from_store = (from_store.await).inspect_err(|_| function.forget_dependents(None));
    let from_memory = FunctionHandle(site).invalidate_if(predicate);
    Ok(from_store?.max(from_memory))
}

/// For a key whose type the macro cannot name. Only an instantiation that has run knows it.
pub async fn invalidate_if_any<V: 'static>(
    function: &'static Function,
    site: &'static Site,
    mut predicate: impl FnMut(&dyn Any, &V) -> bool,
) -> Result<usize, Error> {
    let local_caches = function.local_caches();
    let _change = function.begin_change();
    let from_store = remove_matching(function, |entry| {
        let [key, value] = local_caches.iter().find_map(|local| local.decode(entry))?;
        Some(predicate(&*key, value.downcast_ref()?))
    });
    let from_store = (from_store.await).inspect_err(|_| function.forget_dependents(None));
    let from_memory = FunctionHandle(site).invalidate_if_any(predicate);
    Ok(from_store?.max(from_memory))
}

/// Removes and counts the results that `is_picked`. What it cannot test goes too, as do runs.
pub(super) async fn remove_matching(
    function: &'static Function,
    mut is_picked: impl FnMut(&StoredEntry<'_>) -> Option<bool>,
) -> Result<usize, Error> {
    if current_sandbox().is_some() {
        return Ok(0);
    }
    let keyspace = unblock(|| function.catch_up()).await?;
    let unfinished = Unfinished(function);
    // Runs go first, so that what one stores meanwhile is there to be tested.
    let mut pages = keyspace.records().unfinished().pages(PAGE_SIZE);
    while let Some(claims) = pages.next_async().await {
        for claim in claims? {
            keyspace
                .remove_any(&keyspace.claimed_id(&claim.id)?)
                .await?;
        }
    }
    let (mut pages, mut removed) = (keyspace.records().pages(PAGE_SIZE), 0);
    while let Some(page) = pages.next_async().await {
        for Record { id, .. } in page? {
            while let Some(record) = keyspace.get(&id).await? {
                let verdict = StoredEntry::open(&id, &record)
                    .ok()
                    .and_then(|entry| is_picked(&entry));
                if verdict == Some(false)
                    || keyspace.remove(&id, Expect::unchanged(&record)).await?
                {
                    removed += usize::from(verdict == Some(true));
                    break;
                }
            }
        }
    }
    mem::forget(unfinished);
    unblock(|| function.publish(Invalidation::Local)).await?;
    Ok(removed)
}

/// If a [`remove_matching`] fails, panics or is dropped, no memory may keep what it has removed so far.
struct Unfinished(&'static Function);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let function = self.0;
        spawn(unblock(|| {
            let published = function.publish(Invalidation::Local);
            function.forget(&None);
            published
        }));
    }
}
