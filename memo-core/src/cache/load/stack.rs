//! The loads that this thread is inside. A task's are pushed for each poll, so two equal calls under
//! `join!` are siblings, while a call inside the other's body is re-entry.

use std::cell::Cell;

use super::LoadId;
use crate::thread_state::thread_state;

thread_state! {
    fn with(Vec<LoadId>) = Vec::new();
}

thread_local! {
    static RUNS_TASKS: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub fn push(load: LoadId) {
    with(|loads| {
        if loads.capacity() == 0 {
            free_at_exit();
        }
        loads.push(load);
    });
}

#[inline]
pub fn pop() {
    with(|loads| {
        loads.pop();
        if loads.is_empty() && is_exiting() {
            *loads = Vec::new();
        }
    });
}

pub fn loads() -> Vec<LoadId> {
    with(|loads| loads.clone())
}

pub fn note_task() {
    RUNS_TASKS.set(true);
}

/// Whether a running load may need this thread in order to end.
pub fn may_hold_up_loads() -> bool {
    RUNS_TASKS.get() || with(|loads| !loads.is_empty())
}
