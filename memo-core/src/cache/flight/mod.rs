//! Single flight: the computations in progress, and how others wait for them.

use std::num::NonZeroU64;

pub(super) use pace::{Pace, Stopwatch};
pub(super) use room::{Audience, Ending, Turn, Waiter};

pub(super) mod alarm;
mod cycles;
mod pace;
mod room;
pub(super) mod stack;

/// Unique in the process.
pub(super) type FlightId = NonZeroU64;

/// A key that is being computed. Removing it from its shard is what cancels it: a runner stores
/// its result only if it finds its own flight still there.
pub(super) struct Flight<K, V> {
    pub id: FlightId,
    pub key: K,
    pub hash: u32,
    /// More than one once waiters have given up on the first.
    pub runners: u32,
    /// The cache held an older entry for the key when the flight began.
    pub replaces: bool,
    pub audience: Option<Audience<V>>,
}

/// A 32-bit hash as `hashbrown` wants it: it reads the lowest and the highest bits.
#[inline]
pub(super) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
