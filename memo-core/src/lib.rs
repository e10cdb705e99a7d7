//! Remembers the results of calls.

#[cfg(feature = "store")]
pub mod idempotency;
#[cfg(feature = "store")]
pub mod store;

#[cfg(feature = "store")]
pub use memo_macros::idempotent;
