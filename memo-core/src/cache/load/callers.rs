//! What the callers of one load share.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::{Ending, WaitList};
use crate::cache::dependency::Sources;
use crate::cache::outcome::Answer;
use crate::cache::table::Slots;

/// The callers of a load that has more than one.
pub(crate) struct Callers {
    /// More than one once waiters have given up on the first.
    pub runners: u32,
    pub waiters: Option<WaitList>,
    pub result: SharedResult,
}

/// Where waiters look for a load's result. A value is in the only slot.
pub(crate) type SharedResult = Arc<OnceCell<(Answer<Slots>, Sources)>>;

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
