//! Numbered slots, found by hash. Single-threaded, and it calls no user code but the comparison
//! passed to `find`, so a panic cannot leave it half changed.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::dependency::Node;
use super::expiry::{Lifetimes, Times};
use super::load::Callers;
use super::outcome::SharedError;
use crate::raw::SlotMut;
pub(super) use grow::grow_to;
use index::Index;
pub(super) use slots::Mark;
pub(crate) use slots::{SlotKind, Slots};
use wheel::Wheel;

mod grow;
mod index;
mod slots;
mod wheel;

/// Kept apart from the slots, so that caches with no expiry do not pay for it.
struct Deadlines {
    times: Vec<Option<Times>>,
    wheel: Wheel,
}

/// What few slots have, kept apart so that the others need no room for it.
pub(super) enum Attachment {
    Error(SharedError),
    Callers(Callers),
}

/// The slots of one key.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    pub entry: Option<u32>,
    pub load: Option<u32>,
}

#[repr(C)]
pub(super) struct Table {
    index: Index,
    pub slots: Slots,
    /// How many slots are in use.
    len: u32,
    /// How many can be before the slots or the index must grow.
    room: u32,
    deadlines: Option<Box<Deadlines>>,
    vacant: Vec<u32>,
    /// By slot, and as long as the last one that has a node needs.
    nodes: Vec<Option<Arc<Node>>>,
    attachments: Option<Box<HashMap<u32, Attachment, FixedState>>>,
}

impl Table {
    pub fn new(slots: Slots) -> Self {
        Self {
            index: Index::default(),
            slots,
            len: 0,
            room: 0,
            deadlines: None,
            vacant: Vec::new(),
            nodes: Vec::new(),
            attachments: None,
        }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// See [`Index::guess`].
    #[inline(always)]
    pub fn guess(&self, hash: u32, is_absent: &mut bool) -> Option<u32> {
        self.index.guess(hash, is_absent)
    }

    /// Whether the first look shows that no slot has this hash.
    #[inline(always)]
    pub fn rules_out(&self, hash: u32) -> bool {
        let mut is_absent = false;
        self.guess(hash, &mut is_absent);
        is_absent
    }

    #[inline]
    pub fn kind(&self, slot: u32) -> SlotKind {
        self.slots.head(slot).label
    }

    #[inline]
    pub fn hash(&self, slot: u32) -> u32 {
        self.slots.head(slot).hash
    }

    #[inline]
    pub fn mark(&self, slot: u32) -> Mark<'_> {
        Mark::of(self.slots.head(slot))
    }

    /// The id of the load in a slot, which need not exist.
    #[inline]
    pub fn load_id(&self, slot: u32) -> Option<u32> {
        self.slots
            .number(slot)
            .filter(|_| self.kind(slot).is_load())
    }

    /// The thread that runs a load which is on no stack. Such a load's mark is one more than its index.
    pub fn runner(&self, slot: u32) -> Option<usize> {
        usize::from(self.mark(slot).get()).checked_sub(1)
    }

    /// Whether the slot holds this load, as a [`SlotKind::Load`].
    #[inline(always)]
    pub fn holds_plain_load(&self, slot: u32, id: u32) -> bool {
        self.slots.number(slot) == Some(id) && matches!(self.kind(slot), SlotKind::Load)
    }

    pub fn error(&self, slot: u32) -> Option<&SharedError> {
        match self.attachments.as_ref()?.get(&slot)? {
            Attachment::Error(error) => Some(error),
            Attachment::Callers(_) => None,
        }
    }

    pub fn callers(&mut self, slot: u32) -> Option<&mut Callers> {
        match self.attachments.as_mut()?.get_mut(&slot)? {
            Attachment::Callers(callers) => Some(callers),
            Attachment::Error(_) => None,
        }
    }

    pub fn attach(&mut self, slot: u32, attachment: Attachment) {
        self.attachments
            .get_or_insert_default()
            .insert(slot, attachment);
    }

    pub fn detach(&mut self, slot: u32) -> Option<Attachment> {
        self.attachments.as_mut()?.remove(&slot)
    }

    /// Drops all else, which wakes those who wait for its loads.
    pub fn into_slots(self) -> Slots {
        self.slots
    }

    /// `matches` is asked about the keys that have this hash.
    #[inline]
    pub fn find(&self, hash: u32, matches: &dyn Fn(&dyn Any) -> bool) -> Found {
        match self.rules_out(hash) {
            true => Found::default(),
            false => self.search(hash, matches),
        }
    }

    fn search(&self, hash: u32, matches: &dyn Fn(&dyn Any) -> bool) -> Found {
        let mut found = Found::default();
        self.index.find(hash, |slot| {
            if self.hash(slot) == hash && self.slots.key(slot).is_some_and(matches) {
                match self.kind(slot).is_load() {
                    true => found.load = Some(slot),
                    false => found.entry = Some(slot),
                }
            }
            found.entry.and(found.load)
        });
        found
    }

