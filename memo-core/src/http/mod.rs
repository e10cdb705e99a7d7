//! A tower layer that makes any HTTP handler idempotent; see [`IdempotencyLayer`].

mod body;
mod builder;
mod exchange;
mod key;
mod problem;
mod recorded;
mod runs;
mod service;

/// The body of the requests that the inner service gets, and of all responses. It is axum's.
pub use axum::body::Body;

pub use self::builder::{Builder, IdempotencyLayer, NeedsScope};
pub use self::key::IdempotencyKey;
pub use self::recorded::{Outcome, Recorded};
pub use self::service::{Idempotency, ResponseFuture};
