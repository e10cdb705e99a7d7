//! Single flight: how callers wait for a load, which is a run of the body that holds its key's slot.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::dependency::Sources;
use super::outcome::Answer;
use super::table::Slots;
pub(super) use batch::BatchLoads;
pub(super) use run_time::{RunTime, Stopwatch};
pub(super) use wait_list::{Ending, Patience, Turn, WaitList, Waiter, new_id};

mod batch;
mod cycles;
mod run_time;
pub(crate) mod stack;
#[cfg_attr(target_family = "wasm", path = "timer_wasm.rs")]
pub(super) mod timer;
mod wait_list;

/// Unique among running loads: a number for the shard, and the load's id in it.
pub(crate) type LoadId = (usize, u32);

type WaiterId = u64;

/// The callers of a load that has more than one.
pub(super) struct Callers {
    /// More than one once waiters have given up on the first.
    pub runners: u32,
    pub waiters: Option<WaitList>,
    pub result: SharedResult,
}

/// Where waiters look for a load's result. A value is in the only slot.
pub(super) type SharedResult = Arc<OnceCell<(Answer<Slots>, Sources)>>;

impl Callers {
    pub fn new() -> Self {
        Self {
            runners: 1,
            waiters: None,
            result: Arc::default(),
        }
    }

    /// Takes the waiters out with their place for a result. Later ones get another.
    pub fn split_off(&mut self) -> Option<Self> {
        Some(Self {
            runners: 0,
            waiters: Some(self.waiters.take()?),
            result: std::mem::take(&mut self.result),
        })
    }

    /// Takes the waiters out, to be told this when they are dropped.
    pub fn dismiss(&mut self, ending: Ending) -> Option<WaitList> {
        let mut waiters = self.waiters.take()?;
        waiters.ending = ending;
        Some(waiters)
    }
}
