//! What concerns all of the program's persisted functions, including those that have not run.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::function::Function;
use super::markers;
use super::origin::is_unset;
use crate::scoped::current_sandbox;
use crate::store::{Error, ErrorKind};

static FUNCTIONS: Mutex<Vec<&'static Function>> = Mutex::new(Vec::new());

/// Called for each function as the program is loaded.
pub fn list(function: &'static Function) {
    FUNCTIONS.lock().push(function);
}

fn functions() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.lock().clone().into_iter()
}

/// Whether one of the functions has this name and version, or is of this build.
pub(super) fn has_version(version: u64) -> bool {
    static VERSIONS: Lazy<BTreeSet<u64>> = Lazy::new(|| {
        let identities =
            functions().filter_map(|function| function.definition.unreserved_identity().ok());
        identities
            .map(|identity| markers::version_of(&identity.digest))
            .collect()
    });
    VERSIONS.contains(&version)
}

pub(crate) fn has_stores() -> bool {
    current_sandbox().is_none() && !FUNCTIONS.lock().is_empty()
}

/// Tells every store, even after one has failed. This blocks.
pub(crate) fn invalidate_tag(number: u64) -> Result<(), Error> {
    let (mut told, mut all) = (Ok(()), Vec::<&Function>::new());
    for function in functions() {
        let panicked = |_| {
            Err(Error::new(
                ErrorKind::Other,
                "the expression after `persist =` panicked",
            ))
        };
        match catch_unwind(AssertUnwindSafe(|| function.open_marker_function()))
            .unwrap_or_else(panicked)
        {
            Ok(marker_function)
                if all
                    .iter()
                    .any(|other| std::ptr::eq(*other, marker_function)) => {}
            Ok(marker_function) => {
                all.push(marker_function);
                told = told.and(
                    marker_function
                        .publish(markers::invalidation(number))
                        .map(drop),
                );
            }
            Err(error) if is_unset(&error) => {}
            Err(error) => told = told.and(Err(error.context(function.definition.name()))),
        }
    }
    told
}

/// Removes the [`cache_file`](crate::cache_file), and so the results of all builds and versions. Functions forget what
/// they had from it: in this process at once, and in others within a second.
///
/// ```
/// if std::env::args().any(|argument| argument == "--clear-cache") {
///     memo_core::clear_cache_file()?;
/// }
/// # Ok::<(), memo_core::store::Error>(())
/// ```
///
/// # Errors
///
/// The file cannot be removed. On Windows that is so while any process has it open.
#[cfg(feature = "sqlite")]
pub fn clear_cache_file() -> Result<(), Error> {
    super::file::remove()?;
    let mut users = super::exchange::subscribed();
    users.retain(|function| matches!(function.definition.origin, super::origin::StoreOrigin::File));
    users.iter().try_for_each(|function| {
        let caught_up = function.catch_up();
        function.forget(&None);
        caught_up.map(drop)
    })
}
