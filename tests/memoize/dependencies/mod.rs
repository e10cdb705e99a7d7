//! Results follow what they read.

mod changes;
#[cfg(feature = "test-util")]
mod deadlines;
mod files;
#[cfg(feature = "test-util")]
mod graphs;
mod races;
mod recursions;
mod tags;
