//! The workspace root: it owns `examples/` and `tests/`. The library is [`memo_core`].

/// Runs the snippets in the README.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Runs the snippets in the guide.
#[cfg(all(doctest, feature = "test-util"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;
