//! What a slot holds, and what a hit writes to it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::cache::Cause;
use crate::raw::{Head, Slab};

pub(crate) type Slots = Slab<SlotKind>;

/// A key has at most two slots: its entry, which is a value or an error, and its running load.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SlotKind {
    Value,
    /// A value that a recursion holds outside the bound.
    Overflow,
    /// The error is attached to the slot.
    Error,
    /// A load with one runner, of a key that has no entry. The slot's number is its id.
    Load,
    /// Any other load. Its callers are attached to the slot, if it has several.
    SharedLoad,
    Vacant,
    /// Only in slots that have left their table.
    Removed(Cause),
}

impl SlotKind {
    #[inline]
    pub fn is_load(self) -> bool {
        matches!(self, Self::Load | Self::SharedLoad)
    }

    #[inline]
    pub fn is_entry(self) -> bool {
        matches!(self, Self::Value | Self::Overflow | Self::Error)
    }

    #[inline]
    pub fn is_value(self) -> bool {
        matches!(self, Self::Value | Self::Overflow)
    }
}

/// All that a hit writes, and it does so once per visit of the eviction policy.
#[derive(Clone, Copy)]
pub(in crate::cache) struct Mark<'a>(&'a AtomicU8);

impl<'a> Mark<'a> {
    pub const UNUSED: u8 = 1;
    /// A hit has a deadline to check or an order to keep.
    pub const CHECKED: u8 = 2;
    /// It has a node, on which a run that reads it depends.
    pub const LINKED: u8 = 4;
    /// It is a value of a recursion, and goes with its cache's group.
    pub const GROUPED: u8 = 8;
    /// Only the full lookup may answer with it: it has a file or `valid_if` to check, or memoizing
    /// is switched off. It is `CHECKED` too.
    pub const SLOW: u8 = 16;

    #[inline(always)]
    pub fn of(head: &'a Head<SlotKind>) -> Self {
        Self(&head.mark)
    }

    pub fn get(self) -> u8 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn set(self, bits: u8) {
        self.0.store(bits, Relaxed);
    }

    #[inline(always)]
    pub fn has(self, bits: u8) -> bool {
        self.0.load(Relaxed) & bits != 0
    }

    /// Records a hit, and says whether it has to be checked.
    #[inline]
    pub fn hit(self) -> bool {
        let mark = self.0.load(Relaxed);
        if mark & Self::UNUSED != 0 {
            self.set(mark & !Self::UNUSED);
        }
        mark & Self::CHECKED != 0
    }

    /// Whether there was a hit since the last call.
    #[inline]
    pub fn take(self) -> bool {
        let mark = self.0.load(Relaxed);
        self.set(mark | Self::UNUSED);
        mark & Self::UNUSED == 0
    }
}
