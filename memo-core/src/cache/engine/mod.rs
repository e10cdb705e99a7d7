//! The cache behind both `#[memoize]` and `Cache`: shards, each under its own [`Lock`], that draw on
//! one exact bound.
//!
//! The only user code that runs under a lock is a key's `Eq`, a value's `Clone`, `weigh` and the
//! predicate of `invalidate_if`. A memoized call made from there runs its body and keeps nothing.

use std::any::TypeId;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use once_cell::race::OnceBox;
use once_cell::sync::{Lazy, OnceCell};

use super::builder::{Hooks, Settings};
use super::expiry::Clock;
use super::flight::Pace;
pub(crate) use super::flight::Repay;
use super::meter::Meter;
use super::{Builder, Policy};
use crate::key::query::Lookup;
use crate::raw::Lock;
pub(crate) use control::{Control, Paused, SharedControl};
use loan::Lender;

pub use miss::{Miss, NoHit, Start};
pub use running::{Running, run};
use shard::Shard;
#[cfg(feature = "store")]
pub(crate) use tier::{Life, Recalled, Terms};

mod admit;
mod control;
mod departures;
mod finish;
mod hit;
mod loan;
mod miss;
mod plain;
mod reclaim;
mod running;
mod shard;
#[cfg(feature = "store")]
mod tier;

const DEFAULT_CAPACITY: usize = 10_000;
/// Slot numbers have 32 bits.
const MAX_CAPACITY: u64 = 4_000_000_000;
/// Each shard evicts on its own, and with fewer entries than this its choices get worse.
const MIN_SHARD_ENTRIES: u64 = 512;
const MAX_SHARDS: usize = 32;

/// A key's hash. The high half finds it in a shard, and the bits just below choose the shard.
#[derive(Clone, Copy)]
pub(crate) struct Hash(u64);

