//! The runs that this thread is inside. A task's are pushed for each poll, so two equal calls under
//! `join!` are siblings, while a call inside the other's body is re-entry.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use super::batch;
use super::id::{LoadId, of_thread};
use crate::cache::dependency::Node;
use crate::cache::table::Mark;
use crate::raw::ThreadSlot;
use crate::thread_state::thread_state;

/// The innermost run in one word, for hits to test. It is zero outside any run. Otherwise it is the
/// address of the run's cache, with `Mark::LINKED` set, and 1 if the run has a node.
#[derive(Clone, Copy, PartialEq)]
pub struct CurrentRun(usize);

impl CurrentRun {
    const NONE: Self = Self(0);
    const HAS_NODE: usize = 1;
    /// No cache has this address.
    const TRACKER: Self = Self::of(8);

    /// A run of this cache that has read nothing changeable.
    #[inline(always)]
    pub const fn of(cache: usize) -> Self {
        Self(cache | Mark::LINKED as usize)
    }

    #[inline(always)]
    pub fn is_some(self) -> bool {
        self.0 != 0
    }

    #[inline(always)]
    pub fn has_node(self) -> bool {
        self.0 & Self::HAS_NODE != 0
    }

    #[inline(always)]
    pub fn cache(self) -> usize {
        self.0 & !7
    }

    /// The marks that take a hit off its shortest path.
    #[inline(always)]
    pub fn marks(self) -> u8 {
        self.0 as u8 & Mark::LINKED | Mark::UNUSED | Mark::CHECKED
    }
}

struct StackedRun {
    load: LoadId,
    blocks_thread: bool,
    /// What `CURRENT_RUN` was before it.
    outer: CurrentRun,
}

#[derive(Default)]
struct Stack {
    runs: Vec<StackedRun>,
    /// Of the runs that have one, in the same order.
    nodes: Vec<Arc<Node>>,
    /// Held during the runs of a thread that is exiting, which would otherwise get another slot, and
    /// with it other counts, at each use.
    thread_slot: Option<ThreadSlot>,
}

impl Stack {
    fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }
}

thread_state! {
    fn with(Stack) = Stack { runs: Vec::new(), nodes: Vec::new(), thread_slot: None };
}

thread_local! {
    static CURRENT_RUN: Cell<CurrentRun> = const { Cell::new(CurrentRun::NONE) };
    // The registry on whose every key the innermost run is known to depend.
    static COVERED: Cell<usize> = const { Cell::new(0) };
    static RUNS_TASKS: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub fn current_run() -> CurrentRun {
    CURRENT_RUN.get()
}

#[inline(always)]
pub fn push(run: CurrentRun, load: LoadId, blocks_thread: bool) {
    if !ThreadSlot::is_taken() || with(|stack| stack.runs.len() == stack.runs.capacity()) {
        prepare();
    }
    let stacked = StackedRun {
        load,
        blocks_thread,
        outer: CURRENT_RUN.replace(run),
    };
    with(|stack| stack.runs.push(stacked));
}

#[cold]
fn prepare() {
    free_at_exit();
    with(|stack| {
        stack.thread_slot.get_or_insert_with(ThreadSlot::new);
        stack.runs.reserve(1);
    });
}

/// Returns the run's node, if it still has one.
#[inline(always)]
pub fn pop() -> Option<Arc<Node>> {
    let node = take_node();
    let outer = with(|stack| stack.runs.pop().map_or(CurrentRun::NONE, |run| run.outer));
    CURRENT_RUN.set(outer);
    if !outer.is_some() && (is_exiting() || with(|stack| stack.thread_slot.is_some())) {
        release();
    }
    node
}

#[cold]
fn release() {
    with(|stack| {
        stack.thread_slot = None;
        if is_exiting() {
            (stack.runs, stack.nodes) = (Vec::new(), Vec::new());
        }
    });
}

/// Whether the run that encloses the innermost is another cache's.
#[inline]
pub fn has_other_caller() -> bool {
    let outer = with(|stack| stack.runs.last().map(|run| run.outer));
    outer.is_some_and(|outer| outer.is_some() && outer.cache() != current_run().cache())
}

/// The innermost run's node, which is made if need be.
pub fn node() -> Option<Arc<Node>> {
    if !current_run().is_some() {
        return None;
    }
    if !current_run().has_node() {
        put_node(Node::new(None));
    }
    with(|stack| stack.nodes.last().cloned())
}

/// The innermost run must have none.
pub fn put_node(node: Arc<Node>) {
    CURRENT_RUN.set(CurrentRun(current_run().0 | CurrentRun::HAS_NODE));
    COVERED.set(0);
    with(|stack| stack.nodes.push(node));
}

#[inline(always)]
pub fn take_node() -> Option<Arc<Node>> {
    #[cold]
    fn take() -> Option<Arc<Node>> {
        CURRENT_RUN.set(CurrentRun(current_run().0 & !CurrentRun::HAS_NODE));
        COVERED.set(0);
        with(|stack| stack.nodes.pop())
    }
    current_run().has_node().then(take).flatten()
}

#[inline]
pub fn is_covered(registry: usize) -> bool {
    COVERED.get() == registry && current_run().has_node()
}

pub fn set_covered(registry: usize) {
    COVERED.set(registry);
}

/// Whether what this thread changes is the doing of the runs on its stack. On a pool it may be that of
/// an unrelated job, which the thread took up while one of them waits.
pub fn owns_changes() -> bool {
    current_run().is_some() && rayon_core::current_thread_index().is_none()
}

pub fn nodes() -> Vec<Arc<Node>> {
    with(|stack| stack.nodes.clone())
}

/// Sends this thread's reads to a node, until it is dropped.
pub struct Tracking(PhantomData<*const ()>);

impl Tracking {
    /// For code that holds a load, and whose reads count for nothing.
    pub fn of_load(load: LoadId) -> Self {
        push(CurrentRun::TRACKER, load, true);
        Self(PhantomData)
    }

    pub fn new(node: Arc<Node>) -> Self {
        push(CurrentRun::TRACKER, (0, 0), false);
        put_node(node);
        Self(PhantomData)
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        pop();
    }
}

pub fn loads() -> Vec<LoadId> {
    with(|stack| {
        let blocks = stack.runs.iter().any(|run| run.blocks_thread);
        let thread = blocks.then(|| of_thread(ThreadSlot::current_index()));
        stack
            .runs
            .iter()
            .map(|run| run.load)
            .chain(thread)
            .chain(batch::linked())
            .collect()
    })
}

pub fn contains(load: LoadId) -> bool {
    with(|stack| stack.runs.iter().any(|run| run.load == load))
}

pub fn note_task() {
    RUNS_TASKS.set(true);
}

/// Whether a running load may need this thread in order to end.
pub fn may_hold_up_loads() -> bool {
    RUNS_TASKS.get() || current_run().is_some()
}
