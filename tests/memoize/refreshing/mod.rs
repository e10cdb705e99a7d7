//! Replacing values before they expire, and going on when that fails.

#[cfg(feature = "test-util")]
mod background;
mod conditions;
mod entries;
mod failing;
#[cfg(feature = "test-util")]
mod lifetimes;
