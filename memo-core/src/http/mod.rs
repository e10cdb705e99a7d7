//! A tower layer that makes any HTTP handler idempotent; see [`IdempotencyLayer`].

mod body;
mod builder;
mod content;
mod exchange;
mod fingerprint;
mod in_flight;
mod key;
mod layer;
mod outcome;
mod problem;
mod recorded;
mod recording;
mod service;

/// The body of the requests that the inner service gets, and of all responses. It is axum's.
pub use axum::body::Body;

pub use self::builder::{Builder, NeedsScope};
pub use self::key::IdempotencyKey;
pub use self::layer::IdempotencyLayer;
pub use self::outcome::Outcome;
pub use self::recorded::Recorded;
pub use self::service::{Idempotency, ResponseFuture};
