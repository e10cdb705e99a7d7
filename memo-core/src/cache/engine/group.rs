//! The one link that the values of a cache's recursions share.
//!
//! A link for each call that a function makes to itself would cost more than the call. So such values
//! are only marked, and one node stands for them all. It depends on every key of the cache. It also
//! takes over the sources of a recursion that is very large, or split over threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Engine;
use super::admit::Admission;
use super::removed::Removed;
use crate::cache::Cause;
use crate::cache::counts::Counts;
use crate::cache::dependency::registry::ANY;
use crate::cache::dependency::{Node, Sources, Target, invalidate, renew_group};
use crate::cache::expiry::NEVER;
use crate::cache::load::stack;
use crate::cache::table::Mark;

/// Chains outlast the eviction of their entries, so a cache with this many nodes stops making them longer.
const MAX_NODES: usize = 16_384;
/// A chain this long counts as a recursion, whichever functions it goes through.
const MAX_DEPTH: u32 = 64;
/// A group with more sources than this, and than four for each entry, starts afresh.
const MAX_SOURCES: usize = 1 << 18;

impl Engine {
    pub(super) fn end_group_with_root(&self) {
        self.group_node();
        self.group.ends_with_root.store(true, Relaxed);
    }

    fn group_node(&self) -> Arc<Node> {
        let mut slot = self.group.node.lock();
        let node = slot.get_or_insert_with(|| {
            let node = Node::new(None);
            node.set_target(Target::Group(self.control.clone()));
            if self.is_changeable {
                node.link_leaf(self.keys(), ANY);
            }
            node
        });
        self.group.has_node.store(true, Release);
        if !node.is_changed() {
            self.group.linked.store(self.identity(), Release);
        }
        node.clone()
    }

    /// Precedes a call to itself by the thread's innermost run.
    #[cold]
    pub(super) fn link_self_calls(&self) {
        let group = self.group_node();
        if group.is_changed()
            && let Some(run) = stack::node()
        {
            run.link(&group);
        }
    }

    /// Follows the start of a split recursion's run, whose calls to itself may not be seen.
    #[inline(never)]
    pub(super) fn link_split_calls(&self, is_new_root: bool) {
        if is_new_root
            && let Some(group) = self.group.node_with_sources()
            && self.has_expired(&group)
        {
            renew_group(group);
        }
        if self.is_changeable && !self.group.links(stack::current_run()) {
            self.link_self_calls();
        }
    }

    fn has_expired(&self, group: &Node) -> bool {
        let summary = group.summary();
        let deadline = summary.deadline.min(summary.stale_until);
        deadline != NEVER && deadline <= self.clock.now()
    }

    /// The node that a run's entry is to keep, given the run's own.
    pub(super) fn share_link(
        &self,
        own: Option<Arc<Node>>,
        admission: &mut Admission<'_>,
    ) -> Option<Arc<Node>> {
        let is_split = self.group.is_split.load(Relaxed);
        let Some(own) = own else {
            return self.group.node_with_sources().filter(|_| is_split);
        };
        let summary = own.summary();
        let must_check = own.has_files() || summary.stale_until != NEVER;
        if !is_split {
            if summary.sources == 0 && !must_check {
                return None;
            }
            let is_chain = admission.is_grouped || summary.depth > MAX_DEPTH;
            if must_check || !is_chain || self.control.weak_count() < MAX_NODES {
                return Some(own);
            }
        }
        let group = self.group_node();
        group.adopt(&own);
        if is_split {
            let deadline = if self.states_ttl() {
                NEVER
            } else {
                summary.deadline
            };
            group.end_by(deadline, summary.stale_until);
        }
        self.group.has_sources.store(true, Release);
        admission.is_grouped = true;
        Some(group)
    }

    /// Whether a value that no body has computed must be shared with the group at each read.
    pub(super) fn must_share(&self, admission: &Admission<'_>) -> bool {
        let has_any = |sources: &Sources| sources.node.is_some() || sources.inherited != NEVER;
        admission.sources.is_some_and(has_any)
            && !admission.is_grouped
            && self.group.is_split.load(Relaxed)
    }

    /// Follows a read of such a value, which may be for a run on another thread.
    #[cold]
    pub(super) fn share_read(&self, sources: &Sources) {
        let group = self.group_node();
        sources.node.iter().for_each(|node| group.attach(node));
        group.end_by(sources.inherited, NEVER);
        self.group.has_sources.store(true, Release);
        if sources.is_changed() {
            self.end_group_with_root();
        }
    }

    /// Follows the end of an outermost run.
    #[inline(never)]
    pub(super) fn review_group(&self) {
        if self.group.ends_with_root.load(Relaxed) {
            invalidate(Vec::from_iter(self.group.node()), Cause::Expired);
        } else if let Some(group) = self.group.node_with_sources() {
            let sources = group.summary().sources;
            if sources > MAX_SOURCES && sources as u64 > self.counters.len() * 4 {
                invalidate(vec![group], Cause::Evicted);
            }
        }
    }

    /// Removes the values of a group that has changed, and cancels the runs that may have read one.
    pub(super) fn remove_group(&self, cause: Cause, is_own: bool) {
        let group = {
            let node = self.group.node.lock();
            let Some(group) = node.clone().filter(|group| group.is_changed()) else {
                return;
            };
            self.group.linked.store(0, Release);
            group
        };
        let is_inside = is_own && self.counters.ask(Counts::is_inside);
        // It is dropped last, since a listener may call the function.
        let (mut removed, mut count) = (Removed::new(self), 0);
        let _pause = self.pause();
        for lock in self.used_shards() {
            let Some(mut shard) = self.write_or_poison(lock) else {
                continue;
            };
            if std::mem::take(&mut shard.has_grouped) || shard.overflow.len > 0 {
                for slot in 0..shard.table.slots.len() {
                    if shard.table.kind(slot).is_entry()
                        && shard.table.mark(slot).has(Mark::GROUPED)
                    {
                        count += u64::from(removed.supersede(&mut shard, slot, cause));
                    }
                }
            }
        }
        self.cancel_all_loads(is_inside, &mut removed);
        let mut node = self.group.node.lock();
        if node.take_if(|node| Arc::ptr_eq(node, &group)).is_some() {
            self.group.has_node.store(false, Release);
            self.group.has_sources.fetch_and(is_inside, Release);
            self.group.ends_with_root.fetch_and(is_inside, Relaxed);
        }
        drop(node);
        // The runs that made the change go on, and have read what the old group had. One
        // that replaces an expired group has only begun.
        if is_inside && cause != Cause::Expired {
            self.group_node().adopt_sources(&group);
        }
        self.counters.count_removals(cause, count);
    }
}
