//! A value with its times, as users see it.

use std::time::Duration;

/// What [`Cache::peek_entry`](crate::Cache::peek_entry) finds.
///
/// ```
/// use std::time::Duration;
///
/// let cache = memo_core::Cache::builder().ttl(Duration::from_secs(60)).build();
/// cache.insert(1, "one");
/// let entry = cache.peek_entry(&1).unwrap();
/// assert_eq!(entry.value, "one");
/// assert!(entry.age < entry.time_left);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<V> {
    /// A copy of the value.
    pub value: V,
    /// How long ago it was made. A value that never expires or needs a refresh carries no times.
    pub age: Option<Duration>,
    /// How long until it expires, if it is not used again. `None` if it never does.
    pub time_left: Option<Duration>,
}
