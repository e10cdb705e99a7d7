//! The references that the runs on this thread's stack were given, so that a nested call which gets
//! one of them again need not read what it points to.
//!
//! A reference is listed only while a call that borrows it is running on this thread. A call that
//! brings a new one lists all of its own as a group, and nested calls search the newest group.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::any::{Any, TypeId};
use std::sync::Arc;

use super::address::Address;
use crate::thread_state::thread_state;

pub type AnyCopy = Arc<dyn Any + Send + Sync>;

pub struct Passed {
    pub(super) address: Address,
    /// Keeps an `Arc`'s content where and as it is.
    pub(super) _owner: Option<AnyCopy>,
    pub(super) of_type: TypeId,
    pub(super) hash: u64,
    pub(super) bytes: u32,
    /// The copy that keys share, once one has needed it.
    pub(super) copy: Option<AnyCopy>,
    pub(super) copy_address: usize,
}

#[derive(Default)]
pub(super) struct List {
    pub passed: Vec<Passed>,
    /// Where each group starts.
    groups: Vec<usize>,
}

thread_state! {
    pub(super) fn with(List) = List { passed: Vec::new(), groups: Vec::new() };
}

impl List {
    /// Looks for a reference in the newest group.
    #[inline(always)]
    pub fn find(&mut self, address: Address, of_type: TypeId) -> Option<&mut Passed> {
        let group = self.passed.get_mut(*self.groups.last()?..)?;
        group
            .iter_mut()
            .find(|passed| passed.address == address && passed.of_type == of_type)
    }

    fn open(&mut self) {
        if self.groups.capacity() == 0 {
            free_at_exit();
        }
        self.groups.push(self.passed.len());
    }

    fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }
}

/// Starts a group, which lasts until [`pop`] or [`suspend`].
pub(crate) fn open() {
    with(List::open);
}

/// Ends the newest group.
pub(crate) fn pop() {
    // One at a time, since dropping a copy runs the user's code.
    while let Some(passed) = with(|list| {
        let start = *list.groups.last()?;
        (list.passed.len() > start).then(|| list.passed.pop())?
    }) {
        drop(passed);
    }
    suspend(&mut Vec::new());
}

/// Moves the newest group off the thread.
pub(crate) fn suspend(group: &mut Vec<Passed>) {
    with(|list| {
        if let Some(start) = list.groups.pop().filter(|&start| start < list.passed.len()) {
            group.extend(list.passed.drain(start..));
        }
        if list.is_empty() && is_exiting() {
            *list = List::default();
        }
    });
}

pub(crate) fn resume(group: &mut Vec<Passed>) {
    with(|list| {
        list.open();
        list.passed.append(group);
    });
}
