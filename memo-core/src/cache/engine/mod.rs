//! The cache behind both `#[memoize]` and `Cache`: shards, each under its own [`Lock`], that draw on
//! one exact bound.
//!
//! [`Engine`] does not know the types of keys and values, and so is compiled once. Only `shell.rs` and
//! the fast lookup are generic.
//!
//! The only user code that runs under a lock is a key's `Eq` and `Clone` and a value's `Clone`. A
//! memoized call made from there runs its body and keeps nothing.

use std::any::TypeId;
use std::hash::Hasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::Policy;
pub(crate) use super::control::{Change, Control, Paused, SharedControl};
use super::counters::Counters;
use super::dependency::{Group, Registry};
use super::erased::{Copier, Same, Types};
use super::expiry::Clock;
pub(crate) use super::hash::Hash;
use super::hash::MAX_SHARDS;
use super::load::RunTime;
pub use super::load::refreshes::RefreshFailure;
pub(crate) use super::load::refreshes::{RefreshGuard, Refreshes};
use super::load::windows::Windows;
use super::options::{Hooks, Options, Settings};
use super::table::Slots;
use crate::key::query::Lookup;
use crate::key::seed::{SEED, Seed};
use crate::raw::Lock;
#[cfg(feature = "store")]
pub(crate) use batch::Ran;
pub use batch::{Batch, ItemResult};
pub use lookup::NoHit;
pub use miss::Miss;
pub use mode::CallMode;
use shard::{Reservation, Shard};
pub use shell::{Start, run};
pub(crate) use switch::set_switch;
pub use task::{Running, Task};
#[cfg(feature = "store")]
pub(crate) use tier::{Life, TierOptions, TierValue};

mod admit;
mod batch;
mod commit;
mod control;
mod extra;
mod finish;
mod group;
mod lifetimes;
mod links;
mod locking;
mod lookup;
mod miss;
mod mode;
mod nesting;
mod overflow;
mod reclaim;
mod refresh;
mod removed;
mod shard;
mod shell;
mod switch;
mod task;
#[cfg(feature = "store")]
mod tier;
mod update;
mod wait;

const DEFAULT_CAPACITY: usize = 10_000;
/// Slot numbers have 32 bits.
const MAX_CAPACITY: u64 = 4_000_000_000;
/// Each shard evicts on its own, and with fewer entries than this its choices get worse.
const MIN_SHARD_ENTRIES: u64 = 512;

#[repr(C)]
pub struct Engine {
    shards: [OnceBox<Lock<Shard>>; MAX_SHARDS],
    seed: Seed,
    shard_mask: usize,
    pub(crate) counters: Arc<Counters>,
    group: Group,
    is_changeable: bool,
    values_expire: bool,
    values_own_memory: bool,
    /// Every hit has a deadline to check or an order to keep.
    checks_hits: bool,
    /// What leaves a slot has to be dropped or reported.
    keeps_removed: bool,
    /// No bound is stated, so recursions may hold values outside it.
    overflows: AtomicBool,
    /// So many loads are running that they are taken for a recursion through spawned tasks.
    is_crowded: AtomicBool,
    serves_batches: AtomicBool,
    obeys_switch: AtomicBool,
    jitter_position: AtomicU32,
    windows: OnceBox<Windows>,
    refreshes: OnceBox<Arc<Refreshes>>,
    /// A call gave up waiting for a lock, and none has got one since.
    is_stuck: AtomicBool,
    /// What an overflow value costs besides the memory that it owns.
    slot_bytes: u64,
    clock: Clock,
    settings: Settings,
    hooks: Hooks,
    new_slots: fn() -> Slots,
    /// The keys that results depend on.
    keys: OnceCell<Arc<Registry>>,
    /// Other engines use the same registry.
    shares_keys: bool,
    /// Set by the first call that leaves a load beside an entry.
    same: OnceBox<Same>,
    /// For keys and for values. Set before the first `invalidate_if`, by code that knows how.
    copiers: OnceCell<[Copier; 2]>,
    /// For each shard, a time before which none of its entries is dead. Made with the first entry
    /// that can expire.
    quiet_until: OnceCell<Box<[AtomicU64]>>,
    /// The one function that this cache serves.
    pub(crate) owner: OnceCell<TypeId>,
    /// How many [`Paused`] there are.
    pauses: AtomicU32,
    /// How many operations rely on entries staying in their slots.
    walks: AtomicU32,
    /// Spreads evictions from other shards over all of them.
    next_donor: AtomicU32,
    run_time: RunTime,
    /// Loads that ended while their shard's lock was stuck, and still hold their slots.
    orphans: OnceBox<Mutex<Vec<Reservation>>>,
    control: Weak<SharedControl>,
}

