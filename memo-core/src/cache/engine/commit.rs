//! Turning a load, or a given value, into an entry.

use std::any::Any;
use std::sync::Arc;

use super::Engine;
use super::admit::{Admission, Fit};
use super::removed::Removed;
use super::shard::{Reservation, Shard};
use crate::cache::Cause;
use crate::cache::dependency::registry::Selection;
use crate::cache::dependency::{Node, Sources};
use crate::cache::erased::{NewKey, NewValue, Same};
use crate::cache::hash::Hash;
use crate::cache::load::{Callers, Ending};
use crate::cache::outcome::Answer;
use crate::cache::table::{Attachment, Mark, SlotKind, Slots};
use crate::raw::{ThreadSlot, WriteGuard};

/// Where a new entry gets its key.
pub(super) enum KeyOrigin<'a> {
    /// From a load, whose slot it takes.
    Load(Reservation),
    /// From the caller. Any load of the key is cancelled.
    Insert(Hash, &'a mut dyn NewKey, Same),
    /// From a runner of this load, which goes on and will replace the entry.
    #[cfg(feature = "store")]
    Beside(Reservation, &'a mut dyn NewKey),
}

type NewAnswer<'a> = Answer<&'a mut dyn NewValue>;

impl Engine {
    pub(super) fn weigh(&self, key: &dyn Any, value: &dyn Any) -> u64 {
        (self.hooks.weigh.as_ref()).map_or(1, |weigh| weigh(key, value).max(1))
    }

    /// Stores a value in place of the key's entry and of any run in progress for it.
    pub(super) fn insert_entry(
        &self,
        hash: Hash,
        key: &mut dyn NewKey,
        same: Same,
        value: &mut dyn NewValue,
        sources: &Sources,
    ) {
        if self.group.exists() && self.fills_own_table(hash, key, same) {
            self.store_given(hash, key, same, value, sources);
            return self
                .keys()
                .change(Selection::One(hash.leaf()), self.group.node());
        }
        let _changing = self.changing(Selection::One(hash.leaf()));
        self.store_given(hash, key, same, value, sources);
    }

    /// Whether one of this cache's runs is adding a key. That is no change to its recursion.
    #[cold]
    fn fills_own_table(&self, hash: Hash, key: &dyn NewKey, same: Same) -> bool {
        let (_thread_slot, is_key) = (ThreadSlot::new(), |stored: &_| same(key.get(), stored));
        self.is_in_own_run()
            && (self.shard(self.shard_of(hash)).read())
                .is_some_and(|shard| shard.table.find(hash.in_shard(), &is_key).entry.is_none())
    }

    #[inline(never)]
    fn store_given(
        &self,
        hash: Hash,
        key: &mut dyn NewKey,
        same: Same,
        value: &mut dyn NewValue,
        sources: &Sources,
    ) {
        let admission = &mut self.admission_of_given(hash, key.get(), value.get(), sources);
        self.commit(
            KeyOrigin::Insert(hash, key, same),
            admission,
            Answer::Value(value),
        );
    }

    /// For a value that no body has computed.
    #[inline(always)]
    pub(super) fn admission_of_given<'s>(
        &self,
        hash: Hash,
        key: &dyn Any,
        value: &dyn Any,
        sources: &'s Sources,
    ) -> Admission<'s> {
        // A value whose run was not timed is taken to cost as much as any other.
        let mut admission = Admission::new(self.run_time.typical(), false);
        if self.values_expire || self.hooks.weigh.is_some() {
            admission.weight = self.weigh(key, value);
            self.set_times_of(&mut admission, value);
        }
        if let Some(node) = &sources.node {
            self.set_target_of(node, hash);
            admission.sources = Some(sources);
        }
        admission
    }

    /// What [`commit`](Self::commit) comes to for most of a recursion's values: the room is earned,
    /// nothing is removed, and nobody waits. Otherwise this does nothing, and says so.
    #[inline(always)]
    pub(super) fn commit_at_once(
        &self,
        load: Reservation,
        (heap, hits): (u64, u32),
        value: &mut dyn NewValue,
    ) -> bool {
        let Some(mut shard) = self.write(self.shard(load.shard.into())) else {
            return false;
        };
        let shard = &mut *shard;
        if !shard.table.holds_plain_load(load.slot, load.id)
            || self.is_paused()
            || self.is_off()
            || !self.admit_earned_overflow(shard, heap, hits)
        {
            return false;
        }
        shard.loads -= 1;
        if heap != 0 {
            shard.set_weight(load.slot, heap + 1);
        }
        let mut slot = shard.table.slots.slot_mut(load.slot);
        slot.set_label(SlotKind::Overflow);
        slot.set_mark(Mark::GROUPED);
        slot.put_value(|place| value.put(place));
        true
    }

    /// One copy of [`commit`](Self::commit) for the callers whose speed matters less.
    #[inline(never)]
    pub(super) fn commit_rarely(
        &self,
        source: KeyOrigin<'_>,
        admission: &mut Admission,
        answer: NewAnswer<'_>,
    ) -> bool {
        self.commit(source, admission, answer)
    }

    /// Makes room for an entry and puts it there. Returns false if its load had been cancelled.
    #[inline(always)]
    pub(super) fn commit(
        &self,
        mut source: KeyOrigin<'_>,
        admission: &mut Admission,
        mut answer: NewAnswer<'_>,
    ) -> bool {
        let mut removed = Removed::new(self);
        // Bounds may have to come from other shards, with this one unlocked.
        let (mut shard, hash, fit) = loop {
            let Some((mut shard, hash, older)) = self.lock_for(&source, &mut removed) else {
                return false;
            };
            // A change marks the node before it takes this lock to remove the entry.
            if admission.sources.is_some_and(Sources::is_changed) {
                if let KeyOrigin::Load(load) = source {
                    removed.remove(&mut shard, load.slot, Cause::Invalidated);
                    return false;
                }
                admission.is_refused = true;
            }
            let may_overwrite = matches!(source, KeyOrigin::Insert(..));
            match self.make_room(
                &mut shard,
                hash,
                older,
                may_overwrite,
                admission,
                &mut removed,
            ) {
                Ok(fit) => break (shard, hash, fit),
                Err(elsewhere) => {
                    drop(shard);
                    removed.make_room_elsewhere(elsewhere, admission);
                }
            }
        };
        let mut callers = None;
        if let KeyOrigin::Load(load) = source
            && shard.table.kind(load.slot) == SlotKind::SharedLoad
            && let Some(Attachment::Callers(attached)) = shard.table.detach(load.slot)
        {
            let sources = self.sources_for_waiters(admission);
            callers = Some((attached, shard.table.slots.empty(), sources));
        }
        let kind = match (fit, &answer) {
            (Fit::Overflow, _) => SlotKind::Overflow,
            (_, Answer::Value(_)) => SlotKind::Value,
            (_, Answer::Error(_)) => SlotKind::Error,
        };
        let slot = match (&mut source, fit) {
            (KeyOrigin::Load(load), Fit::Nowhere) => {
                removed.remove(&mut shard, load.slot, Cause::Replaced);
                None
            }
            (_, Fit::Nowhere) => None,
            (KeyOrigin::Load(load), _) => {
                shard.loads -= 1;
                Some(load.slot)
            }
            (KeyOrigin::Insert(_, key, _), _) => Some(shard.slot_for(hash, *key, fit)),
            #[cfg(feature = "store")]
            (KeyOrigin::Beside(_, key), _) => Some(shard.slot_for(hash, *key, fit)),
        };
        if let Some(slot) = slot {
            let is_checked = admission.times.is_some() || self.checks_hits;
            // No policy reads the mark of an overflow value, so its first hit need not write it.
            let unused = if fit == Fit::Bounded { Mark::UNUSED } else { 0 };
            let mut mark = unused | self.slow_marks() | if is_checked { Mark::CHECKED } else { 0 };
            if self.must_share(admission) {
                mark |= Mark::SLOW | Mark::CHECKED;
            }
            if admission.is_grouped {
                mark |= Mark::GROUPED;
                shard.has_grouped = true;
            }
            if let Some(node) = admission.sources.and_then(|sources| sources.node.as_ref()) {
                mark |= shard.keep_node(slot, node);
            }
            let mut filled = shard.table.slots.slot_mut(slot);
            filled.set_label(kind);
            filled.set_mark(mark);
            match &mut answer {
                Answer::Value(value) => filled.put_value(|place| value.put(place)),
                Answer::Error(error) => shard.table.attach(slot, Attachment::Error(error.clone())),
            }
            self.record_entry(&mut shard, slot, hash, fit, admission, &mut removed);
        }
        drop(shard);
        if slot.is_none() {
            // The entry's `Drop` may call the function, and need the room.
            self.release(&mut removed.held);
        }
        if let Some((callers, slots, sources)) = callers {
            serve(callers, slots, answer, sources);
        }
        true
    }

    /// Locks the shard of a new entry. Returns it with the key's hash and its older entry.
    #[inline(always)]
    fn lock_for(
        &self,
        source: &KeyOrigin<'_>,
        removed: &mut Removed<'_>,
    ) -> Option<(WriteGuard<'_, Shard>, u32, Option<u32>)> {
        let load = match source {
            KeyOrigin::Insert(hash, key, same) => {
                let mut shard = self.write_or_poison(self.shard(self.shard_of(*hash)))?;
                let found = (shard.table).find(hash.in_shard(), &|stored| same(key.get(), stored));
                if let Some(slot) = found.load {
                    removed.remove(&mut shard, slot, Cause::Replaced);
                }
                return Some((shard, hash.in_shard(), found.entry));
            }
            KeyOrigin::Load(load) => *load,
            #[cfg(feature = "store")]
            KeyOrigin::Beside(load, _) => *load,
        };
        let ends_load = matches!(source, KeyOrigin::Load(_));
        let Some(mut shard) = self.write(self.shard(load.shard.into())) else {
            if ends_load {
                self.orphan(load);
            }
            return None;
        };
        if !shard.holds(load) {
            return None;
        }
        let older = self.find_beside(&shard, load.slot).entry;
        if !ends_load {
            shard.table.set_kind(load.slot, SlotKind::SharedLoad);
        }
        let hash = shard.table.hash(load.slot);
        Some((shard, hash, older))
    }
}

