//! The windows of time in which batches gather. See `engine/batch/gather.rs`.

use std::any::Any;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::WaitList;

/// The hash of the other arguments, and a number that is larger for a newer window.
pub type WindowId = (u64, u64);
pub type Windows = Mutex<BTreeMap<WindowId, Window>>;

pub struct Window {
    pub other_arguments: Box<dyn Any + Send>,
    pub closes_at: u64,
    /// How many more items the load can take.
    pub vacancies: usize,
    /// A `Vec` of what other callers have handed over.
    pub items: Box<dyn Any + Send>,
    /// Dropping it wakes the caller that opened the window.
    pub opener: Option<WaitList>,
}
