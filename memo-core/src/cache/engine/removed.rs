//! What an operation removes under a lock, to be reported and dropped after it.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::Engine;
use super::shard::Shard;
use crate::cache::Cause;
use crate::cache::expiry::Age;
use crate::cache::load::WaitList;
use crate::cache::table::{Attachment, SlotKind, Slots};
use crate::cache::telemetry::event;

/// The room under the bound that an operation has freed or claimed.
#[derive(Default)]
pub(super) struct Held {
    pub entries: u64,
    pub weight: u64,
}

impl Engine {
    /// Takes room for one entry of this weight.
    #[inline]
    pub(super) fn hold(&self, held: &mut Held, weight: u64) -> bool {
        let bounds = &self.counters.bounds;
        bounds.entries.hold(&mut held.entries, 1)
            && (self.settings.max_weight.is_none() || bounds.weight.hold(&mut held.weight, weight))
    }

    #[inline]
    pub(super) fn release(&self, held: &mut Held) {
        self.counters.bounds.entries.release(&mut held.entries);
        if self.settings.max_weight.is_some() {
            self.counters.bounds.weight.release(&mut held.weight);
        }
    }

    /// An entry that had expired anyway is reported as such.
    #[inline]
    pub(super) fn cause(&self, shard: &Shard, slot: u32, cause: Cause) -> Cause {
        match self.age(shard, slot) {
            Age::Fresh | Age::Due => cause,
            Age::Stale | Age::Dead => Cause::Expired,
        }
    }

    /// Tells the listener of the values among slots that are no longer in a shard.
    pub(super) fn notify(&self, slots: &Slots, usual_cause: Cause) {
        let Some(listener) = &self.hooks.on_evict else {
            return;
        };
        for slot in 0..slots.len() {
            if let (Some(key), Some(value)) = (slots.key(slot), slots.value(slot)) {
                match slots.head(slot).label {
                    SlotKind::Removed(cause) => listener(key, value, cause),
                    _ => listener(key, value, usual_cause),
                }
            }
        }
    }
}

/// Declare it before any guard, so that it is dropped after them.
pub(super) struct Removed<'a> {
    pub engine: &'a Engine,
    pub held: Held,
    evictions: u32,
    expirations: u32,
    /// Most removals leave nothing to drop or report, and so need not allocate.
    /// Only `report` drops it, which keeps that code out of every caller.
    deferred: ManuallyDrop<Option<Box<Deferred>>>,
}

#[derive(Default)]
struct Deferred {
    waiters: Option<WaitList>,
    attachments: Vec<Attachment>,
    slots: Option<Slots>,
}

/// The most memory for slots that a thread keeps between removals.
const MAX_SPARE_BYTES: usize = 1024;

thread_local! {
    // Each miss in a full cache removes something, and would otherwise allocate twice for it.
    static SPARE: Cell<Option<Box<Deferred>>> = const { Cell::new(None) };
}

impl Deferred {
    fn finish(mut self: Box<Self>, engine: &Engine) {
        // Waiters go first, since a listener may be slow.
        self.waiters = None;
        self.attachments = Vec::new();
        if let Some(slots) = &mut self.slots {
            engine.notify(slots, Cause::Evicted);
            slots.clear();
            if slots.capacity() as usize * slots.slot_size() <= MAX_SPARE_BYTES {
                let _ = SPARE.try_with(|spare| spare.set(Some(self)));
            }
        }
    }
}

