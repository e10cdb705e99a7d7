//! What the lock needs from the machine. `model.rs` checks the same lock on a shim of its own.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
pub use std::sync::atomic::{AtomicU64, compiler_fence, fence};
use std::time::Duration;
use std::{env, thread};

pub use super::backoff::Backoff;
use super::os;

/// This many fences cost about as much as one barrier. Prime, so no access pattern keeps in step.
pub const READS_PER_CHECK: u32 = 4093;

static READY: AtomicBool = AtomicBool::new(false);

/// How many writes in a row first make a lock exclusive. Few programs are worth asking the kernel.
pub fn writes_before_exclusive() -> u16 {
    if READY.load(Relaxed) { 4 } else { 512 }
}

/// Makes every store that another thread has executed visible to this one.
pub fn barrier() {
    if !os::barrier() {
        // A sandbox has forbidden the call since it was registered. No lock drops its fences from now
        // on, and those that have done so wait once: a processor holds a store back for microseconds,
        // and never past an interrupt or a switch of threads.
        READY.store(false, Release);
        thread::sleep(Duration::from_millis(20));
        fence(SeqCst);
    }
}

/// Whether `barrier` may be called. The first call asks the kernel.
pub fn barrier_is_ready() -> bool {
    static ASKED: AtomicBool = AtomicBool::new(false);
    if os::HAS_BARRIER
        && !ASKED.load(Relaxed)
        && !ASKED.swap(true, Relaxed)
        && env::var_os("MEMO_NO_MEMBARRIER").is_none()
    {
        let register = || READY.store(os::register_barrier(), Release);
        if os::is_only_thread() {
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
