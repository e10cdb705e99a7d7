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
    return crate::test_util::current();
    #[cfg(not(feature = "test-util"))]
    None
}
