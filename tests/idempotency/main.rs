//! Stores and all that is built on them, through the public API. Servers come from `scripts/serve`.

#[macro_use]
mod support;

mod attribute;
mod bad_input;
mod call_options;
mod corrections;
mod custom_backend;
#[cfg(all(unix, feature = "sqlite", feature = "tower"))]
mod forks;
#[cfg(feature = "tower")]
mod http;
mod jobs;
mod locks;
#[cfg(all(unix, any(feature = "postgres", feature = "redis")))]
mod own_server;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "tokio-postgres")]
mod postgres_drivers;
#[cfg(feature = "postgres")]
mod postgres_savepoints;
#[cfg(all(unix, any(feature = "sqlite", feature = "postgres", feature = "redis")))]
mod processes;
mod records;
mod recovery;
mod releases;
mod replays;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod replies;
mod situations;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tickets;

#[test]
fn mistakes_in_the_attribute_get_one_clear_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/idempotent/*.rs");
}
