//! The loads of a batch, which one run of the body serves.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::cycles::Edges;
use super::id::{LoadId, new_id, of_batch};
use crate::thread_state::thread_state;

type Batches = Vec<Arc<BatchLoads>>;

thread_state! {
    fn with(Batches) = Vec::new();
}

/// What stands for the loads of each batch that this thread is inside.
pub(super) fn linked() -> Vec<LoadId> {
    with(|batches| batches.iter().map(|batch| batch.link()).collect())
}

/// It stands for its members on the thread's stack, so that a poll or a wait inside the body costs
/// the same however many there are.
pub struct BatchLoads {
    id: LoadId,
    members: Vec<LoadId>,
    links: OnceCell<Edges>,
}

impl BatchLoads {
    pub fn new(members: Vec<LoadId>) -> Arc<Self> {
        Arc::new(Self {
            id: of_batch(new_id()),
            members,
            links: OnceCell::new(),
        })
    }

    /// Records that whatever holds up the body holds up each member. Most bodies never wait, so
    /// this is left until one does.
    fn link(&self) -> LoadId {
        (self.links).get_or_init(|| Edges::link(new_id(), self.members.clone(), self.id));
        self.id
    }

    /// Puts it on the thread's stack, while the body runs or is polled.
    pub fn enter(self: &Arc<Self>) -> BatchGuard {
        with(|batches| {
            if batches.capacity() == 0 {
                free_at_exit();
            }
            batches.push(self.clone());
        });
        BatchGuard(())
    }
}

pub struct BatchGuard(());

impl Drop for BatchGuard {
    fn drop(&mut self) {
        let _ended = with(|batches| {
            let ended = batches.pop();
            if batches.is_empty() && is_exiting() {
                *batches = Vec::new();
            }
            ended
        });
    }
}
