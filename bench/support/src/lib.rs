//! What the benchmarks share.

pub mod race;
pub mod throwaway;
