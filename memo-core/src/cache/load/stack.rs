//! The runs that this thread is inside. A task's are pushed for each poll, so two equal calls under
//! `join!` are siblings, while a call inside the other's body is re-entry.

use super::LoadId;
use crate::thread_state::thread_state;

/// The outermost run of one cache.
pub struct Root {
    cache: usize,
    /// The thread's count of hits in that cache when one of its runs last ended.
    pub hits: u64,
    /// The same when this run began.
    pub hits_at_first: u64,
    /// Another run of the cache has begun inside it.
    pub has_nested: bool,
}

#[derive(Default)]
pub struct Stack {
    loads: Vec<LoadId>,
    roots: Vec<Root>,
    /// The thread polls futures, so others may be waiting for it.
    pub runs_tasks: bool,
}

thread_state! {
    pub fn with(Stack) = Stack { loads: Vec::new(), roots: Vec::new(), runs_tasks: false };
}

impl Stack {
    #[inline]
    pub fn root(&mut self, cache: usize) -> Option<&mut Root> {
        self.roots.iter_mut().rev().find(|root| root.cache == cache)
    }

    /// Returns the root that encloses the run, unless the run is one itself.
    #[inline]
    pub fn push(
        &mut self,
        cache: usize,
        load: LoadId,
        hits: u64,
        has_nested: bool,
    ) -> Option<&mut Root> {
        if self.loads.capacity() == 0 {
            free_at_exit();
        }
        self.loads.push(load);
        let position = self.roots.iter().rposition(|root| root.cache == cache);
        if position.is_none() {
            self.roots.push(Root {
                cache,
                hits,
                hits_at_first: hits,
                has_nested,
            });
        }
        position.map(|position| &mut self.roots[position])
    }

    #[inline]
    pub fn pop(&mut self, is_root: bool) -> Option<Root> {
        self.loads.pop();
        let root = if is_root { self.roots.pop() } else { None };
        if self.loads.is_empty() && is_exiting() {
            *self = Self::default();
        }
        root
    }

    pub fn is_empty(&self) -> bool {
        self.loads.is_empty()
    }
}

pub fn loads() -> Vec<LoadId> {
    with(|stack| stack.loads.clone())
}
