//! The calls in an expansion. Their bounds all follow from those already checked on the key and the
//! return type, so one mistake is not reported again here.
//!
//! Debug builds inline nothing into the user's function, whose frame a recursion multiplies.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use crate::cache::Status;
use crate::cache::engine::{CallMode, Engine, Miss, NoHit, Running, Start, Task};
use crate::cache::items::{BatchResult, ItemMap};
use crate::cache::outcome::Outcome;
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
    mode: CallMode,
) -> Result<(R, Status), NoHit> {
    (engine.try_hit_as(mode, query)).map(|value| (outcome.wrap(value), Status::Hit))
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
    mode: CallMode,
) -> Start<'a, R> {
    engine.start(mode, no_hit, query, outcome)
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
