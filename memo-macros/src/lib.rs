//! The attribute macros of `memo-core`. Depend on that crate, which re-exports them.
