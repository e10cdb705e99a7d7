//! The workspace root: it owns `examples/` and `tests/`. The library is [`memo_core`].
