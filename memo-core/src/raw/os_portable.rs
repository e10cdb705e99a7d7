//! The services of `os.rs` elsewhere: one clock at most, and no process-wide barrier.

pub use now as coarse_now;

/// `wasm32-unknown-unknown` has no clock but JavaScript's, which a module would have to import.
pub const HAS_CLOCK: bool =
    cfg!(feature = "js") || !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// Nanoseconds on the monotonic clock that goes on during sleep, which that of `Instant` does not.
#[cfg(target_vendor = "apple")]
#[allow(unsafe_code)]
pub fn now() -> u64 {
    const CLOCK_MONOTONIC_RAW: u32 = 4;
    // SAFETY: libSystem has had this function since macOS 10.12. It takes and returns an integer.
    unsafe extern "C" {
        safe fn clock_gettime_nsec_np(clock: u32) -> u64;
    }
    clock_gettime_nsec_np(CLOCK_MONOTONIC_RAW)
}

/// Nanoseconds on the monotonic clock. Always zero without one.
#[cfg(not(target_vendor = "apple"))]
pub fn now() -> u64 {
    #[cfg(not(all(target_family = "wasm", target_os = "unknown", feature = "js")))]
    use std::time::Instant;

    use once_cell::sync::Lazy;
    #[cfg(all(target_family = "wasm", target_os = "unknown", feature = "js"))]
    use web_time::Instant;

    static START: Lazy<Instant> = Lazy::new(Instant::now);
    if HAS_CLOCK {
        START.elapsed().as_nanos() as u64
    } else {
        0
    }
}

pub const HAS_BARRIER: bool = false;

pub fn is_only_thread() -> bool {
    false
}

pub fn register_barrier() -> bool {
    false
}

pub fn barrier() -> bool {
    unreachable!("no lock drops its fences unless the barrier was registered");
}
