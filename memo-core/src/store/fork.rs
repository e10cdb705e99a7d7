//! What becomes of stores in the child of a `fork`.
//!
//! The child has none of the parent's threads, and shares its sockets and its poller. So what the
//! parent made is never used or dropped there: an inherited store refuses, and the rest is made anew.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use once_cell::race::OnceBox;

static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A number that is greater in a child than in its parent, once [`watch`] has been called.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(SeqCst)
}

/// Precedes making anything that a child must not inherit.
pub(crate) fn watch() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, SeqCst);
        }
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        REGISTERED.call_once(|| crate::raw::fork::on_fork(None, None, Some(in_child)));
    }
}

/// A value for a `static`, which each process makes for itself. It takes no lock.
pub(crate) struct PerProcess<T> {
    make: fn() -> T,
    first: OnceBox<Made<T>>,
}

struct Made<T> {
    generation: u32,
    value: T,
    in_child: OnceBox<Made<T>>,
}

impl<T> PerProcess<T> {
    /// Threads that race may each call `make`, and all but one drop what it gave.
    pub(crate) const fn new(make: fn() -> T) -> PerProcess<T> {
        let first = OnceBox::new();
        PerProcess { make, first }
    }
}

impl<T> std::ops::Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        let make = || {
            watch();
            Box::new(Made {
                generation: generation(),
                value: (self.make)(),
                in_child: OnceBox::new(),
            })
        };
        let mut made = self.first.get_or_init(make);
        while made.generation != generation() {
            made = made.in_child.get_or_init(make);
        }
        &made.value
    }
}
