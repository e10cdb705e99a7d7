//! Stores and `#[idempotent]`, through the public API. Servers come from `scripts/serve`.

#[macro_use]
mod support;

mod attribute;
mod bad_input;
mod custom_backend;
#[cfg(all(unix, any(feature = "postgres", feature = "redis")))]
mod own_server;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(all(unix, any(feature = "sqlite", feature = "postgres", feature = "redis")))]
mod processes;
mod records;
#[cfg(any(feature = "postgres", feature = "redis"))]
mod replies;
mod situations;
#[cfg(feature = "sqlite")]
mod sqlite;

#[test]
fn mistakes_in_the_attribute_get_one_clear_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/idempotent/*.rs");
}
