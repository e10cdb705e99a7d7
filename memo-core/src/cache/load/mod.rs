//! Single flight: how callers wait for a load, which is a run of the body that holds its key's slot.

pub(super) use batch::BatchLoads;
pub(super) use callers::{Callers, SharedResult};
pub(super) use id::{LoadId, new_id, of_batch, of_thread};
pub(super) use run_time::{RunTime, Stopwatch};
pub(super) use wait_list::{Ending, Patience, Turn, WaitList, Waiter};

mod batch;
mod callers;
mod cycles;
mod id;
pub(super) mod refreshes;
mod run_time;
pub(crate) mod stack;
#[cfg_attr(target_family = "wasm", path = "timer_wasm.rs")]
pub(super) mod timer;
mod wait_list;
pub(super) mod windows;
