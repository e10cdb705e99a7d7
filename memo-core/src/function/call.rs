//! The calls in an expansion. Their bounds all follow from those already checked on the key and the
//! return type, so one mistake is not reported again here.
//!
//! Debug builds inline nothing into the user's function, whose frame a recursion multiplies.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::Any;

use super::site::Site;
use crate::cache::dependency::Sources;
use crate::cache::engine::{Engine, Manner, Miss, NoHit, Running, Start, Task};
use crate::cache::erased::same;
use crate::cache::items::{BatchResult, ItemMap};
use crate::cache::outcome::Outcome;
use crate::cache::{Entry, Status, erase_predicate};
use crate::key::query::Query;

#[inline]
pub fn try_hit<R, Q: Query, O: Outcome<R>>(
    engine: &Engine,
    query: &Q,
    outcome: &O,
) -> Result<(R, Status), NoHit> {
    match engine.try_hit::<true, Q, O::Value>(query) {
        Ok(value) => Ok((outcome.wrap(value), Status::Hit)),
        Err(no_hit) => Err(no_hit),
    }
}

#[inline]
pub fn try_hit_as<R, Q: Query, O: Outcome<R>>(
    engine: &Engine,
    query: &Q,
    outcome: &O,
    manner: Manner,
) -> Result<(R, Status), NoHit> {
    (engine.try_hit_as(manner, query)).map(|value| (outcome.wrap(value), Status::Hit))
}

/// The result of a batch whose list is empty.
pub fn no_items<R: BatchResult>() -> (R, Status) {
    (R::join(Ok(ItemMap::with_capacity(0))), Status::Hit)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub fn start<'a, R, Q: Query, O: Outcome<R>>(
    engine: &'a Engine,
    no_hit: NoHit,
    query: &Q,
    outcome: &O,
    manner: Manner,
) -> Start<'a, R> {
    engine.start(manner, no_hit, query, outcome)
}

#[cfg_attr(not(debug_assertions), inline(always))]
pub fn start_nested<'a, R, Q: Query, O: Outcome<R>>(
    engine: &'a Engine,
    no_hit: NoHit,
    query: &Q,
    outcome: &O,
) -> Start<'a, R> {
    engine.start_nested(no_hit, query, outcome)
}

pub fn start_refresh<'a, R, Q: Query, O: Outcome<R>>(
    engine: &'a Engine,
    query: &Q,
    outcome: &O,
) -> Start<'a, R> {
    engine.start_refresh(query, outcome)
}

#[inline]
pub fn take_task<'a, R, O: Outcome<R>>(miss: &mut Miss<'a>, _: &O) -> Box<Task<'a>> {
    miss.take_task()
}

#[inline]
pub fn run_async<O: Outcome<F::Output>, F: Future>(
    task: Box<Task<'_>>,
    outcome: O,
    body: F,
) -> Running<'_, O, F> {
    task.run(outcome, body)
}

pub fn peek<R, Q: Query, O: Outcome<R>>(engine: &Engine, query: &Q, _: &O) -> Option<O::Value> {
    engine.peek(query)
}

pub fn peek_entry<R, Q: Query, O: Outcome<R>>(
    engine: &Engine,
    query: &Q,
    _: &O,
) -> Option<Entry<O::Value>> {
    engine.peek_entry(query)
}

pub fn update<R, Q: Query, O: Outcome<R>>(
    engine: &Engine,
    query: &Q,
    _: &O,
    update: impl FnMut(Option<O::Value>) -> O::Value,
    sources: &mut dyn FnMut() -> Sources,
) -> O::Value {
    engine.update(query, update, sources)
}

pub fn insert<R, Q: Query, O: Outcome<R>>(
    engine: &Engine,
    query: &Q,
    _: &O,
    value: O::Value,
    sources: Sources,
) {
    engine.insert(
        engine.hash(query),
        query.store(),
        value,
        same::<Q>,
        &sources,
    );
}

pub fn invalidate<R, Q: Query, O: Outcome<R>>(engine: &Engine, query: &Q, _: &O) -> bool {
    engine.invalidate(query)
}

pub fn invalidate_if<K: 'static, V: 'static>(
    site: &Site,
    predicate: impl FnMut(&K, &V) -> bool,
) -> usize {
    site.invalidate_if(&mut erase_predicate(predicate))
}

/// For a key whose type the macro cannot name.
pub fn invalidate_if_any<V: 'static>(
    site: &Site,
    mut predicate: impl FnMut(&dyn Any, &V) -> bool,
) -> usize {
    site.invalidate_if(&mut |key, value| {
        value
            .downcast_ref()
            .is_some_and(|value| predicate(key, value))
    })
}
