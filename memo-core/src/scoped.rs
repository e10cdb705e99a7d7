//! A lazily made value. With `test-util`, each sandbox has its own.

use once_cell::sync::OnceCell;

pub(crate) struct Scoped<T> {
    outside: OnceCell<T>,
    #[cfg(feature = "test-util")]
    sandboxed: crate::directory::Directory<OnceCell<T>>,
}

impl<T> Scoped<T> {
    pub const fn new() -> Self {
        Self {
            outside: OnceCell::new(),
            #[cfg(feature = "test-util")]
            sandboxed: crate::directory::Directory::new(),
        }
    }

    #[inline]
    fn cell(&self) -> &OnceCell<T> {
        #[cfg(feature = "test-util")]
        if let Some(sandbox) = current_sandbox() {
            return self.sandboxed.get_or_init(sandbox, OnceCell::new);
        }
        &self.outside
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.cell().get()
    }

    #[inline]
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        self.cell().get_or_init(init)
    }
}

impl<T> Default for Scoped<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// The number of the sandbox that this thread is in.
#[inline]
pub(crate) fn current_sandbox() -> Option<usize> {
    #[cfg(feature = "test-util")]
    return sandbox::CURRENT.get();
    #[cfg(not(feature = "test-util"))]
    None
}

/// Runs `work` in a sandbox that [`current_sandbox`] has named.
#[cfg_attr(not(feature = "test-util"), expect(unused_variables))]
pub(crate) fn in_sandbox<T>(number: Option<usize>, work: impl FnOnce() -> T) -> T {
    #[cfg(feature = "test-util")]
    let _entered = number.map(sandbox::Entered::new);
    work()
}

/// What the caches need of `test_util`, which is built on them.
#[cfg(feature = "test-util")]
pub(crate) mod sandbox {
    use std::cell::Cell;
    use std::sync::Arc;
    use std::sync::atomic::AtomicU64;

    use super::{Scoped, current_sandbox};

    thread_local! {
        pub(super) static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    }

    /// The clock of the sandbox that this thread is in.
    pub fn clock() -> Option<Arc<AtomicU64>> {
        static CLOCKS: Scoped<Arc<AtomicU64>> = Scoped::new();
        current_sandbox().map(|_| CLOCKS.get_or_init(Arc::default).clone())
    }

    /// Keeps this thread in a sandbox until it is dropped.
    pub struct Entered(Option<usize>);

    impl Entered {
        pub fn new(sandbox: usize) -> Self {
            Self(CURRENT.replace(Some(sandbox)))
        }
    }

    impl Drop for Entered {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
}
