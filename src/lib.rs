//! The workspace root: it owns `examples/` and `tests/`. The library is [`memo_core`].

/// Runs the snippets in the README.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Runs the snippets in the page on migrating.
#[cfg(doctest)]
#[doc = include_str!("../docs/migrating.md")]
struct Migrating;

/// Runs the snippets in the page on services.
#[cfg(doctest)]
#[doc = include_str!("../docs/services.md")]
struct Services;

/// Runs the snippets in the guide.
#[cfg(all(doctest, feature = "test-util"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

/// Runs the snippets in the page on invalidation.
#[cfg(doctest)]
#[doc = include_str!("../docs/invalidation.md")]
struct Invalidation;

/// Runs the snippets in the pages on the safety side.
#[cfg(all(doctest, feature = "store"))]
mod safety {
    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/idempotency.md")]
    struct Idempotency;

    #[cfg(feature = "tower")]
    #[doc = include_str!("../docs/http.md")]
    struct Http;

    #[doc = include_str!("../docs/tickets.md")]
    struct Tickets;

    #[doc = include_str!("../docs/locks.md")]
    struct Locks;

    #[doc = include_str!("../docs/jobs.md")]
    struct Jobs;
}

/// Runs the snippets in the page on persistence.
#[cfg(all(doctest, feature = "sqlite"))]
#[doc = include_str!("../docs/persistence.md")]
struct Persistence;
