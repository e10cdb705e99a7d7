//! The loads that this thread is inside. A task's are pushed for each poll, so two equal calls under
//! `join!` are siblings, while a call inside the other's body is re-entry.

use std::cell::Cell;

use super::LoadId;
use crate::raw::Lease;
use crate::thread_state::thread_state;

#[derive(Default)]
struct Stack {
    /// Each with whether it blocks the thread.
    loads: Vec<(LoadId, bool)>,
    /// A thread that is exiting would otherwise change tallies in mid-run.
    lease: Option<Lease>,
}

impl Stack {
    fn is_empty(&self) -> bool {
        self.loads.is_empty()
    }
}

thread_state! {
    fn with(Stack) = Stack { loads: Vec::new(), lease: None };
}

thread_local! {
    static RUNS_TASKS: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
pub fn push(load: LoadId, blocks_thread: bool) {
    with(|stack| {
        if stack.is_empty() {
            if stack.loads.capacity() == 0 {
                free_at_exit();
            }
            stack.lease = Some(Lease::new());
        }
        stack.loads.push((load, blocks_thread));
    });
}

#[inline(always)]
pub fn pop() {
    with(|stack| {
        stack.loads.pop();
        if stack.is_empty() {
            stack.lease = None;
            if is_exiting() {
                stack.loads = Vec::new();
            }
        }
    });
}

/// Stands for the loads of a thread that are not on its stack.
pub fn of_thread(index: usize) -> LoadId {
    (1, index as u32)
}

pub fn loads() -> Vec<LoadId> {
    with(|stack| {
        let blocks = stack.loads.iter().any(|&(_, blocks)| blocks);
        let thread = blocks.then(|| of_thread(Lease::current_index()));
        let loads = stack.loads.iter().map(|&(load, _)| load);
        loads.chain(thread).collect()
    })
}

pub fn contains(load: LoadId) -> bool {
    with(|stack| stack.loads.iter().any(|&(other, _)| other == load))
}

pub fn note_task() {
    RUNS_TASKS.set(true);
}

/// Whether a running load may need this thread in order to end.
pub fn may_hold_up_loads() -> bool {
    RUNS_TASKS.get() || with(|stack| !stack.is_empty())
}
