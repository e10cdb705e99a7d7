//! Telling someone that a function went on without its store.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::store::Error;

type Hook = Arc<dyn Fn(&PersistError) + Send + Sync>;
static HOOK: Mutex<Option<Hook>> = Mutex::new(None);

/// Why a function with `persist` went on without its store; see [`on_error`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PersistError {
    /// The function's `name`, or else its path.
    pub function: String,
    /// What went wrong.
    pub cause: Error,
}

impl fmt::Display for PersistError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, cause } = self;
        write!(f, "`{function}` went on without its store: {cause}")
    }
}

impl std::error::Error for PersistError {}

/// Sends the failures of functions with `persist` to `hook`, on any thread, in place of one line on
/// standard error for each function.
///
/// A function reports a failure, and then no more until it has stored a result again.
/// [`Stats::store_errors`](crate::Stats::store_errors) counts them all.
///
/// ```
/// memo_core::on_error(|error| eprintln!("cache of {}: {}", error.function, error.cause));
/// ```
pub fn on_error(hook: impl Fn(&PersistError) + Send + Sync + 'static) {
    let replaced = HOOK.lock().replace(Arc::new(hook));
    drop(replaced);
}

pub(super) fn announce(error: &PersistError) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let hook = HOOK.lock().clone();
    // A panic here must not take the place of a call's result.
    let _ = catch_unwind(AssertUnwindSafe(|| match hook {
        Some(hook) => hook(error),
        None if PRINTED.lock().insert(error.function.clone()) => eprintln!("memo: {error}"),
        None => {}
    }));
}
