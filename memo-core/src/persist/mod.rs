//! `#[memoize(persist)]`: a store behind a function's cache.
//!
//! A hit never comes here. The caller that leads a miss asks the store first (`inquiry`), and runs
//! the body on a `ticket` that any invalidation makes void. Other processes learn of invalidations
//! from the function's `bulletin`, which each of them polls (`watch`) and acts on (`contact`).

mod batch;
mod bulletin;
mod call;
mod contact;
mod control;
mod entry;
mod errand;
#[cfg(feature = "sqlite")]
mod file;
mod function;
mod health;
mod identity;
mod inquiry;
mod instance;
mod instantiations;
mod inventory;
mod manifest;
mod markers;
mod paths;
mod program;
mod quota;
mod read_ahead;
mod report;
mod shelf;
mod source;
mod task;
mod ticket;
mod trim;
mod uses;
mod wait;
mod watch;

#[cfg(feature = "sqlite")]
pub use file::{cache_file, clear_cache_file};
pub use inventory::Persisted;
pub(crate) use program::{has_stores, invalidate_tag};
pub use report::{PersistError, on_error};

/// For the macro's output alone.
pub mod private {
    pub use super::batch::BatchTier;
    pub use super::call::*;
    pub use super::control::*;
    pub use super::function::Function;
    pub use super::identity::{Definition, Place};
    pub use super::instance::{instance, key_of, storable, value_of};
    pub use super::instantiations::OtherInstantiations;
    pub use super::paths::{Argument, NotAPath};
    pub use super::program::list;
    pub use super::source::{Source, StoreSource};
    pub use super::task::{run_async, take_task};
    pub use crate::__memo_at_load as at_load;
    pub use crate::store::codec::{Probe, comparable};
}
