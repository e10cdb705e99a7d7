//! Makes each store operation fail in turn, and drops each future at each await in turn.

#[path = "../idempotency/support/mod.rs"]
mod support;

mod calls;
mod cancellation;
mod history;
mod jobs;
mod layer;
mod network;
mod postgres;
mod process;
mod relay;
mod search;
mod sqlite;
mod transaction;
mod verdict;