impl Hash {
    #[inline]
    fn in_shard(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// Random for each process, so that nobody can choose keys that collide.
#[derive(Clone)]
struct Seed(u64, SharedSeed);

static SEED: Lazy<Seed> = Lazy::new(|| {
    let random = RandomState::new();
    Seed(random.hash_one(0), SharedSeed::from_u64(random.hash_one(1)))
});

/// The part of an engine that does not depend on its types, and so is compiled once.
#[repr(C)]
pub(crate) struct Core {
    seed: Seed,
    shard_mask: usize,
    /// Every hit has a deadline to check or an order to keep.
    checks_hits: bool,
    values_expire: bool,
    /// See `plain.rs`.
    is_plain: bool,
    pub meter: Arc<Meter>,
    clock: Clock,
    settings: Settings,
    /// For each shard, a time before which none of its entries is dead. Made with the first entry
    /// that can expire.
    quiet_until: OnceCell<Box<[AtomicU64]>>,
    /// The one function that this cache serves.
    pub owner: OnceCell<TypeId>,
    /// How many [`Paused`] there are.
    pauses: AtomicU32,
    /// Spreads evictions from other shards over all of them.
    next_donor: AtomicU32,
    pace: Pace,
    lender: Lender,
}

impl Core {
    fn new(settings: Settings, has_ttl_hook: bool, control: Weak<SharedControl>) -> Self {
        let Settings {
            ttl,
            lifetimes,
            policy,
            max_weight,
            ..
        } = settings;
        let values_expire = has_ttl_hook || lifetimes.limit(ttl);
        let stated = settings
            .capacity
            .or(settings.max_weight.map(|_| usize::MAX));
        let capacity = (stated.unwrap_or(DEFAULT_CAPACITY) as u64).min(MAX_CAPACITY);
        let shards = match (policy, max_weight) {
            (Policy::Lru, _) => 1,
            // The number of entries is unknown; guess from bytes, at a kilobyte each.
            (_, Some(weight)) => (capacity.min(weight / 1024) / MIN_SHARD_ENTRIES).min(16),
            (_, None) if capacity == MAX_CAPACITY => 16,
            (_, None) => (capacity / MIN_SHARD_ENTRIES).min(MAX_SHARDS as u64),
        };
        let meter = Arc::new(Meter::new(capacity, settings.max_weight));
        if let Some(name) = &settings.name {
            meter.telemetry.set_name(name);
        }
        Self {
            seed: SEED.clone(),
            shard_mask: (1 << shards.max(1).ilog2()) - 1,
            checks_hits: values_expire || policy == Policy::Lru,
            values_expire,
            is_plain: !values_expire && max_weight.is_none(),
            meter,
            clock: Clock::new(),
            settings,
            quiet_until: OnceCell::new(),
            owner: OnceCell::new(),
            pauses: AtomicU32::new(0),
            next_donor: AtomicU32::new(0),
            pace: Pace::default(),
            lender: Lender::new(stated.is_none(), control),
        }
    }

    #[inline]
    pub fn hash(&self, query: &impl Lookup) -> Hash {
        let mut hasher = FoldHasher::with_seed(self.seed.0, &self.seed.1);
        query.hash(&mut hasher);
        // Under one seed in fifty, consecutive integers crowd into a few buckets. A multiplication by
        // the golden ratio spreads them, for less than the hasher's `quality` variant costs.
        Hash(hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline]
    fn shard_count(&self) -> usize {
        self.shard_mask + 1
    }

    /// Read under a shard's lock, which orders it with a pause's work on that shard.
    #[inline]
    fn is_paused(&self) -> bool {
        self.pauses.load(Relaxed) > 0
    }

    /// Tells this cache from others on the stack of computations.
    #[inline]
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The name from the options, or else this one, which it keeps.
    pub fn name_or(&self, name: impl FnOnce() -> String) -> &str {
        if self.meter.telemetry.name().is_none() {
            self.meter.telemetry.set_name(&name().into());
        }
        self.meter.telemetry.name().expect("it was just set")
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.meter.close();
    }
}

type LockedShard<K, V> = Lock<Shard<K, V>>;

#[repr(C)]
pub struct Engine<K, V> {
    shards: [OnceBox<LockedShard<K, V>>; MAX_SHARDS],
    pub(crate) core: Core,
    hooks: Hooks<K, V>,
}

impl<K, V> Engine<K, V> {
    /// `control` must lead to this engine from the thread that runs a recursion in it.
    pub(crate) fn new(options: &Builder<K, V>, control: Weak<SharedControl>) -> Self {
        let has_ttl_hook = options.hooks.ttl_of.is_some();
        let core = Core::new(options.settings.clone(), has_ttl_hook, control);
        let shards = [const { OnceBox::new() }; MAX_SHARDS];
        Self {
            shards,
            core,
            hooks: options.hooks.clone(),
        }
    }

    #[inline]
    fn shard_of(&self, hash: Hash) -> usize {
        if size_of::<K>() == 0 {
            0
        } else {
            ((hash.0 as u32 >> (32 - MAX_SHARDS.ilog2())) as usize) & self.core.shard_mask
        }
    }

    #[inline]
    fn shard(&self, number: usize) -> &LockedShard<K, V> {
        self.shards[number]
            .get_or_init(|| Box::new(Lock::new(Shard::new(self.core.settings.policy))))
    }

    #[inline]
    fn shard_for(&self, hash: Hash) -> &LockedShard<K, V> {
        self.shard(self.shard_of(hash))
    }

    /// Takes the options that a function may add to a `Cache` that it is given.
    pub(crate) fn adopt_options(&self, options: &Builder<K, V>) {
        if let Some(test) = options.hooks.cache_if.get() {
            let _ = self.hooks.cache_if.set(test.clone());
        }
    }

    /// The shards that have been used, with their numbers.
    fn live_shards(&self) -> impl Iterator<Item = (usize, &LockedShard<K, V>)> {
        self.shards
            .iter()
            .enumerate()
            .filter_map(|(number, shard)| Some((number, shard.get()?)))
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Engine<K, V> {
    pub(crate) fn shared(options: &Builder<K, V>) -> Arc<Self> {
        Arc::new_cyclic(|engine: &Weak<Self>| Self::new(options, engine.clone()))
    }
}
