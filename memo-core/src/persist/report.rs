//! Telling someone that a function went on without its store.

use std::fmt;

use crate::reporter::Reporter;
use crate::store::Error;

static REPORTER: Reporter<PersistError> = Reporter::new();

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
    REPORTER.set_hook(hook);
}

pub(super) fn announce(error: &PersistError) {
    REPORTER.report(error, error.function.clone());
}
