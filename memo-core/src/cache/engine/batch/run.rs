//! One run of a batch's body, and how its result reaches each item.
//!
//! The run itself keeps nothing. Afterwards each item ends its own load, as if it had run alone and
//! read all that the body did.

use std::borrow::Cow;
use std::iter::once;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::{Batch, Finished, ItemResult, Missing};
use crate::cache::dependency::{Node, Sources};
use crate::cache::engine::miss::Frame;
use crate::cache::engine::{Engine, Miss, Running, run};
use crate::cache::items::{BatchResult, Item, ItemMap};
use crate::cache::load::BatchLoads;
use crate::cache::load::stack::{self, CurrentRun};
use crate::cache::outcome::{Outcome, Status};

/// What the body returned, and what it read.
pub struct Ran<R> {
    result: R,
    loads: Arc<BatchLoads>,
    node: Option<Arc<Node>>,
    is_recursive: bool,
}

/// The outcome of the run itself.
pub struct Unkept;

impl<R> Outcome<Ran<R>> for Unkept {
    type Value = ();

    fn value<'a>(&self, _: &'a Ran<R>) -> Option<&'a ()> {
        Some(&())
    }
    fn wrap(&self, (): ()) -> Ran<R> {
        unreachable!("a run with no load has no value but its own")
    }
}

/// Looks on from inside the run, if the cache has to do with it.
struct Observer<'a> {
    engine: Option<&'a Engine>,
    loads: Arc<BatchLoads>,
}

impl Observer<'_> {
    fn end<R>(&self, result: R) -> Ran<R> {
        let has_called_itself = |engine: &Engine| {
            engine
                .counters
                .count(|counts| counts.take_hits(Frame::Root))
                .is_some()
        };
        let has_read = self.engine.is_some() && stack::current_run().has_node();
        Ran {
            result,
            loads: self.loads.clone(),
            node: has_read.then(stack::node).flatten(),
            is_recursive: self.engine.is_some_and(has_called_itself),
        }
    }
}

pin_project! {
    pub struct Observed<'a, F> {
        #[pin]
        body: F,
        observer: Observer<'a>,
    }
}

impl<F: Future> Future for Observed<'_, F> {
    type Output = Ran<F::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let _entered = this.observer.loads.enter();
        (this.body.poll(context)).map(|result| this.observer.end(result))
    }
}