impl<'a> Removed<'a> {
    #[inline(always)]
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            held: Held::default(),
            evictions: 0,
            expirations: 0,
            deferred: ManuallyDrop::new(None),
        }
    }

    /// Removes an entry and holds on to its room, or cancels a load.
    pub fn remove(&mut self, shard: &mut Shard, slot: u32, cause: Cause) {
        if let SlotKind::Value | SlotKind::Error = self.vacate(shard, slot, cause) {
            shard.order.remove(slot);
        }
    }

    #[inline(never)]
    pub fn evict(&mut self, shard: &mut Shard, recursive: bool) {
        let slot = shard.choose_victim(recursive);
        self.vacate(shard, slot, Cause::Evicted);
    }

    /// Like `remove`, for an entry that may have expired. Says whether it was a live value.
    pub fn supersede(&mut self, shard: &mut Shard, slot: u32, cause: Cause) -> bool {
        let cause = self.engine.cause(shard, slot, cause);
        let was_value = shard.table.kind(slot).is_value();
        self.remove(shard, slot, cause);
        was_value && cause != Cause::Expired
    }

    /// Wakes these waiters after the lock.
    pub fn wake(&mut self, waiters: Option<WaitList>) {
        if waiters.is_some() {
            self.deferred().waiters = waiters;
        }
    }

    /// Leaves the slot in the table, with no key and no value.
    #[inline(always)]
    pub fn take_contents(&mut self, shard: &mut Shard, slot: u32, cause: Cause) {
        self.evictions += u32::from(cause == Cause::Evicted);
        self.expirations += u32::from(cause == Cause::Expired);
        match self.engine.keeps_removed {
            true => self.defer_drop(&mut shard.table.slots, slot, cause),
            false => shard.table.slots.slot_mut(slot).forget(),
        }
    }

    fn deferred(&mut self) -> &mut Deferred {
        let spare = || SPARE.try_with(Cell::take).ok().flatten();
        (self.deferred).get_or_insert_with(|| spare().unwrap_or_default())
    }

    fn defer_drop(&mut self, from: &mut Slots, slot: u32, cause: Cause) {
        let slots = (self.deferred().slots).get_or_insert_with(|| from.empty());
        if !slots.has_types_of(from) {
            // It is a spare from another cache, and empty.
            *slots = from.empty();
        }
        let slot = from.move_to(slot, slots);
        slots.slot_mut(slot).set_label(SlotKind::Removed(cause));
    }

    #[inline(always)]
    fn vacate(&mut self, shard: &mut Shard, slot: u32, cause: Cause) -> SlotKind {
        let kind = shard.table.kind(slot);
        if let Some(keys) = self.engine.keys.get() {
            keys.note_removal(shard.table.hash(slot).into());
        }
        self.take_contents(shard, slot, cause);
        shard.table.free(slot);
        if let SlotKind::Error | SlotKind::SharedLoad = kind {
            self.detach(shard, slot);
        }
        let weight = shard.weight(slot);
        shard.set_weight(slot, 1);
        match kind {
            SlotKind::Load | SlotKind::SharedLoad => shard.loads -= 1,
            SlotKind::Overflow => self.engine.forget_overflow(shard, weight - 1),
            _ => {
                shard.len -= 1;
                self.held.entries += 1;
                self.held.weight += weight;
            }
        }
        kind
    }

    #[cold]
    fn detach(&mut self, shard: &mut Shard, slot: u32) {
        if let Some(attachment) = shard.table.detach(slot) {
            (self.deferred().attachments).push(attachment);
        }
    }

    #[inline(never)]
    fn report(&mut self) {
        let (engine, evictions, expirations) = (self.engine, self.evictions, self.expirations);
        let deferred = self.deferred.take();
        engine.release(&mut self.held);
        engine.counters.count(|counts| {
            counts.evictions.add(evictions.into());
            counts.expirations.add(expirations.into());
        });
        if evictions + expirations > 0 {
            event!(
                trace,
                engine.counters.telemetry,
                evictions,
                expirations,
                "dropped entries"
            );
        }
        if let Some(deferred) = deferred {
            deferred.finish(engine);
        }
    }
}

impl Drop for Removed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let is_changed = self.deferred.is_some() || self.held.entries > 0;
        if is_changed || self.evictions | self.expirations > 0 || cfg!(feature = "metrics") {
            self.report();
        }
    }
}
