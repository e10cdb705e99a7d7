//! Removing all that depends on what has changed.
//!
//! A change leaves the links in place. So a second change that overlaps it finds the same results,
//! and neither returns before they are gone.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread;

use super::node::{Set, address};
use super::registry::Selection;
use super::{LeafKind, Node, Registry, Target};
use crate::cache::Cause;
use crate::cache::engine::Change;
use crate::cache::load::stack;

impl Registry {
    /// `spared` stays, with all that depends on it alone.
    pub fn change(&self, selection: Selection, spared: Option<Arc<Node>>) {
        let leaves = self.select(selection);
        if !leaves.is_empty() {
            let cause = match self.kind {
                LeafKind::Keys => Cause::Dependency,
                LeafKind::Tags => Cause::Tag,
            };
            let own = stack::owns_changes().then(stack::nodes);
            walk(leaves, cause, own, spared);
        }
    }
}

/// Replaces the group of a cache whose run is beginning on this thread.
pub(crate) fn renew_group(group: Arc<Node>) {
    walk(vec![group], Cause::Expired, Some(Vec::new()), None);
}

/// Removes these results and their dependents, and beats every run that has read one.
pub(crate) fn invalidate(results: Vec<Arc<Node>>, cause: Cause) {
    walk(results, cause, None, None);
}

/// `cause` is that of the first results to be reached. If the change is the doing of the thread's runs,
/// `own` has their nodes.
fn walk(
    first: Vec<Arc<Node>>,
    cause: Cause,
    own: Option<Vec<Arc<Node>>>,
    spared: Option<Arc<Node>>,
) {
    let mut seen: Set<_> = own.iter().flatten().chain(&spared).map(address).collect();
    let mut reached: Vec<_> = first.into_iter().map(|node| (node, cause, None)).collect();
    // All are marked before any listener runs, so that no run takes one of them for current.
    let mut next = 0;
    while let Some((node, cause, _)) = reached.get(next).cloned() {
        let mut onward = cause;
        if node.leaf.is_none() {
            node.set_changed();
            onward = Cause::Dependency;
        }
        let mut state = node.state.lock();
        reached[next].2 = state.target.clone();
        state.dependents.retain(|dependent| {
            let Some(dependent) = dependent.upgrade() else {
                return false;
            };
            if seen.insert(address(&dependent)) {
                reached.push((dependent, onward, None));
            }
            true
        });
        next += 1;
    }
    let mut panic = None;
    for (_, cause, target) in &reached {
        let (cache, change) = match target {
            Some(Target::Entry(cache, hash)) => (cache, Change::RemoveChanged(*hash, *cause)),
            Some(Target::Group(cache)) => (
                cache,
                Change::RemoveGroup {
                    cause: *cause,
                    is_own: own.is_some(),
                },
            ),
            None => continue,
        };
        // One listener's panic must not spare other results.
        let remove = AssertUnwindSafe(|| cache.upgrade().map(|cache| cache.apply(change)));
        panic = panic.or(catch_unwind(remove).err());
    }
    // A group may hold a result that holds it in turn.
    for (group, _, target) in &reached {
        if let Some(Target::Group(_)) = target {
            own.iter()
                .flatten()
                .for_each(|run| run.adopt_sources(group));
            group.drop_sources();
        }
    }
    if let Some(panic) = panic.filter(|_| !thread::panicking()) {
        resume_unwind(panic);
    }
}
