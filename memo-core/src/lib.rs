//! Remembers the results of calls.
//!
//! [`#[memoize]`](memoize) turns a pure function into a lookup in its own thread-safe, bounded
//! cache. [`Cache`] is the same engine by hand, and [`caches`] shows how they are doing.
//!
//! ```
//! use memo_core::memoize;
//!
//! #[memoize]
//! fn fibonacci(n: u32) -> u128 {
//!     if n < 2 { n.into() } else { fibonacci(n - 1) + fibonacci(n - 2) }
//! }
//!
//! assert_eq!(fibonacci(100), 354_224_848_179_261_915_075);
//! ```
//!
//! # Cargo features
//!
//! All are off by default.
//!
//! | feature | adds |
//! |---|---|
//! | `metrics` | counters, gauges and histograms for each named cache, and for calls and stores |
//! | `tracing` | a span around each run of a body, and events |
//! | `test-util` | `test_util::Sandbox`: empty caches and a manual clock for one test |
//! | `js` | on `wasm32-unknown-unknown`, JavaScript's clock and timers, which expiry needs there |
//! | `store` | `persist = STORE`, `#[idempotent]`, tickets, locks, jobs and the memory store |
//! | `sqlite`, `postgres`, `redis` | those stores; `sqlite` also allows a bare `persist` |
//! | `tokio-postgres`, `diesel` | `transaction =` on those drivers |
//! | `tower` | `http::IdempotencyLayer` |
#![cfg_attr(docsrs, feature(doc_cfg))]

mod cache;
mod directory;
mod function;
mod hint;
#[cfg(feature = "tower")]
pub mod http;
#[cfg(feature = "store")]
pub mod idempotency;
mod key;
#[cfg(feature = "store")]
mod persist;
mod raw;
mod reporter;
mod scoped;
#[cfg(feature = "store")]
pub mod store;
mod tags;
#[cfg(feature = "test-util")]
pub mod test_util;
mod thread_state;

pub use cache::budget::set_recursion_budget;
pub use cache::dependency::{Tracker, depends_on, depends_on_file, tracker};
pub use cache::engine::RefreshFailure;
pub use cache::{Builder, Cache, Cause, Entry, ItemMap, Policy, Stats, Status};
pub use function::background::{RefreshError, on_refresh_error};
pub use function::listing::{Caches, caches};
pub use function::registry::{FunctionCache, clear_all};
pub use function::switch::set_enabled;
pub use key::Key;
pub use key::parts::KeyParts;
#[cfg(feature = "store")]
pub use memo_macros::idempotent;
#[doc = include_str!("memoize.md")]
pub use memo_macros::memoize;
#[cfg(feature = "store")]
pub use persist::{PersistError, Persisted, on_error};
#[cfg(feature = "sqlite")]
pub use persist::{cache_file, clear_cache_file};
pub use tags::{TagError, invalidate_tag, invalidate_tag_async};

/// For the macro's output alone. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use std::marker::PhantomData;
    pub use std::sync::Arc;
    pub use std::{borrow::ToOwned, vec::Vec};

    pub use crate::cache::dependency::Sources;
    pub use crate::cache::engine::{Batch, CallMode, ItemResult, Miss, Start, run};
    pub use crate::cache::heap::{HeapProbe, guess};
    pub use crate::cache::items::BatchResult;
    pub use crate::cache::outcome::{Fallible, Plain, SharesErrors};
    pub use crate::function::background::{OwnedArgument, claim, claim_items, keep, keep_borrowed};
    pub use crate::function::call::*;
    pub use crate::function::checks::*;
    pub use crate::function::handle::{FunctionHandle, KeyHandle, with_key_handle};
    pub use crate::function::instantiations::OtherInstantiations;
    pub use crate::function::returns::*;
    pub use crate::function::site::Site;
    pub use crate::function::within::reference;
    pub use crate::key::infer::Infer;
    pub use crate::key::input::{Always, Sometimes, input};
    pub use crate::key::shape::{Behind, Each, Maybe, Text, Whole};
    #[cfg(feature = "store")]
    pub use crate::persist::private as persist;

    pub mod heap {
        pub use crate::cache::heap::{Counted as _, Guessed as _, PartlyCounted as _};
    }
}
