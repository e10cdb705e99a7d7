//! Numbers for loads and their waiters.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Unique among running loads: a number for the shard, and the load's id in it.
pub(crate) type LoadId = (usize, u32);

pub(super) type WaiterId = u64;

pub fn new_id() -> WaiterId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// Stands for the loads of a thread that are not on its stack.
pub fn of_thread(index: usize) -> LoadId {
    (1, index as u32)
}

/// Stands for the loads of a batch.
pub fn of_batch(number: u64) -> LoadId {
    (2, number as u32)
}
