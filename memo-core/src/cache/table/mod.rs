//! Numbered slots, found by hash. Single-threaded, and it calls no user code but the comparison
//! passed to `find`, so a panic cannot leave it half changed.

use std::any::Any;

use super::expiry::{Lifetimes, Times};
use index::Index;
pub(super) use slots::{AnySlots, Kind, Mark, Shared, Slot};
use wheel::Wheel;

mod index;
mod slots;
mod wheel;

/// Kept apart from the slots, so that caches with no expiry do not pay for it.
struct Deadlines {
    times: Vec<Option<Times>>,
    wheel: Wheel,
}

/// The slots of one key.
#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    pub entry: Option<u32>,
    pub load: Option<u32>,
}

/// With its default parameter, this is any cache's table, and its code is compiled once.
#[repr(C)]
pub(super) struct Table<S: ?Sized = dyn AnySlots> {
    vacant: Vec<u32>,
    /// How many slots are in use.
    len: u32,
    /// How many slots there is memory for.
    room: u32,
    deadlines: Option<Box<Deadlines>>,
    index: Index,
    pub slots: S,
}

impl<K, V> Table<Vec<Slot<K, V>>> {
    pub fn new() -> Self {
        Self {
            vacant: Vec::new(),
            len: 0,
            room: 0,
            deadlines: None,
            index: Index::default(),
            slots: Vec::new(),
        }
    }

    /// The one slot that most likely has the key, with its number.
    #[inline(always)]
    pub fn guess(&self, hash: u32) -> Option<(u32, &Slot<K, V>)> {
        // A key type with one value needs no index.
        let slot = if size_of::<K>() == 0 {
            0
        } else {
            self.index.guess(hash)?
        };
        Some((slot, self.slots.as_slice().get(slot as usize)?))
    }

    #[inline]
    pub fn slot(&self, slot: u32) -> &Slot<K, V> {
        &self.slots.as_slice()[slot as usize]
    }

    #[inline]
    pub fn slot_mut(&mut self, slot: u32) -> &mut Slot<K, V> {
        &mut self.slots.as_mut_slice()[slot as usize]
    }

    /// Fills the slot that [`Table::allocate`] gave.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fill(&mut self, slot: u32, content: Slot<K, V>) {
        // Pushing the content would copy it from the stack, and stall on the stores that built it.
        if slot as usize == self.slots.len() {
            Vec::push(&mut self.slots, Slot::Vacant);
        }
        // What it replaces is vacant, and has nothing to drop.
        std::mem::forget(std::mem::replace(self.slot_mut(slot), content));
    }
}

impl Table {
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn has(&self, hash: u32) -> bool {
        self.index
            .find(hash, |slot| (self.slots.head(slot).0 == hash).then_some(()))
            .is_some()
    }

    /// `matches` is asked about the slots that have this hash.
    #[inline]
    pub fn find(&self, hash: u32, matches: &dyn Fn(u32) -> bool) -> Found {
        match self.index.rules_out(hash) {
            true => Found::default(),
            false => self.search(hash, matches),
        }
    }

    fn search(&self, hash: u32, matches: &dyn Fn(u32) -> bool) -> Found {
        let mut found = Found::default();
        self.index.find(hash, |slot| {
            let (its_hash, kind) = self.slots.head(slot);
            if its_hash == hash && matches(slot) {
                match kind {
                    Kind::Load(_) => found.load = Some(slot),
                    _ => found.entry = Some(slot),
                }
            }
            found.entry.and(found.load)
        });
        found
    }

    /// Takes a slot for this hash, which the caller fills before anything else. A recursion's table
    /// grows in large steps; any other wastes little memory.
    #[inline]
    pub fn allocate(&mut self, hash: u32, grows_fast: bool) -> u32 {
        if self.len as usize == self.index.room() || self.len == self.room {
            self.grow(grows_fast);
        }
        let slot = self.vacant.pop().unwrap_or(self.len);
        self.len += 1;
        self.index.insert(hash, slot);
        slot
    }

    #[cold]
    fn grow(&mut self, fast: bool) {
        let len = self.len;
        if len == self.room {
            let spare = match fast {
                true if len < 1 << 12 => len.max(16),
                true => len / 2,
                false => len.clamp(1, 4).max(len / 8),
            };
            self.slots.resize(len, spare);
            self.room = len.saturating_add(spare);
        }
        if len as usize == self.index.room() {
            let len = len as usize;
            self.rebuild_index(match fast {
                true if len < 1 << 14 => len * 4,
                true => len * 2,
                false => len + len / 2,
            });
        }
    }

    fn rebuild_index(&mut self, room: usize) {
        self.index = Index::with_room_for(room + 1);
        self.slots.add_to(&mut self.index);
    }

    pub fn shrink_to_fit(&mut self) {
        self.room = self.slots.count();
        self.slots.resize(self.room, 0);
    }

    /// Moves what a slot holds into `vacant`, which is a vacant [`Slot`].
    #[inline]
    pub fn remove(&mut self, slot: u32, vacant: &mut dyn Any) -> Kind {
        let (hash, kind) = self.slots.exchange(slot, vacant);
        self.index.remove(hash, slot);
        self.len -= 1;
        self.vacant.push(slot);
        if let Some(deadlines) = &mut self.deadlines {
            deadlines.take(slot);
        }
        kind
    }

    pub fn take_all(&mut self) -> Box<dyn AnySlots> {
        (self.vacant, self.len, self.room) = (Vec::new(), 0, 0);
        (self.deadlines, self.index) = (None, Index::default());
        self.slots.take_all()
    }

    /// Closes the gaps between slots, and frees their memory. Returns each slot's new number.
    pub fn compact(&mut self, lifetimes: &Lifetimes) -> Vec<u32> {
        let mut deadlines = self.deadlines.take();
        let mut next = 0;
        let mut renumber = |slot| {
            let new = next;
            if self.slots.head(slot).1 != Kind::Vacant {
                self.slots.move_within(slot, new);
                if let Some(times) = deadlines.as_mut().and_then(|old| old.take(slot)) {
                    Deadlines::add(&mut self.deadlines, new, times, lifetimes);
                }
                next += 1;
            }
            new
        };
        let numbers = (0..self.len + self.vacant.len() as u32)
            .map(&mut renumber)
            .collect();
        self.slots.resize(self.len, 0);
        (self.vacant, self.room) = (Vec::new(), self.len);
        self.rebuild_index(self.len as usize);
        numbers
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

/// The element for a slot, adding blanks up to it.
#[inline]
pub(super) fn grow_to<T>(items: &mut Vec<T>, slot: u32, mut blank: impl FnMut() -> T) -> &mut T {
    while slot as usize >= items.len() {
        if items.len() == items.capacity() {
            grow(items);
        }
        items.push(blank());
    }
    &mut items[slot as usize]
}

/// By an eighth: doubling would waste more memory than all the bookkeeping takes.
#[cold]
fn grow<T>(items: &mut Vec<T>) {
    items.reserve_exact(items.len().clamp(1, 4).max(items.len() / 8));
}
