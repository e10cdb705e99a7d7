//! Hearing of `fork`, for which `std` has no interface.
#![allow(unsafe_code)]

/// Has the three functions called around each later fork, on the thread that forks.
pub(crate) fn on_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions without arguments, and a panic cannot leave them.
    // The call fails only if memory has run out.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}
