//! The services of `os.rs` elsewhere: one clock, and no process-wide barrier.

#[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
use std::time::Instant;

use once_cell::sync::Lazy;
#[cfg(all(target_family = "wasm", target_os = "unknown"))]
use web_time::Instant;

pub use now as coarse_now;

/// Nanoseconds on the monotonic clock.
pub fn now() -> u64 {
    static START: Lazy<Instant> = Lazy::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

pub fn register_barrier() -> bool {
    false
}

pub fn barrier() {
    unreachable!("no lock drops its fences unless the barrier was registered");
}
