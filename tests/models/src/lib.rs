//! memo-core's own source files, compiled for the model checker.
//!
//! Here the names `std` and `parking_lot` lead to the shim, so those files need no switch, and an
//! atomic or a mutex that is added to them is modelled at once.
#![allow(unused, unexpected_cfgs, reason = "only part of memo-core is here")]

extern crate memo_shim as parking_lot;
extern crate memo_shim as std;

macro_rules! thread_local {
    ($($statics:tt)*) => { memo_shim::model_thread_local! { $($statics)* } };
}

mod background;
#[path = "../../../memo-core/src/cache/mod.rs"]
mod cache;
#[path = "../../../memo-core/src/directory.rs"]
mod directory;
#[path = "../../../memo-core/src/hint.rs"]
mod hint;
#[path = "../../../memo-core/src/key/mod.rs"]
mod key;
pub mod leased;
mod nested;
mod raw;
#[path = "../../../memo-core/src/scoped.rs"]
mod scoped;
#[path = "../../../memo-core/src/thread_state.rs"]
mod thread_state;
mod tier;

pub use cache::{Builder, Cache, Cause, Policy, Stats, Status};
pub use key::Key;
pub use nested::{nested_call, unlinked};
