//! Results follow what they read.

mod changes;
#[cfg(feature = "test-util")]
mod deadlines;
mod files;
mod races;
mod recursions;
mod tags;
