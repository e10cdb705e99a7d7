//! How much a cache holds, and may hold.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use once_cell::race::OnceBox;

use super::hash::MAX_SHARDS;

/// An exact bound that all shards draw on.
pub(super) struct Bound {
    pub used: AtomicU64,
    pub limit: AtomicU64,
}

impl Bound {
    pub fn new(limit: u64) -> Self {
        Self {
            used: AtomicU64::new(0),
            limit: AtomicU64::new(limit),
        }
    }

    #[inline]
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    /// Changes a caller's holding to `wanted`, if that stays within the limit. Swapping one entry
    /// for another writes nothing, so a full cache's shards do not contend here.
    #[inline]
    pub fn hold(&self, held: &mut u64, wanted: u64) -> bool {
        let mut used = self.used();
        loop {
            let after = (used - *held)
                .checked_add(wanted)
                .filter(|&after| after <= self.limit());
            let Some(after) = after else { return false };
            if after != used
                && let Err(changed) = self
                    .used
                    .compare_exchange_weak(used, after, Relaxed, Relaxed)
            {
                used = changed;
                continue;
            }
            *held = wanted;
            return true;
        }
    }

    #[inline]
    pub fn release(&self, held: &mut u64) {
        if *held != 0 {
            self.used.fetch_sub(std::mem::take(held), Relaxed);
        }
    }
}

/// Misses write these, so they get a cache line that hits do not read.
#[repr(align(64))]
pub(super) struct Bounds {
    pub entries: Bound,
    /// Unused unless the cache has a `weigh`.
    pub weight: Bound,
    pub overflow: Account,
}

/// The bytes of all accounts.
pub(super) static USED: AtomicU64 = AtomicU64::new(0);

/// One cache's part of the recursion budget.
#[derive(Default)]
pub(super) struct Account {
    /// For each shard, its overflow entries. Written under the shard's lock, and made at the first charge.
    pub lens: OnceBox<[AtomicU32; MAX_SHARDS]>,
    pub bytes: AtomicU64,
    pub last_charge: AtomicU64,
    /// How many recursions are in futures that have been suspended, and so may be on no thread.
    pub suspended: AtomicU32,
}

impl Account {
    pub fn len(&self) -> u64 {
        (self.lens.get().into_iter().flatten())
            .map(|len| u64::from(len.load(Relaxed)))
            .sum()
    }

    #[inline]
    pub fn holds_bytes(&self) -> bool {
        self.bytes.load(Relaxed) > 0
    }

    #[inline]
    pub fn set_len(&self, shard: u8, len: u32) {
        if let Some(lens) = self.lens.get() {
            lens[usize::from(shard) % MAX_SHARDS].store(len, Relaxed);
        }
    }

    pub fn release(&self, bytes: u64) {
        if bytes > 0 {
            self.bytes.fetch_sub(bytes, Relaxed);
            USED.fetch_sub(bytes, Relaxed);
        }
    }

    pub fn close(&self) {
        (0..MAX_SHARDS as u8).for_each(|shard| self.set_len(shard, 0));
        self.release(self.bytes.load(Relaxed));
    }
}
