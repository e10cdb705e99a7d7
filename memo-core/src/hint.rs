//! Hints to the optimizer that the oldest supported compiler lacks.

/// `std::hint::cold_path`, which needs Rust 1.95.
#[cold]
#[inline(always)]
pub(crate) fn cold_path() {}
