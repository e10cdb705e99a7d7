//! The cache behind both `#[memoize]` and `Cache`: shards, each under its own [`Lock`], that draw on
//! one exact bound.
//!
//! [`Engine`] is a typed shell that hashes, compares, clones and calls hooks. Everything else works on
//! slot numbers, in [`Core`] and behind [`AnyEngine`], and so is compiled once.
//!
//! The only user code that runs under a lock is a key's `Eq` and `Clone` and a value's `Clone`. A
//! memoized call made from there runs its body and keeps nothing.

use std::any::{Any, TypeId};
use std::hash::Hasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::builder::{Hooks, Settings};
use super::expiry::Clock;
use super::load::RunTime;
use super::meter::Meter;
use super::table::Slot;
use super::{Builder, Cause, Policy};
use crate::key::query::Lookup;
use crate::key::seed::{SEED, Seed};
use crate::raw::Lock;
pub(crate) use control::{Change, Control, Paused, SharedControl};
pub use lookup::NoHit;
pub use miss::{Manner, Miss, Start};
pub(super) use nesting::Nesting;
use removed::Removed;
use run::Reservation;
pub use running::{Running, Task, run};
use shard::{Shard, TypedShard};
#[cfg(feature = "store")]
pub(crate) use tier::{Life, Recalled, Terms};

mod admit;
mod commit;
mod control;
mod locking;
mod lookup;
mod miss;
mod nesting;
mod overflow;
mod reclaim;
mod removed;
mod run;
mod running;
mod shard;
#[cfg(feature = "store")]
mod tier;
mod wait;

const DEFAULT_CAPACITY: usize = 10_000;
/// Slot numbers have 32 bits.
const MAX_CAPACITY: u64 = 4_000_000_000;
/// Each shard evicts on its own, and with fewer entries than this its choices get worse.
const MIN_SHARD_ENTRIES: u64 = 512;
pub(super) const MAX_SHARDS: usize = 32;

/// A key's hash. The high half finds it in a shard, and the bits just below choose the shard.
#[derive(Clone, Copy)]
pub(crate) struct Hash(u64);

