//! The HTTP layer, over loopback sockets with hyper's client.

mod app;
mod client;
mod draft;
mod lifecycle;
mod options;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
mod processes;
mod responses;
