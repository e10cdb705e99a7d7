//! The workspace root: it owns `examples/` and `tests/`. The library is [`memo_core`].

/// Runs the snippets in the manual, each page under the features that it needs.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;

    #[cfg(feature = "test-util")]
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;

    #[doc = include_str!("../docs/recursion.md")]
    struct Recursion;

    #[doc = include_str!("../docs/services.md")]
    struct Services;

    #[doc = include_str!("../docs/invalidation.md")]
    struct Invalidation;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/persistence.md")]
    struct Persistence;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/idempotency.md")]
    struct Idempotency;

    #[cfg(feature = "tower")]
    #[doc = include_str!("../docs/http.md")]
    struct Http;

    #[cfg(feature = "store")]
    #[doc = include_str!("../docs/tickets.md")]
    struct Tickets;

    #[cfg(feature = "store")]
    #[doc = include_str!("../docs/locks.md")]
    struct Locks;

    #[cfg(feature = "store")]
    #[doc = include_str!("../docs/jobs.md")]
    struct Jobs;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/operations.md")]
    struct Operations;

    #[doc = include_str!("../docs/migrating.md")]
    struct Migrating;

    #[cfg(feature = "tokio-postgres")]
    #[doc = include_str!("../docs/reference/idempotent.md")]
    struct Idempotent;

    #[cfg(feature = "store")]
    #[doc = include_str!("../docs/reference/stores.md")]
    struct Stores;

    #[cfg(feature = "store")]
    #[doc = include_str!("../docs/reference/errors.md")]
    struct Errors;

    #[doc = include_str!("../docs/reference/telemetry.md")]
    struct Telemetry;
}
