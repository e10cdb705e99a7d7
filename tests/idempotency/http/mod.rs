//! The HTTP layer, over loopback sockets with hyper's client.

mod app;
mod bodies;
mod client;
mod draft;
mod lifecycle;
mod options;
mod outcomes;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
mod processes;
mod recovery;
mod responses;
