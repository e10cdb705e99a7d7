//! What a listener is told of a removal.

/// Why an entry left its cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// It made room under `capacity` or `max_weight`.
    Evicted,
    /// Its `ttl` or `idle` time ran out.
    Expired,
    /// `invalidate` or `invalidate_if` removed it.
    Invalidated,
    /// A newer result took its place.
    Replaced,
    /// `clear` removed it.
    Cleared,
    /// A memoized result or a `Cache` entry that it was computed from has changed.
    Dependency,
    /// One of its own tags was invalidated.
    Tag,
    /// A file that its own body read has changed.
    File,
}
