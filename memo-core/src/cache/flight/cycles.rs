//! Who waits for whom, across all caches, so that a wait that could never end does not begin.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::{FlightId, stack};

/// From (a blocked flight, the waiter inside it) to the flight that it waits for.
static EDGES: Mutex<BTreeMap<(FlightId, FlightId), FlightId>> = Mutex::new(BTreeMap::new());

/// A wait on record.
pub(super) struct Edges {
    waiter: FlightId,
    blocked: Vec<FlightId>,
}

impl Edges {
    /// Records that the computations enclosing the caller wait for `target`, unless `target` is one
    /// of them or already waits for one.
    pub fn add(waiter: FlightId, target: FlightId) -> Option<Self> {
        let blocked = stack::flights();
        if !blocked.is_empty() {
            let mut edges = EDGES.lock();
            let (mut seen, mut pending) = (BTreeSet::from([target]), vec![target]);
            while let Some(flight) = pending.pop() {
                let onward = edges.range((flight, FlightId::MIN)..=(flight, FlightId::MAX));
                pending.extend(
                    onward
                        .map(|(_, &next)| next)
                        .filter(|&next| seen.insert(next)),
                );
            }
            if blocked.iter().any(|flight| seen.contains(flight)) {
                return None;
            }
            edges.extend(blocked.iter().map(|&flight| ((flight, waiter), target)));
        }
        Some(Self { waiter, blocked })
    }
}

impl Drop for Edges {
    fn drop(&mut self) {
        if !self.blocked.is_empty() {
            let mut edges = EDGES.lock();
            for &flight in &self.blocked {
                edges.remove(&(flight, self.waiter));
            }
        }
    }
}
