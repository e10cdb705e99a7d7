//! How a key's hash is divided.

pub(super) const MAX_SHARDS: usize = 32;

/// A key's hash. The high half finds it in a shard, and the bits just below choose the shard.
#[derive(Clone, Copy)]
pub(crate) struct Hash(pub(super) u64);

impl Hash {
    /// All of a hash that an engine uses.
    pub(super) fn of(shard: u8, in_shard: u32) -> Self {
        Self(u64::from(in_shard) << 32 | u64::from(shard) << (32 - MAX_SHARDS.ilog2()))
    }

    #[inline]
    pub(super) fn in_shard(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The key's number among those that results depend on.
    #[inline]
    pub fn leaf(self) -> u64 {
        self.in_shard().into()
    }
}
