//! The start of a persisted function's miss, and the order of its steps on a thread.
//!
//! The names mirror those of a plain function's miss, so the macro only changes their path.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use super::instance::PersistedInstance;
use super::load::{CallResult, StoreLoad};
use super::markers::{self, MarkerScope};
use crate::cache::dependency::registry::ANY;
use crate::cache::engine::{self, CallMode, Engine, NoHit};
use crate::cache::load::stack;
use crate::cache::outcome::{SharedOutcome, Status};
use crate::key::query::Query;
use crate::store::background::block_here;

pub enum Start<K: 'static, V: 'static, R> {
    Done(CallResult<R>),
    Miss(Miss<K, V>),
}

pub struct Miss<K: 'static, V: 'static> {
    pub(super) in_memory: engine::Miss<'static>,
    /// Boxed, since a recursion keeps this on the stack.
    pub(super) load: Option<Box<StoreLoad<K, V>>>,
}

impl<K, V> Miss<K, V> {
    pub fn bypass() -> Self {
        let (in_memory, load) = (engine::Miss::bypass(), None);
        Miss { in_memory, load }
    }
}

/// Precedes each read. A run that makes one may be stored, and its store knows keys by their markers.
#[inline(always)]
pub fn note_call<Q: Query, V: 'static>(
    query: &Q,
    instance: impl FnOnce() -> Option<&'static PersistedInstance<Q::Stored, V>>,
) {
    if stack::current_run().is_some() {
        link_marker(query, instance());
    }
}

#[inline(never)]
fn link_marker<Q: Query, V>(query: &Q, instance: Option<&'static PersistedInstance<Q::Stored, V>>) {
    let is_wanted = |it: &&PersistedInstance<_, _>| {
        it.function.definition.has_handle && it.engine.links_each_key()
    };
    if let Some(instance) = instance.filter(is_wanted)
        && let Some(reader) = stack::node()
    {
        let (function, name) = (instance.function, instance.name(&query.store()));
        let number = (function.identity().ok().zip(name.ok()))
            .map(|(identity, name)| markers::number(&identity.digest, &MarkerScope::Key(&name)));
        reader.link_leaf(function.markers(), number.unwrap_or(ANY));
    }
}

#[inline(never)]
pub fn start<R, Q: Query, O: SharedOutcome<R>>(
    engine: &'static Engine,
    no_hit: NoHit,
    query: &Q,
    outcome: &O,
    instance: impl FnOnce() -> Option<&'static PersistedInstance<Q::Stored, O::Value>>,
) -> Start<Q::Stored, O::Value, R> {
    adopt(
        engine.start(CallMode::Wait, no_hit, query, outcome),
        query,
        instance,
        None,
    )
}

#[inline(never)]
pub fn start_as<R, Q: Query, O: SharedOutcome<R>>(
    engine: &'static Engine,
    no_hit: NoHit,
    query: &Q,
    outcome: &O,
    mode: CallMode,
    instance: impl FnOnce() -> Option<&'static PersistedInstance<Q::Stored, O::Value>>,
) -> Start<Q::Stored, O::Value, R> {
    let instance = instance();
    let forced = instance.filter(|_| mode.is_forced());
    let lookups = forced.map(|instance| instance.lookups.load(SeqCst));
    adopt(
        engine.start(mode, no_hit, query, outcome),
        query,
        || instance,
        lookups,
    )
}

pub fn start_refresh<R, Q: Query, O: SharedOutcome<R>>(
    engine: &'static Engine,
    query: &Q,
    outcome: &O,
    instance: impl FnOnce() -> Option<&'static PersistedInstance<Q::Stored, O::Value>>,
) -> Start<Q::Stored, O::Value, R> {
    start_as(
        engine,
        engine.no_hit(query),
        query,
        outcome,
        CallMode::Supersede,
        instance,
    )
}

#[inline]
fn adopt<Q: Query, V, R>(
    start: engine::Start<'static, R>,
    query: &Q,
    instance: impl FnOnce() -> Option<&'static PersistedInstance<Q::Stored, V>>,
    forced_after: Option<u64>,
) -> Start<Q::Stored, V, R> {
    let in_memory = match start {
        engine::Start::Done(done) => return Start::Done(done.into()),
        engine::Start::Miss(miss) => miss,
    };
    let load = instance().map(|instance| StoreLoad::new(instance, query.store(), forced_after));
    Start::Miss(Miss { in_memory, load })
}

#[inline]
pub fn run<K: Send + Sync, R, O: SharedOutcome<R>>(
    miss: &mut Miss<K, O::Value>,
    outcome: &O,
    body: impl FnOnce() -> R,
) -> CallResult<R> {
    if let Some(done) = miss.before_body(outcome) {
        return done;
    }
    let computed = engine::run::<false, _, _>(&mut miss.in_memory, outcome, body);
    miss.after_body(outcome, computed)
}

impl<K: Send + Sync, V: Clone + Send + Sync> Miss<K, V> {
    #[inline(never)]
    fn before_body<R>(
        &mut self,
        outcome: &impl SharedOutcome<R, Value = V>,
    ) -> Option<CallResult<R>> {
        if let Poll::Ready(Some(joined)) = self.in_memory.join(outcome, None) {
            return Some(joined.into());
        }
        let load = self.load.take().filter(|_| self.in_memory.is_reserved())?;
        self.in_memory.note_verdict();
        let lookup = pin!(load.look_up(Some(self.in_memory.patience())));
        let load = self.load.insert(block_here(lookup));
        load.answer(&mut self.in_memory, outcome)
    }

    #[inline(never)]
    fn after_body<R>(
        &mut self,
        outcome: &impl SharedOutcome<R, Value = V>,
        (result, status): (R, Status),
    ) -> CallResult<R> {
        let failure = self.load.take().and_then(|load| {
            let output = load.output(outcome.value(&result), status, &mut self.in_memory);
            block_here(load.finish(output))
        });
        CallResult(result, status, failure)
    }
}
