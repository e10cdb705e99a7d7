//! The node that stands for all the values of a cache's recursions. See `engine/group.rs`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;

use super::Node;
use crate::cache::load::stack::{self, CurrentRun};

#[repr(C)]
pub(crate) struct Group {
    /// The cache's address while its calls to itself are linked, and otherwise zero.
    pub linked: AtomicUsize,
    /// See `Settings::is_split`.
    pub is_split: AtomicBool,
    pub has_node: AtomicBool,
    /// Every value of a split recursion has to take the node.
    pub has_sources: AtomicBool,
    pub ends_with_root: AtomicBool,
    pub node: Mutex<Option<Arc<Node>>>,
}

impl Group {
    pub fn new(is_split: bool) -> Self {
        Self {
            linked: AtomicUsize::new(0),
            is_split: AtomicBool::new(is_split),
            has_node: AtomicBool::new(false),
            has_sources: AtomicBool::new(false),
            ends_with_root: AtomicBool::new(false),
            node: Mutex::new(None),
        }
    }

    /// Whether this is a call of the cache to itself, and the group covers those.
    #[inline(always)]
    pub fn links(&self, run: CurrentRun) -> bool {
        self.linked.load(Acquire) == run.cache()
    }

    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.has_node.load(Acquire)
    }

    #[inline(always)]
    pub fn has_sources(&self) -> bool {
        self.has_sources.load(Acquire)
    }

    /// Whether the end of a run has business with it.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.exists() && (self.has_sources() || stack::has_other_caller())
    }

    pub fn node(&self) -> Option<Arc<Node>> {
        self.exists().then(|| self.node.lock().clone())?
    }

    pub fn node_with_sources(&self) -> Option<Arc<Node>> {
        self.has_sources().then(|| self.node())?
    }
}
