//! Hearing of `fork`, for which `std` has no interface.
#![allow(unsafe_code)]

type Handler = Option<extern "C" fn()>;

/// Has the handlers called around each later fork, on the thread that forks.
pub(crate) fn on_fork(before: Handler, in_parent: Handler, in_child: Handler) {
    let [before, in_parent, in_child] = [before, in_parent, in_child].map(|f| f.map(|f| f as _));
    // SAFETY: the handlers are safe functions without arguments, and a panic cannot leave them.
    // The call fails only if memory has run out.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) };
}
