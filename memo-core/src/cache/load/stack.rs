//! The loads that this thread is inside. A task's are pushed for each poll, so two equal calls under
//! `join!` are siblings, while a call inside the other's body is re-entry.

use std::cell::Cell;

use super::LoadId;
use crate::raw::Lease;
use crate::thread_state::thread_state;

#[derive(Default)]
struct Stack {
    loads: Vec<LoadId>,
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

#[inline]
pub fn push(load: LoadId) {
    with(|stack| {
        if stack.loads.capacity() == 0 {
            free_at_exit();
        }
        stack.lease.get_or_insert_with(Lease::new);
        stack.loads.push(load);
    });
}

#[inline]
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

pub fn loads() -> Vec<LoadId> {
    with(|stack| stack.loads.clone())
}

pub fn note_task() {
    RUNS_TASKS.set(true);
}

/// Whether a running load may need this thread in order to end.
pub fn may_hold_up_loads() -> bool {
    RUNS_TASKS.get() || with(|stack| !stack.is_empty())
}