impl Hash {
    #[inline]
    fn in_shard(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// Copies a stored key into the form that the user's predicate takes.
pub(crate) type CopyKey<K> = fn(&K) -> Box<dyn Any>;

/// The part of an engine that does not depend on its types.
#[repr(C)]
pub(crate) struct Core {
    seed: Seed,
    shard_mask: usize,
    pub meter: Arc<Meter>,
    values_expire: bool,
    /// Every hit has a deadline to check or an order to keep.
    checks_hits: bool,
    has_listener: bool,
    /// No bound is stated, so recursions may hold values outside it.
    overflows: AtomicBool,
    /// So many loads are running that they are taken for a recursion through spawned tasks.
    is_crowded: AtomicBool,
    /// A call gave up waiting for a lock, and none has got one since.
    is_stuck: AtomicBool,
    /// What an overflow value costs besides the memory that it owns.
    slot_bytes: u64,
    clock: Clock,
    settings: Settings,
    /// For each shard, a time before which none of its entries is dead. Made with the first entry
    /// that can expire.
    quiet_until: OnceCell<Box<[AtomicU64]>>,
    /// The one function that this cache serves.
    pub owner: OnceCell<TypeId>,
    /// How many [`Paused`] there are.
    pauses: AtomicU32,
    /// How many operations rely on entries staying in their slots.
    walks: AtomicU32,
    /// Spreads evictions from other shards over all of them.
    next_donor: AtomicU32,
    run_time: RunTime,
    /// Loads that ended while their shard's lock was stuck, and still hold their slots.
    orphans: Mutex<Vec<Reservation>>,
    control: Weak<SharedControl>,
}

/// What the core has to know of an engine's types and hooks.
struct Traits {
    key_size: usize,
    slot_size: usize,
    has_ttl_hook: bool,
    has_listener: bool,
}

impl Core {
    fn new(settings: &Settings, traits: Traits, control: Weak<SharedControl>) -> Self {
        let Settings {
            ttl,
            lifetimes,
            policy,
            max_weight,
            ..
        } = *settings;
        let values_expire = traits.has_ttl_hook || lifetimes.limit(ttl);
        let stated = settings.capacity.or(max_weight.map(|_| usize::MAX));
        let capacity = (stated.unwrap_or(DEFAULT_CAPACITY) as u64).min(MAX_CAPACITY);
        let shards = match (policy, max_weight) {
            _ if traits.key_size == 0 => 1,
            (Policy::Lru, _) => 1,
            // The number of entries is unknown; guess from bytes, at a kilobyte each.
            (_, Some(weight)) => (capacity.min(weight / 1024) / MIN_SHARD_ENTRIES).min(16),
            (_, None) if capacity == MAX_CAPACITY => 16,
            (_, None) => (capacity / MIN_SHARD_ENTRIES).min(MAX_SHARDS as u64),
        };
        let meter = Arc::new(Meter::new(capacity, max_weight));
        if let Some(name) = &settings.name {
            meter.telemetry.set_name(name);
        }
        // Slots with their room to grow, the index, and times.
        let slot_bytes = traits.slot_size * 3 / 2 + 24 + if values_expire { 64 } else { 0 };
        Self {
            seed: SEED.clone(),
            shard_mask: (1 << shards.max(1).ilog2()) - 1,
            meter,
            values_expire,
            checks_hits: values_expire || policy == Policy::Lru,
            has_listener: traits.has_listener,
            overflows: AtomicBool::new(stated.is_none()),
            is_crowded: AtomicBool::new(false),
            is_stuck: AtomicBool::new(false),
            slot_bytes: slot_bytes as u64,
            clock: Clock::new(),
            settings: settings.clone(),
            quiet_until: OnceCell::new(),
            owner: OnceCell::new(),
            pauses: AtomicU32::new(0),
            walks: AtomicU32::new(0),
            next_donor: AtomicU32::new(0),
            run_time: RunTime::default(),
            orphans: Mutex::default(),
            control,
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn hash(&self, query: &impl Lookup) -> Hash {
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
    pub fn name_or(&self, name: impl FnOnce() -> String) -> &str {
        if self.meter.telemetry.name().is_none() {
            self.meter.telemetry.set_name(&name().into());
        }
        self.meter.telemetry.name().expect("it was just set")
    }

    pub fn capacity(&self) -> Option<usize> {
        let limit = self.meter.room.entries.limit();
        (limit < MAX_CAPACITY).then_some(limit as usize)
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.meter.close();
    }
}

/// An engine of any types. A `dyn Any` that is called a slot is one of its [`Slot`]s.
#[expect(
    private_interfaces,
    reason = "other modules use only what is built on these"
)]
pub(crate) trait AnyEngine {
    fn core(&self) -> &Core;
    fn shard(&self, number: usize) -> &Lock<Shard>;
    /// `None` if nothing was ever put in it.
    fn used_shard(&self, number: usize) -> Option<&Lock<Shard>>;
    /// Calls the listener, if the slot holds a value.
    fn notify(&self, slot: &dyn Any, cause: Cause);
    /// The key and the value, if the slot holds one.
    fn copy(&self, slot: &dyn Any) -> Option<[Box<dyn Any>; 2]>;
}

impl dyn AnyEngine + '_ {
    fn removed(&self) -> Removed<'_> {
        Removed::new(self, self.core(), None)
    }

    fn used_shards(&self) -> impl Iterator<Item = &Lock<Shard>> {
        (0..self.core().shard_count()).filter_map(|number| self.used_shard(number))
    }
}

#[repr(C)]
pub struct Engine<K, V> {
    shards: [OnceBox<Lock<TypedShard<K, V>>>; MAX_SHARDS],
    pub(crate) core: Core,
    hooks: Hooks<K, V>,
    /// Set before the first `invalidate_if`, by code that knows how.
    copy: OnceBox<Copiers<K, V>>,
}

type Copiers<K, V> = (CopyKey<K>, fn(&V) -> V);

impl<K: 'static, V: 'static> Engine<K, V> {
    /// `control` must lead to this engine.
    pub(crate) fn new(options: &Builder<K, V>, control: Weak<SharedControl>) -> Self {
        let traits = Traits {
            key_size: size_of::<K>(),
            slot_size: size_of::<Slot<K, V>>(),
            has_ttl_hook: options.hooks.ttl_of.is_some(),
            has_listener: options.hooks.on_evict.is_some(),
        };
        Self {
            shards: [const { OnceBox::new() }; MAX_SHARDS],
            core: Core::new(&options.settings, traits, control),
            hooks: options.hooks.clone(),
            copy: OnceBox::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn erased(&self) -> &dyn AnyEngine {
        self
    }

    #[inline]
    fn typed_shard(&self, number: usize) -> &Lock<TypedShard<K, V>> {
        match self.shards[number].get() {
            Some(shard) => shard,
            None => self.new_shard(number),
        }
    }

    #[cold]
    fn new_shard(&self, number: usize) -> &Lock<TypedShard<K, V>> {
        let shard = Lock::new(TypedShard::new(number, self.core.settings.policy));
        let _ = self.shards[number].set(Box::new(shard));
        self.typed_shard(number)
    }

    pub(crate) fn copy_keys_with(&self, copy_key: CopyKey<K>)
    where
        V: Clone,
    {
        let _ = self.copy.set(Box::new((copy_key, V::clone)));
    }

    /// Takes the options that a function may add to a `Cache` that it is given.
    pub(crate) fn adopt_options(&self, options: &Builder<K, V>) {
        if let Some(test) = options.hooks.cache_if.get() {
            let _ = self.hooks.cache_if.set(test.clone());
        }
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Engine<K, V> {
    pub(crate) fn shared(options: &Builder<K, V>) -> Arc<Self> {
        Arc::new_cyclic(|engine: &Weak<Self>| Self::new(options, engine.clone()))
    }
}

#[expect(private_interfaces, reason = "as for the trait")]
impl<K: 'static, V: 'static> AnyEngine for Engine<K, V> {
    fn core(&self) -> &Core {
        &self.core
    }

    fn shard(&self, number: usize) -> &Lock<Shard> {
        self.typed_shard(number)
    }

    fn used_shard(&self, number: usize) -> Option<&Lock<Shard>> {
        match self.shards[number].get() {
            Some(shard) => Some(shard),
            None => None,
        }
    }

    fn notify(&self, slot: &dyn Any, cause: Cause) {
        if let Some(listener) = &self.hooks.on_evict
            && let Some(Slot::<K, V>::Value { key, value, .. }) = slot.downcast_ref()
        {
            listener(key, value, cause);
        }
    }

    fn copy(&self, slot: &dyn Any) -> Option<[Box<dyn Any>; 2]> {
        match (self.copy.get(), slot.downcast_ref::<Slot<K, V>>()) {
            (Some(copy), Some(Slot::Value { key, value, .. })) => {
                Some([copy.0(key), Box::new(copy.1(value))])
            }
            _ => None,
        }
    }
}