    /// Takes a slot for this hash, which the caller fills before anything else. A recursion's table
    /// grows in large steps; any other wastes little memory.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        hash: u32,
        kind: SlotKind,
        grows_fast: bool,
    ) -> (u32, SlotMut<'_, SlotKind>) {
        if self.len == self.room {
            self.grow(grows_fast);
        }
        self.len += 1;
        let reused = self.vacant.pop();
        let number = reused.unwrap_or(self.slots.len());
        self.index.insert(hash, number);
        let mut slot = match reused {
            Some(number) => self.slots.slot_mut(number),
            None => self.slots.push(kind),
        };
        slot.set_label(kind);
        slot.set_hash(hash);
        (number, slot)
    }

    #[inline(always)]
    pub fn set_kind(&mut self, slot: u32, kind: SlotKind) {
        self.slots.slot_mut(slot).set_label(kind);
    }

    #[cold]
    fn grow(&mut self, fast: bool) {
        let len = self.len;
        if len == self.slots.capacity() {
            let spare = match fast {
                true if len < 1 << 12 => (len * 3).max(32),
                true => len,
                false => len.clamp(1, 4).max(len / 8),
            };
            self.slots.set_capacity(len.saturating_add(spare));
        }
        if len as usize == self.index.room() {
            let len = len as usize;
            self.rebuild_index(match fast {
                true if len < 1 << 14 => (len * 4).max(32),
                true => len * 2,
                false => len + len / 2,
            });
        }
        self.note_room();
    }

    fn note_room(&mut self) {
        self.room = (self.slots.capacity() as usize).min(self.index.room()) as u32;
    }

    fn rebuild_index(&mut self, room: usize) {
        // Freed first, so that the two are never held together.
        self.index = Index::default();
        let mut index = Index::with_room_for(room + 1);
        for slot in 0..self.slots.len() {
            let head = self.slots.head(slot);
            if !matches!(head.label, SlotKind::Vacant) {
                index.insert(head.hash, slot);
            }
        }
        self.index = index;
    }

    pub fn shrink_to_fit(&mut self) {
        self.slots.set_capacity(self.slots.len());
        self.note_room();
    }

    /// Frees a slot whose contents the caller has taken.
    #[inline(always)]
    pub fn free(&mut self, slot: u32) {
        self.index.remove(self.hash(slot), slot);
        self.set_kind(slot, SlotKind::Vacant);
        self.len -= 1;
        self.vacant.push(slot);
        self.clear_times_and_node(slot);
    }

    /// Closes the gaps between slots, and frees their memory. Returns each slot's new number.
    pub fn compact(&mut self, lifetimes: &Lifetimes) -> Vec<u32> {
        let empty = Self::new(self.slots.empty());
        let mut old = mem::replace(self, empty);
        self.slots.set_capacity(old.len);
        self.len = old.len;
        let count = old.slots.len();
        let renumber = |slot| {
            if old.kind(slot) == SlotKind::Vacant {
                return 0;
            }
            let new = old.slots.move_to(slot, &mut self.slots);
            if let Some(times) = old.deadlines.as_mut().and_then(|old| old.take(slot)) {
                self.set_times(new, times, lifetimes);
            }
            if let Some(node) = old.nodes.get_mut(slot as usize).and_then(Option::take) {
                self.set_node(new, node);
            }
            if let Some(attachment) = old.detach(slot) {
                self.attach(new, attachment);
            }
            new
        };
        let numbers = (0..count).map(renumber).collect();
        self.rebuild_index(self.len as usize);
        self.note_room();
        numbers
    }

    #[inline]
    pub fn clear_times_and_node(&mut self, slot: u32) {
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.take(slot);
        }
        if let Some(node) = self.nodes.get_mut(slot as usize) {
            *node = None;
        }
    }

    #[inline]
    pub fn node(&self, slot: u32) -> Option<&Arc<Node>> {
        self.nodes.get(slot as usize)?.as_ref()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.iter().flatten()
    }

    pub fn set_node(&mut self, slot: u32, node: Arc<Node>) {
        *grow_to(&mut self.nodes, slot, || None) = Some(node);
    }

    /// An entry with this hash whose node has changed.
    pub fn find_changed(&self, hash: u32) -> Option<u32> {
        self.index.find(hash, |slot| {
            self.node(slot)
                .filter(|node| node.is_changed())
                .map(|_| slot)
        })
    }

    #[inline]
    pub fn times(&self, slot: u32) -> Option<&Times> {
        self.deadlines.as_ref()?.times.get(slot as usize)?.as_ref()
    }

    pub fn set_times(&mut self, slot: u32, times: Times, lifetimes: &Lifetimes) {
        Deadlines::add(&mut self.deadlines, slot, times, lifetimes);
    }

    /// A slot whose entry is of no more use.
    #[inline]
    pub fn dead(&mut self, now: u64, lifetimes: &Lifetimes) -> Option<u32> {
        self.deadlines.as_mut()?.dead(now, lifetimes)
    }

    /// No entry is dead before this time.
    pub fn quiet_until(&self) -> u64 {
        self.deadlines
            .as_ref()
            .map_or(u64::MAX, |deadlines| deadlines.wheel.quiet_until())
    }
}

impl Deadlines {
    fn add(deadlines: &mut Option<Box<Self>>, slot: u32, times: Times, lifetimes: &Lifetimes) {
        let deadlines = deadlines.get_or_insert_with(|| {
            Box::new(Self {
                times: Vec::new(),
                wheel: Wheel::new(),
            })
        });
        deadlines.wheel.insert(slot, times.dead_at(lifetimes));
        *grow_to(&mut deadlines.times, slot, || None) = Some(times);
    }

    fn take(&mut self, slot: u32) -> Option<Times> {
        let times = self.times.get_mut(slot as usize)?.take()?;
        self.wheel.remove(slot);
        Some(times)
    }

    fn dead(&mut self, now: u64, lifetimes: &Lifetimes) -> Option<u32> {
        self.wheel.due(now, |slot| {
            self.times[slot as usize]
                .as_ref()
                .map_or(u64::MAX, |times| times.dead_at(lifetimes))
        })
    }
}
