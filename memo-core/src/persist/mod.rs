//! `#[memoize(persist)]`: a store behind a function's cache.
//!
//! A hit never comes here. The caller that leads a miss looks in the store first, and runs the body
//! with a write token that any invalidation makes void. Other processes learn of invalidations from
//! the function's invalidation log, which each of them polls.
//!
//! Each layer uses only those above it in this table.
//!
//! | layer | files |
//! |---|---|
//! | records | `identity`, `entry`, `trim`, `write`, `log`, `keyspace`, `write_token`, `markers` |
//! | a function's state | `origin`, `definition`, `subscription`, `local`, `function` |
//! | following the log | `exchange`, `touch`, `poll`, `subscribe`, `program` |
//! | a miss | `instance`, `manifest`, `lookup`, `load` |
//! | what the macro calls | `call`, `task`, `batch`, `control` |

mod batch;
mod call;
mod control;
mod definition;
mod entry;
mod exchange;
#[cfg(feature = "sqlite")]
mod file;
mod function;
mod health;
mod identity;
mod instance;
mod instantiations;
mod inventory;
mod join;
mod keyspace;
mod load;
mod local;
mod log;
mod lookup;
mod manifest;
mod markers;
mod origin;
mod paths;
mod poll;
mod program;
mod quota;
mod read_ahead;
mod report;
mod subscribe;
mod subscription;
mod task;
mod touch;
mod trim;
mod wait;
mod write;
mod write_token;

#[cfg(feature = "sqlite")]
pub use file::cache_file;
pub use inventory::Persisted;
#[cfg(feature = "sqlite")]
pub use program::clear_cache_file;
pub(crate) use program::{has_stores, invalidate_tag};
pub use report::{PersistError, on_error};

/// For the macro's output alone.
pub mod private {
    pub use super::batch::BatchTier;
    pub use super::call::*;
    pub use super::control::*;
    pub use super::definition::{CodeLocation, Definition};
    pub use super::function::Function;
    pub use super::instance::{instance, key_of, storable, value_of};
    pub use super::instantiations::OtherInstantiations;
    pub use super::origin::{StoreOrigin, StoreSource};
    pub use super::paths::{MaybePath, NotAPath};
    pub use super::program::list;
    pub use super::task::{run_async, take_task};
    pub use crate::__memo_at_load as at_load;
    pub use crate::store::codec::{Probe, comparable};
}
