//! What the lock needs from the machine. `model.rs` checks the same lock on a shim of its own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
pub use std::sync::atomic::{AtomicU64, compiler_fence, fence};
use std::thread;

pub use super::backoff::Backoff;
use super::os;
pub use super::os::barrier;
use super::reader::Reader;

/// This many fences cost about as much as one barrier. Prime, so no access pattern keeps in step.
pub const READS_PER_CHECK: u32 = 4093;

/// Whether `barrier` may be called. The first call asks the kernel.
pub fn barrier_is_ready() -> bool {
    static ASKED: AtomicBool = AtomicBool::new(false);
    static READY: AtomicBool = AtomicBool::new(false);
    if !ASKED.load(Relaxed) && !ASKED.swap(true, Relaxed) {
        let register = || READY.store(os::register_barrier(), Release);
        if Reader::count() == 1 {
            register();
        } else {
            // Among threads the kernel takes milliseconds, which no caller should wait for. If the
            // thread cannot start, readers keep their fences.
            let _ = thread::Builder::new()
                .name("memo-barrier".into())
                .spawn(register);
        }
    }
    READY.load(Acquire)
}