impl Engine {
    /// `control` must lead to this engine.
    pub(crate) fn new(options: &Options, types: Types, control: Weak<SharedControl>) -> Self {
        let (
            Options {
                settings,
                hooks,
                shared_keys,
            },
            slots,
        ) = (options, (types.new_slots)());
        let Settings {
            ttl,
            lifetimes,
            policy,
            max_weight,
            ..
        } = *settings;
        let values_expire =
            hooks.ttl_of.is_some() || hooks.refresh_after_of.is_some() || lifetimes.limit(ttl);
        let stated = settings.capacity.or(max_weight.map(|_| usize::MAX));
        let capacity = (stated.unwrap_or(DEFAULT_CAPACITY) as u64).min(MAX_CAPACITY);
        let shards = match (policy, max_weight) {
            _ if types.has_one_key => 1,
            (Policy::Lru, _) => 1,
            // The number of entries is unknown; guess from bytes, at a kilobyte each.
            (_, Some(weight)) => (capacity.min(weight / 1024) / MIN_SHARD_ENTRIES).min(16),
            (_, None) if capacity == MAX_CAPACITY => 16,
            (_, None) => (capacity / MIN_SHARD_ENTRIES).min(MAX_SHARDS as u64),
        };
        let counters = Arc::new(Counters::new(capacity, max_weight));
        if let Some(name) = &settings.name {
            counters.telemetry.set_name(name);
        }
        // Slots with their room to grow, the index, and times.
        let slot_bytes = slots.slot_size() * 3 / 2 + 24 + if values_expire { 64 } else { 0 };
        Self {
            shards: [const { OnceBox::new() }; MAX_SHARDS],
            seed: SEED.clone(),
            shard_mask: (1 << shards.max(1).ilog2()) - 1,
            counters,
            group: Group::new(settings.is_split),
            is_changeable: settings.is_changeable,
            keys: shared_keys
                .clone()
                .map_or(OnceCell::new(), OnceCell::with_value),
            shares_keys: shared_keys.is_some(),
            values_expire,
            checks_hits: values_expire || hooks.valid_if.is_some() || policy == Policy::Lru,
            keeps_removed: slots.needs_drop() || hooks.on_evict.is_some(),
            overflows: AtomicBool::new(stated.is_none()),
            is_crowded: AtomicBool::new(false),
            serves_batches: AtomicBool::new(false),
            obeys_switch: AtomicBool::new(false),
            // Processes that start together must not draw the same lifetimes.
            jitter_position: AtomicU32::new(SEED.hasher().finish() as u32),
            windows: OnceBox::new(),
            refreshes: OnceBox::new(),
            is_stuck: AtomicBool::new(false),
            slot_bytes: slot_bytes as u64,
            clock: Clock::new(),
            settings: settings.clone(),
            hooks: hooks.clone(),
            new_slots: types.new_slots,
            values_own_memory: types.values_own_memory,
            same: OnceBox::new(),
            copiers: OnceCell::new(),
            quiet_until: OnceCell::new(),
            owner: OnceCell::new(),
            pauses: AtomicU32::new(0),
            walks: AtomicU32::new(0),
            next_donor: AtomicU32::new(0),
            run_time: RunTime::default(),
            orphans: OnceBox::new(),
            control,
        }
    }

    pub(crate) fn shared(options: &Options, types: Types) -> Arc<Self> {
        Arc::new_cyclic(|engine: &Weak<Self>| Self::new(options, types, engine.clone()))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn hash(&self, query: &impl Lookup) -> Hash {
        let mut hasher = self.seed.hasher();
        query.hash(&mut hasher);
        // Under one seed in fifty, consecutive integers crowd into a few buckets. A multiplication by
        // the golden ratio spreads them, for less than the hasher's `quality` variant costs.
        Hash(hasher.finish().wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline(always)]
    fn shard_of(&self, hash: Hash) -> usize {
        ((hash.0 as u32 >> (32 - MAX_SHARDS.ilog2())) as usize) & self.shard_mask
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

    /// Tells this cache from others on the stack of runs.
    #[inline]
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// The name from the options, or else this one, which it keeps.
    pub(crate) fn name_or(&self, name: impl FnOnce() -> String) -> &str {
        if self.counters.telemetry.name().is_none() {
            self.counters.telemetry.set_name(&name().into());
        }
        self.counters.telemetry.name().expect("it was just set")
    }

    pub(crate) fn capacity(&self) -> Option<usize> {
        let limit = self.counters.bounds.entries.limit();
        (limit < MAX_CAPACITY).then_some(limit as usize)
    }

    #[inline(always)]
    fn shard(&self, number: usize) -> &Lock<Shard> {
        match self.shards[number % MAX_SHARDS].get() {
            Some(shard) => shard,
            None => self.new_shard(number),
        }
    }

    #[cold]
    fn new_shard(&self, number: usize) -> &Lock<Shard> {
        let shard = Shard::new(number, self.settings.policy, (self.new_slots)());
        self.shards[number].get_or_init(|| Box::new(Lock::new(shard)))
    }

    fn used_shards(&self) -> impl Iterator<Item = &Lock<Shard>> {
        self.shards.iter().filter_map(OnceBox::get)
    }

    pub(crate) fn copy_with(&self, copiers: [Copier; 2]) {
        let _ = self.copiers.set(copiers);
    }

    /// Takes the options that a function may add to a `Cache` that it is given.
    pub(crate) fn adopt_options(&self, options: &Options) {
        if let Some(test) = options.hooks.cache_if.get() {
            let _ = self.hooks.cache_if.set(test.clone());
        }
        (self.group.is_split).fetch_or(options.settings.is_split, Relaxed);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.counters.close();
    }
}