impl<'a, T: Item<M::Key>, M: ItemMap> Batch<'a, '_, T, M> {
    /// Makes each item of the next load depend on what `declare` names for a list of that item alone.
    pub fn declare<List: FromIterator<T>>(&mut self, mut declare: impl FnMut(List)) {
        if self.is_ready {
            for Missing { item, node, .. } in &mut self.running {
                *node = Sources::of(&mut || declare(once(T::clone(item)).collect())).node;
            }
        }
    }

    fn begin_run(&self) -> (Miss<'a>, Observer<'a>) {
        let misses = || self.running.iter().map(|missing| &missing.miss);
        let reserved = misses().filter(|miss| miss.is_reserved);
        let loads = BatchLoads::new(
            reserved
                .map(|miss| self.engine.load_id(miss.load()))
                .collect(),
        );
        let engine = misses().find_map(|miss| miss.engine);
        if let Some(engine) = engine {
            let items = self.running.len() as u64;
            engine.counters.count(|counts| {
                // The run counts as one more.
                counts.misses.add(items - 1);
                if self.mode.is_refresh() {
                    counts.refreshes.add(items - 1);
                }
            });
        }
        let mut run = engine.map_or_else(Miss::bypass, |engine| Miss::new(engine, 0));
        if self.mode.is_refresh() {
            run.extra().is_refresh = true;
        }
        (run, Observer { engine, loads })
    }

    pub fn run<R>(&self, body: impl FnOnce() -> R) -> (Ran<R>, Status) {
        let (mut miss, observer) = self.begin_run();
        let _entered = observer.loads.enter();
        run::<false, _, _>(&mut miss, &Unkept, || observer.end(body()))
    }

    pub fn run_async<F: Future>(&self, body: F) -> Running<'a, Unkept, Observed<'a, F>> {
        let (mut miss, observer) = self.begin_run();
        miss.take_task().run(Unkept, Observed { body, observer })
    }

    /// Ends the load of each item.
    pub fn finish<R, O>(&mut self, outcome: &O, ran: (Ran<R>, Status)) -> Finished<R>
    where
        R: BatchResult<Map = M, Value = M::Value>,
        O: Outcome<ItemResult<R>>,
    {
        self.finish_with(outcome, ran, |_, _| ())
    }

    /// `after` sees each item in turn with its new value, unless the body has failed.
    pub(crate) fn finish_with<R, O>(
        &mut self,
        outcome: &O,
        (ran, _): (Ran<R>, Status),
        mut after: impl FnMut(&mut Miss<'a>, &ItemResult<R>),
    ) -> Finished<R>
    where
        R: BatchResult<Map = M, Value = M::Value>,
        O: Outcome<ItemResult<R>>,
    {
        let _entered = ran.loads.enter();
        let (node, is_recursive) = (ran.node.as_ref(), ran.is_recursive);
        let mut running = mem::take(&mut self.running);
        self.note(Status::Computed);
        let mut map = match ran.result.split() {
            Ok(map) => map,
            Err(error) => {
                let (failure, mut is_fatal) = (Err(error), false);
                for missing in &mut running {
                    missing.enter(node, is_recursive);
                    match missing.miss.fail_with(outcome, &failure) {
                        Some(stale) => _ = self.accept(&missing.item, (stale, Status::Stale)),
                        None => is_fatal |= matches!(missing.item, Cow::Borrowed(_)),
                    }
                }
                self.status = if is_fatal {
                    Status::Computed
                } else {
                    self.status
                };
                return failure
                    .err()
                    .filter(|_| is_fatal)
                    .and_then(|error| self.fail(error));
            }
        };
        // Two callers may have handed over one item, so then each value stays in the map.
        let is_gathered = running
            .last()
            .is_some_and(|it| matches!(it.item, Cow::Owned(_)));
        for missing in &mut running {
            let key = T::to_key(&missing.item);
            let (key, value) = match is_gathered {
                true => map.copy(&key).unzip(),
                false => map.take(&key).unzip(),
            };
            missing.enter(node, is_recursive);
            let result = missing.miss.finish_item(outcome, value);
            after(&mut missing.miss, &result);
            if let (Cow::Borrowed(_), Some(key), Ok(Some(value))) = (&missing.item, key, result) {
                self.found.put(key, value);
            }
        }
        None
    }
}

impl<T: Clone> Missing<'_, '_, T> {
    #[inline]
    fn enter(&mut self, read: Option<&Arc<Node>>, is_recursive: bool) {
        self.miss
            .enter_as_item(self.node.take(), read, is_recursive);
    }
}

impl Miss<'_> {
    /// Puts an item on the thread's stack as a run that has read `own` and `read`.
    fn enter_as_item(
        &mut self,
        own: Option<Arc<Node>>,
        read: Option<&Arc<Node>>,
        is_recursive: bool,
    ) {
        let Some(engine) = self.engine else { return };
        stack::push(CurrentRun::of(engine.identity()), (0, 0), false);
        self.frame = Frame::Item { is_recursive };
        own.into_iter().for_each(stack::put_node);
        if let Some(read) = read
            && let Some(node) = stack::node()
        {
            let summary = read.summary();
            if summary.sources > 0 || read.has_files() || read.is_changed() {
                node.link(read);
            }
            node.end_by(summary.deadline, summary.stale_until);
        }
    }

    fn finish_item<V, E>(
        &mut self,
        outcome: &impl Outcome<Result<Option<V>, E>>,
        value: Option<V>,
    ) -> Result<Option<V>, E> {
        let result = Ok(value);
        // A cache whose values are not options has none for an absent item.
        if outcome.value(&result).is_none() {
            self.keep_absence();
            return result;
        }
        self.finish(outcome, result).0
    }
}
