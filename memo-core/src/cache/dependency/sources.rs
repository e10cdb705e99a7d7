//! What a result passes on to the run that reads it.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::sync::Arc;

use super::Node;
use crate::cache::expiry::NEVER;
use crate::cache::load::stack;

#[derive(Clone)]
pub struct Sources {
    /// The one that its entry keeps.
    pub(crate) node: Option<Arc<Node>>,
    /// For a value of a recursion: the node that stands for its cache's calls to itself.
    pub(crate) group: Option<Arc<Node>>,
    /// When it stops being fresh.
    pub(crate) deadline: u64,
    /// The same for the cache's own runs.
    pub(crate) inherited: u64,
    /// For a stale value: how long it is served.
    pub(crate) stale_until: u64,
}

impl Sources {
    pub const NONE: Self = Self {
        node: None,
        group: None,
        deadline: NEVER,
        inherited: NEVER,
        stale_until: NEVER,
    };

    /// Those that `declare` names, for a value that no body has computed.
    pub fn of(declare: &mut dyn FnMut()) -> Self {
        let node = Node::new(None);
        let _entered = stack::Tracking::new(node.clone());
        declare();
        let node = Some(node).filter(|node| node.summary().sources > 0 || node.has_files());
        Self { node, ..Self::NONE }
    }

    #[inline]
    pub(crate) fn is_changed(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_changed())
    }

    /// See [`Node::check_files`].
    pub(crate) fn check_files(&self) -> bool {
        (self.node.as_ref()).is_none_or(|node| !node.has_files() || node.check_files())
    }

    /// Makes this thread's innermost run depend on them. A cache's own runs share a link already.
    pub(crate) fn pass_on(&self, to_own_cache: bool) {
        let (group, deadline) = match to_own_cache {
            true => (None, self.inherited),
            false => (self.group.as_ref(), self.deadline),
        };
        let has_deadline = deadline.min(self.stale_until) != NEVER;
        if (self.node.is_some() || group.is_some() || has_deadline)
            && let Some(run) = stack::node()
        {
            self.node.iter().chain(group).for_each(|it| run.link(it));
            if has_deadline {
                run.end_by(deadline, self.stale_until);
            }
        }
    }
}
