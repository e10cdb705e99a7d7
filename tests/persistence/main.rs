//! `#[memoize(persist)]`, with real processes and real servers.
#![cfg(unix)]

#[macro_use]
#[path = "../idempotency/support/mod.rs"]
mod support;

mod batches;
mod bound;
mod builds;
mod dependencies;
mod dropping;
mod encoding;
mod file;
mod fleet;
mod generic_keys;
mod idle;
mod options;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod own_server;
mod processes;
mod refreshing;
mod requests;
mod signatures;

use std::sync::LazyLock;

use memo_core::store::Store;

/// For the tests that stay in one process.
static STORE: LazyLock<Store> = LazyLock::new(|| Store::open("memory://").unwrap());

/// Leaves a function with what a new process would have: its store alone.
fn restart(function: &str) {
    memo_core::caches().find(function).unwrap().clear();
}

#[test]
fn mistakes_get_one_clear_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/persist/*.rs");
}