impl Shard {
    /// Returns the marks that this gives the entry.
    #[inline(never)]
    fn keep_node(&mut self, slot: u32, node: &Arc<Node>) -> u8 {
        self.table.set_node(slot, node.clone());
        match node.has_files() {
            true => Mark::LINKED | Mark::SLOW | Mark::CHECKED,
            false => Mark::LINKED,
        }
    }

    #[inline(always)]
    fn slot_for(&mut self, hash: u32, key: &mut dyn NewKey, fit: Fit) -> u32 {
        let (number, mut slot) = match fit {
            Fit::InPlace(slot) => (slot, self.table.slots.slot_mut(slot)),
            _ => self.allocate(hash, SlotKind::Value),
        };
        slot.put_key(0, |place| key.put(place));
        number
    }
}

/// Gives the waiters of a load its result, in an empty slab.
#[cold]
pub(super) fn serve(
    mut callers: Callers,
    mut slots: Slots,
    answer: NewAnswer<'_>,
    sources: Sources,
) {
    if let Some(_waiters) = callers.dismiss(Ending::Served) {
        let answer = match answer {
            Answer::Value(value) => {
                slots
                    .push(SlotKind::Value)
                    .put_value(|place| value.put(place));
                Answer::Value(slots)
            }
            Answer::Error(error) => Answer::Error(error),
        };
        let _ = callers.result.set((answer, sources));
    }
}
