//! Who waits for whom, across all caches, so that a wait that could never end does not begin.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::id::{LoadId, WaiterId};

/// From (a blocked load, the waiter inside it) to the load that it waits for.
static EDGES: Mutex<BTreeMap<(LoadId, WaiterId), LoadId>> = Mutex::new(BTreeMap::new());

/// A wait on record.
pub(super) struct Edges {
    waiter: WaiterId,
    blocked: Vec<LoadId>,
}

impl Edges {
    /// Records that these loads are held up by whatever holds up `target`.
    pub fn link(waiter: WaiterId, blocked: Vec<LoadId>, target: LoadId) -> Self {
        (EDGES.lock()).extend(blocked.iter().map(|&load| ((load, waiter), target)));
        Self { waiter, blocked }
    }

    /// Records that the `blocked` loads, which enclose the caller, wait for `target`, unless `target` is one
    /// of them or already waits for one.
    pub fn add(waiter: WaiterId, blocked: Vec<LoadId>, target: LoadId) -> Option<Self> {
        if !blocked.is_empty() {
            let mut edges = EDGES.lock();
            let (mut seen, mut pending) = (BTreeSet::from([target]), vec![target]);
            while let Some(load) = pending.pop() {
                let onward = edges.range((load, WaiterId::MIN)..=(load, WaiterId::MAX));
                pending.extend(
                    onward
                        .map(|(_, &next)| next)
                        .filter(|&next| seen.insert(next)),
                );
            }
            if blocked.iter().any(|load| seen.contains(load)) {
                return None;
            }
            edges.extend(blocked.iter().map(|&load| ((load, waiter), target)));
        }
        Some(Self { waiter, blocked })
    }
}

impl Drop for Edges {
    fn drop(&mut self) {
        if !self.blocked.is_empty() {
            let mut edges = EDGES.lock();
            for &load in &self.blocked {
                edges.remove(&(load, self.waiter));
            }
        }
    }
}
