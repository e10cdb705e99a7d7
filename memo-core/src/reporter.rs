//! Where failures go that no caller sees: to the user's hook, or else to standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

type Hook<E> = Arc<dyn Fn(&E) + Send + Sync>;

pub(crate) struct Reporter<E> {
    hook: Mutex<Option<Hook<E>>>,
    printed: Mutex<BTreeSet<String>>,
}

impl<E: Display> Reporter<E> {
    pub const fn new() -> Self {
        Self {
            hook: Mutex::new(None),
            printed: Mutex::new(BTreeSet::new()),
        }
    }

    pub fn set_hook(&self, hook: impl Fn(&E) + Send + Sync + 'static) {
        // The old one is dropped after the lock.
        let replaced = self.hook.lock().replace(Arc::new(hook));
        drop(replaced);
    }

    /// With no hook, only the first error of each `topic` is printed.
    pub fn report(&self, error: &E, topic: String) {
        let hook = self.hook.lock().clone();
        // A panic here must not take the place of a call's result, or end a background thread.
        let _ = catch_unwind(AssertUnwindSafe(|| match hook {
            Some(hook) => hook(error),
            None if self.printed.lock().insert(topic) => eprintln!("memo: {error}"),
            None => {}
        }));
    }
}
