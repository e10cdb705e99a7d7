//! What an operation removes under a lock, to be reported and dropped after it.

use std::any::Any;

use super::shard::Shard;
use super::{AnyEngine, Core};
use crate::cache::Cause;
use crate::cache::expiry::Age;
use crate::cache::load::WaitList;
use crate::cache::table::{AnySlots, Kind};
use crate::cache::telemetry::event;

/// The room under the bound that an operation has freed or claimed.
#[derive(Default)]
pub(super) struct Held {
    pub entries: u64,
    pub weight: u64,
}

impl Core {
    /// Takes room for one entry of this weight.
    #[inline]
    pub(super) fn hold(&self, held: &mut Held, weight: u64) -> bool {
        let room = &self.meter.room;
        room.entries.hold(&mut held.entries, 1)
            && (self.settings.max_weight.is_none() || room.weight.hold(&mut held.weight, weight))
    }

    #[inline]
    pub(super) fn release(&self, held: &mut Held) {
        self.meter.room.entries.release(&mut held.entries);
        if self.settings.max_weight.is_some() {
            self.meter.room.weight.release(&mut held.weight);
        }
    }
}

/// Declare it before any guard, so that it is dropped after them.
pub(super) struct Removed<'a> {
    pub engine: &'a dyn AnyEngine,
    pub core: &'a Core,
    pub held: Held,
    /// A vacant slot. Most operations remove one entry at most, and so need not allocate.
    spare: Option<&'a mut dyn Any>,
    spare_cause: Option<Cause>,
    rest: Option<Box<Rest>>,
}

struct Rest {
    waiters: Option<WaitList>,
    slots: Box<dyn AnySlots>,
    causes: Vec<Cause>,
}

impl<'a> Removed<'a> {
    #[inline]
    pub fn new(engine: &'a dyn AnyEngine, core: &'a Core, spare: Option<&'a mut dyn Any>) -> Self {
        Self {
            engine,
            core,
            held: Held::default(),
            spare,
            spare_cause: None,
            rest: None,
        }
    }

    #[cold]
    fn rest(&mut self, shard: &Shard) -> &mut Rest {
        self.rest.get_or_insert_with(|| {
            let (mut slots, mut causes) = (shard.table.slots.empty(), Vec::new());
            // What is removed is dropped in order.
            if let (Some(spare), Some(cause)) = (self.spare.take(), self.spare_cause.take()) {
                slots.push();
                slots.exchange(0, spare);
                causes.push(cause);
            }
            Box::new(Rest {
                waiters: None,
                slots,
                causes,
            })
        })
    }

    /// Removes an entry and holds on to its room, or cancels a load.
    pub fn remove(&mut self, shard: &mut Shard, slot: u32, cause: Cause) {
        if let Kind::Value | Kind::Error = self.empty(shard, slot, cause) {
            shard.order.remove(slot);
        }
    }

    #[inline]
    pub fn evict(&mut self, shard: &mut Shard, recursive: bool) {
        let slot = shard.choose_victim(recursive);
        self.empty(shard, slot, Cause::Evicted);
    }

    /// Like `remove`, but an entry that had expired anyway is reported as such. Says whether the slot
    /// held a live value.
    pub fn supersede(&mut self, shard: &mut Shard, slot: u32, cause: Cause) -> bool {
        let was_live = matches!(self.core.age(shard, slot), Age::Fresh | Age::Due);
        let was_value = shard.table.slots.mark(slot).is_some();
        self.remove(shard, slot, if was_live { cause } else { Cause::Expired });
        was_live && was_value
    }

    /// Wakes these waiters after the lock.
    pub fn wake(&mut self, shard: &Shard, waiters: WaitList) {
        self.rest(shard).waiters = Some(waiters);
    }

    #[inline]
    fn empty(&mut self, shard: &mut Shard, slot: u32, cause: Cause) -> Kind {
        let kind = match (&mut self.spare, self.spare_cause) {
            (Some(spare), None) => {
                self.spare_cause = Some(cause);
                shard.table.remove(slot, *spare)
            }
            _ => {
                let rest = self.rest(shard);
                rest.causes.push(cause);
                shard.table.remove(slot, rest.slots.push())
            }
        };
        let weight = shard.weight(slot);
        shard.set_weight(slot, 1);
        match kind {
            Kind::Load(_) => shard.loads -= 1,
            Kind::Overflow => self.core.forget_overflow(shard, weight - 1),
            _ => {
                shard.len -= 1;
                self.held.entries += 1;
                self.held.weight += weight;
            }
        }
        kind
    }

    fn report(&mut self) {
        let (engine, core) = (self.engine, self.core);
        core.release(&mut self.held);
        let (mut evictions, mut expirations) = (0, 0);
        let mut count = |cause| {
            evictions += u64::from(cause == Cause::Evicted);
            expirations += u64::from(cause == Cause::Expired);
        };
        self.spare_cause.into_iter().for_each(&mut count);
        if let Some(rest) = &mut self.rest {
            // Waiters go first, since a listener may be slow.
            rest.waiters = None;
            rest.causes.iter().copied().for_each(&mut count);
        }
        core.meter.count(|tally| {
            tally.evictions.add(evictions);
            tally.expirations.add(expirations);
        });
        if evictions + expirations > 0 {
            event!(
                trace,
                core.meter.telemetry,
                evictions,
                expirations,
                "dropped entries"
            );
        }
        if core.has_listener {
            if let (Some(spare), Some(cause)) = (&self.spare, self.spare_cause) {
                engine.notify(&**spare, cause);
            }
            if let Some(rest) = &mut self.rest {
                notify_all(engine, &mut *rest.slots, &|slot| rest.causes[slot as usize]);
            }
        }
    }
}

/// Tells the listener of the values among slots that are no longer in a shard.
pub(super) fn notify_all(
    engine: &dyn AnyEngine,
    slots: &mut dyn AnySlots,
    cause: &dyn Fn(u32) -> Cause,
) {
    // Waiters go first, since a listener may be slow.
    for slot in 0..slots.count() {
        slots.callers(slot).map(|callers| callers.waiters.take());
    }
    (0..slots.count()).for_each(|slot| engine.notify(slots.get(slot), cause(slot)));
}

impl Drop for Removed<'_> {
    #[inline]
    fn drop(&mut self) {
        let is_changed = self.spare_cause.is_some() || self.rest.is_some() || self.held.entries > 0;
        if is_changed || cfg!(feature = "metrics") {
            self.report();
        }
    }
}
