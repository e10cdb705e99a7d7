//! `#[memoize]` and `Cache` through the public API, a module per topic.
#![expect(clippy::type_complexity, reason = "tables of cases")]

mod support;

mod batches;
mod bounds;
mod by_hand;
mod control;
mod dependencies;
mod eviction;
#[cfg(feature = "test-util")]
mod expiry;
mod faults;
mod invalidation;
mod key_shapes;
mod keys;
mod real_clock;
mod recursion;
#[cfg(feature = "test-util")]
mod reference;
mod refreshing;
#[cfg(feature = "test-util")]
mod sandbox;
mod signatures;
mod single_flight;
mod statistics;
mod thread_local;
mod user_code;
mod waiting;
