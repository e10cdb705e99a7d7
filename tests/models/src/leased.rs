//! The real lock with the real leasing of records to threads. Shuttle reorders no loads or stores,
//! so fences and the barrier are left to the loom model in `memo-core/src/raw/model.rs`.

#[path = "../../../memo-core/src/raw/lock.rs"]
mod lock;
#[path = "../../../memo-core/src/raw/lock_state.rs"]
mod lock_state;
#[path = "../../../memo-core/src/raw/reader.rs"]
#[expect(
    clippy::new_without_default,
    reason = "`ThreadSlot` is public only here"
)]
mod reader;

pub use lock::{Intent, Lock};
pub use reader::ThreadSlot;

mod shim {
    pub use std::sync::atomic::{AtomicU64, compiler_fence, fence};

    pub use crate::raw::Backoff;

    pub const READS_PER_CHECK: u32 = u32::MAX;

    /// So that a thread can exit, and pass on its record, while a lock is exclusive to it.
    pub fn writes_before_exclusive() -> u16 {
        2
    }

    pub fn barrier_is_ready() -> bool {
        true
    }

    pub fn barrier() {}
}
