//! Telling someone that a background refresh went wrong, since no caller sees it.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::cache::engine::{RefreshFailure, Refreshes};

type Hook = Arc<dyn Fn(&RefreshError) + Send + Sync>;
static HOOK: Mutex<Option<Hook>> = Mutex::new(None);

/// A background refresh that gave no new value; see [`on_refresh_error`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefreshError {
    /// The function's `name`, or else its path.
    pub function: String,
    /// What went wrong.
    pub cause: RefreshFailure,
}

impl fmt::Display for RefreshError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, cause } = self;
        write!(f, "a background refresh of `{function}` {cause}")
    }
}

impl std::error::Error for RefreshError {}

/// Sends the failures of background refreshes to `hook`, on any thread, in place of one line on
/// standard error for each function and cause.
///
/// A function reports each cause once, and again after a refresh has succeeded.
/// [`Stats::refresh_errors`](crate::Stats::refresh_errors) counts them all.
///
/// ```
/// memo_core::on_refresh_error(|error| eprintln!("{}: {}", error.function, error.cause));
/// ```
pub fn on_refresh_error(hook: impl Fn(&RefreshError) + Send + Sync + 'static) {
    let replaced = HOOK.lock().replace(Arc::new(hook));
    drop(replaced);
}

pub(super) fn report(refreshes: &Refreshes, cause: RefreshFailure) {
    static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let Some(function) = refreshes.count_failure(cause) else {
        return;
    };
    let (error, hook) = (RefreshError { function, cause }, HOOK.lock().clone());
    // A panic here must not take the place of a call's result, or end a thread of the pool.
    let _ = catch_unwind(AssertUnwindSafe(|| match hook {
        Some(hook) => hook(&error),
        None if PRINTED.lock().insert(error.to_string()) => eprintln!("memo: {error}"),
        None => {}
    }));
}
