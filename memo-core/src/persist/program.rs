//! All of the program's persisted functions, including those that have not run.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use once_cell::sync::Lazy;
use parking_lot::Mutex;

use super::function::Function;
use super::markers;
use super::source::is_unset;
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
    let (mut told, mut logs) = (Ok(()), Vec::<&Function>::new());
    for function in functions() {
        let panicked = |_| {
            Err(Error::new(
                ErrorKind::Other,
                "the expression after `persist =` panicked",
            ))
        };
        match catch_unwind(AssertUnwindSafe(|| function.open_log())).unwrap_or_else(panicked) {
            Ok(log) if logs.iter().any(|other| std::ptr::eq(*other, log)) => {}
            Ok(log) => {
                logs.push(log);
                told = told.and(log.post(markers::notice(number)).map(drop));
            }
            Err(error) if is_unset(&error) => {}
            Err(error) => told = told.and(Err(error.context(function.definition.name()))),
        }
    }
    told
}
