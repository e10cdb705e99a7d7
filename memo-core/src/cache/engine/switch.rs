//! The switch that makes every memoized call run its body.
//!
//! A hit does not read it. While it is off, entries carry a mark that sends their calls down the slow
//! path, which does.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};

use super::Engine;
use crate::cache::table::Mark;

static IS_OFF: AtomicBool = AtomicBool::new(false);

/// Each function's engine must then [follow](Engine::follow_switch).
pub(crate) fn set_switch(is_on: bool) {
    IS_OFF.store(!is_on, Relaxed);
    // Unused shards are skipped, so this must be visible before that.
    fence(SeqCst);
}

impl Engine {
    /// For a cache that serves a memoized function.
    pub(crate) fn obey_switch(&self) {
        self.obeys_switch.store(true, Relaxed);
        self.follow_switch();
    }

    #[inline]
    pub(super) fn is_off(&self) -> bool {
        IS_OFF.load(Relaxed) && self.obeys_switch.load(Relaxed)
    }

    /// The marks that every entry gets. Read under a shard's lock, which orders it with `follow_switch`.
    #[inline]
    pub(super) fn slow_marks(&self) -> u8 {
        match self.hooks.valid_if.is_some() || self.is_off() {
            true => Mark::SLOW | Mark::CHECKED,
            false => 0,
        }
    }

    pub(super) fn follow_switch(&self) {
        for mut shard in self
            .used_shards()
            .filter_map(|lock| self.write_or_poison(lock))
        {
            for slot in 0..shard.table.slots.len() {
                let has_files = shard.table.node(slot).is_some_and(|node| node.has_files());
                if shard.table.kind(slot).is_entry() && !has_files {
                    let mark = shard.table.mark(slot).get() & !Mark::SLOW | self.slow_marks();
                    shard.table.slots.slot_mut(slot).set_mark(mark);
                }
            }
        }
    }
}
