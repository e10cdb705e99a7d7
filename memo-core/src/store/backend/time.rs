//! Times and spans as records hold them: in milliseconds.

use std::time::Duration;

/// A thousand years. Added to the time, it is still exact in a Lua number.
pub(crate) const LONGEST_SPAN: i64 = 1000 * 365 * 24 * 60 * 60 * 1000;

/// Rounds up, so that nothing ends early.
#[inline]
pub(crate) fn millis(span: Duration) -> i64 {
    let seconds = span.as_secs().min(LONGEST_SPAN as u64 / 1000) as i64;
    seconds * 1000 + i64::from(span.subsec_nanos().div_ceil(1_000_000))
}

/// The wall clock of this machine, which is the store's for the embedded backends.
pub(crate) fn system_time() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, millis)
}
