//! Telling someone that a background refresh went wrong, since no caller sees it.

use std::fmt;

use crate::cache::engine::{RefreshFailure, Refreshes};
use crate::reporter::Reporter;

static REPORTER: Reporter<RefreshError> = Reporter::new();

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
    REPORTER.set_hook(hook);
}

pub(super) fn report(refreshes: &Refreshes, cause: RefreshFailure) {
    if let Some(function) = refreshes.count_failure(cause) {
        let error = RefreshError { function, cause };
        REPORTER.report(&error, error.to_string());
    }
}
