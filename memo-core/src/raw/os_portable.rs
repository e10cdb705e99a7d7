//! The services of `os.rs` elsewhere: one clock at most, and no process-wide barrier.

pub use now as coarse_now;

/// `wasm32-unknown-unknown` has no clock but JavaScript's, which a module would have to import.
pub const HAS_CLOCK: bool =
    cfg!(feature = "js") || !cfg!(all(target_family = "wasm", target_os = "unknown"));

/// Nanoseconds on the monotonic clock. Always zero without one.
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

pub fn register_barrier() -> bool {
    false
}

pub fn barrier() -> bool {
    unreachable!("no lock drops its fences unless the barrier was registered");
}
