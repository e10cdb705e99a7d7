//! Admission in the commonest case: a cache with no weights and no times. It needs no list of
//! departures and no second lock, which halves the cost of a miss.

use super::Engine;
use super::shard::{Claim, Place, Shard};
use crate::cache::Cause;
use crate::cache::table::Slot;
use crate::raw::WriteGuard;

#[derive(Clone, Copy)]
pub(super) enum PlainWay {
    Borrow,
    /// Room is held for it.
    Add,
    Swap,
}

impl<K, V> Engine<K, V> {
    /// How the key fits, unless that takes another shard.
    #[inline]
    pub(super) fn plain_way(&self, shard: &Shard<K, V>, recursive: bool) -> Option<PlainWay> {
        let entries = &self.core.meter.room.entries;
        if recursive && self.core.can_borrow() {
            Some(PlainWay::Borrow)
        } else if entries.hold(&mut 0, 1) {
            Some(PlainWay::Add)
        } else {
            // A kept error has times, and is no entry to swap.
            let can_swap = entries.used() == entries.limit() && !self.core.can_expire();
            (can_swap && !self.is_starved(shard)).then_some(PlainWay::Swap)
        }
    }

    #[inline(always)]
    pub(super) fn place_plainly(
        &self,
        number: usize,
        mut shard: WriteGuard<'_, Shard<K, V>>,
        way: PlainWay,
        hash: u32,
        (key, value): (K, V),
        claim: Claim,
    ) {
        let (slot, evicted) = match way {
            PlainWay::Borrow => {
                return self.borrow(
                    number,
                    &mut shard,
                    #[inline(always)]
                    |annex| annex.insert(hash, || Slot::value(hash, key, value)),
                );
            }
            PlainWay::Add => (
                shard.kept.insert(hash, || Slot::value(hash, key, value)),
                None,
            ),
            PlainWay::Swap => {
                let slot = shard.choose_victim(claim.recursive);
                self.core.meter.tally(shard.thread()).evictions.add(1);
                (slot, Some(shard.kept.replace(slot, hash, key, value)))
            }
        };
        shard.order.insert(slot, hash, claim.worth, claim.recursive);
        drop(shard);
        self.core.meter.publish_own();
        if let Some(evicted) = evicted {
            self.see_off(evicted, Cause::Evicted);
        }
    }

    /// Overwrites the value in a slot of `kept`, which counts as a use of it.
    #[inline]
    pub(super) fn overwrite_plainly(
        &self,
        mut shard: WriteGuard<'_, Shard<K, V>>,
        slot: u32,
        (key, value): (K, V),
    ) {
        let replaced = shard.kept.overwrite(slot, key, value);
        shard.record_use(Place::Kept(slot));
        drop(shard);
        self.see_off(replaced, Cause::Replaced);
    }

    #[inline(always)]
    fn see_off(&self, (key, value): (K, V), cause: Cause) {
        if let Some(listener) = &self.hooks.on_evict {
            listener(&key, &value, cause);
        }
    }
}
