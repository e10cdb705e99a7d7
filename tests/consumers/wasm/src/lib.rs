//! Checks for `run.mjs`. A failed assertion traps, and the stack trace names the check.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

#[cfg(not(feature = "js"))]
mod bare;
mod everywhere;
#[cfg(feature = "js")]
mod js;

/// Returns another number at each run, so two equal results mean one run.
fn run_number() -> u32 {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    RUNS.fetch_add(1, Relaxed)
}

/// Exports each function in the way that the build needs.
macro_rules! checks {
    ($($check:item)*) => {$(
        #[cfg_attr(feature = "js", wasm_bindgen::prelude::wasm_bindgen)]
        #[cfg_attr(not(feature = "js"), unsafe(no_mangle))]
        $check
    )*};
}
use checks;
