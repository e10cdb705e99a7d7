//! Entries in numbered slots, found by hash. Single-threaded, and it calls no user code but the
//! comparison passed to `find`, so a panic cannot leave it half changed.

use std::mem;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::expiry::{Lifetimes, Times};
use super::outcome::{Answer, SharedError};
use index::Index;
use wheel::Wheel;

mod index;
mod wheel;

/// An entry on its way into or out of a table.
pub(super) struct Entry<K, V> {
    pub slot: Slot<K, V>,
    pub times: Option<Times>,
}

pub(super) enum Slot<K, V> {
    Value {
        mark: Mark,
        hash: u32,
        key: K,
        value: V,
    },
    Error {
        hash: u32,
        key: K,
        error: SharedError,
    },
    Vacant {
        next_vacant: Option<u32>,
    },
}

/// All that a hit writes, and it does so once per visit of the eviction policy.
pub(super) struct Mark(AtomicU8);

impl Mark {
    const UNUSED: u8 = 1;
    /// A hit has a deadline to check.
    const CHECKED: u8 = 2;

    /// Records a hit, if there is nothing else to do for it.
    #[inline(always)]
    pub fn hit_simply(&self) -> bool {
        let mark = self.0.load(Relaxed);
        if mark == 0 {
            return true;
        }
        crate::hint::cold_path();
        if mark == Self::UNUSED {
            self.0.store(0, Relaxed);
        }
        mark == Self::UNUSED
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.0.load(Relaxed) & Self::UNUSED == 0
    }

    #[inline]
    pub fn hit(&self) {
        let mark = self.0.load(Relaxed);
        if mark & Self::UNUSED != 0 {
            self.0.store(mark & !Self::UNUSED, Relaxed);
        }
    }

    /// Whether there was a hit since the last call.
    #[inline]
    fn take(&self) -> bool {
        let mark = self.0.load(Relaxed);
        self.0.store(mark | Self::UNUSED, Relaxed);
        mark & Self::UNUSED == 0
    }
}

impl<K, V> Slot<K, V> {
    #[inline]
    pub fn value(hash: u32, key: K, value: V) -> Self {
        Self::Value {
            mark: Mark(AtomicU8::new(Mark::UNUSED)),
            hash,
            key,
            value,
        }
    }

    pub fn new(hash: u32, key: K, answer: Answer<V>) -> Self {
        match answer {
            Answer::Value(value) => Self::value(hash, key, value),
            Answer::Error(error) => Self::Error { hash, key, error },
        }
    }

    /// Sends every hit on it down the checked path.
    fn check_hits(&mut self) {
        if let Self::Value { mark, .. } = self {
            *mark.0.get_mut() |= Mark::CHECKED;
        }
    }

    #[inline]
    pub fn hash(&self) -> Option<u32> {
        match self {
            Self::Value { hash, .. } | Self::Error { hash, .. } => Some(*hash),
            Self::Vacant { .. } => None,
        }
    }

    #[inline]
    pub fn key(&self) -> Option<&K> {
        match self {
            Self::Value { key, .. } | Self::Error { key, .. } => Some(key),
            Self::Vacant { .. } => None,
        }
    }
}

/// Kept apart from the slots, so that caches with no expiry do not pay for it.
struct Deadlines {
    times: Vec<Option<Times>>,
    wheel: Wheel,
}

#[repr(C)]
pub(super) struct Table<K, V> {
    index: Index,
    slots: Vec<Slot<K, V>>,
    deadlines: Option<Box<Deadlines>>,
    first_vacant: Option<u32>,
    len: u32,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            index: Index::default(),
            slots: Vec::new(),
            deadlines: None,
            first_vacant: None,
            len: 0,
        }
    }
}

impl<K, V> Table<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// All slots, vacant ones too.
    #[inline]
    pub fn slots(&self) -> &[Slot<K, V>] {
        &self.slots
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
        Some((slot, self.slots.get(slot as usize)?))
    }

    /// Whether the key is surely absent, by a test that takes no search.
    #[inline(always)]
    pub fn rules_out(&self, hash: u32) -> bool {
        self.index.rules_out(hash)
    }

    /// Finds values only.
    #[inline]
    pub fn find_value(&self, hash: u32, matches: impl Fn(&K) -> bool) -> Option<(u32, &Mark, &V)> {
        self.index
            .find(hash, |slot| match self.slots.get(slot as usize) {
                Some(Slot::Value {
                    mark, key, value, ..
                }) if matches(key) => Some((slot, mark, value)),
                _ => None,
            })
    }

    #[inline]
    pub fn find(&self, hash: u32, matches: impl Fn(&K) -> bool) -> Option<u32> {
        self.index.find(hash, |number| {
            let slot = &self.slots[number as usize];
            (slot.hash() == Some(hash) && slot.key().is_some_and(&matches)).then_some(number)
        })
    }

    #[inline]
    pub fn times(&self, slot: u32) -> Option<&Times> {
        self.deadlines.as_ref()?.times.get(slot as usize)?.as_ref()
    }

    #[inline]
    pub fn take_mark(&self, slot: u32) -> bool {
        matches!(&self.slots[slot as usize], Slot::Value { mark, .. } if mark.take())
    }

    #[inline]
    pub fn hash_of(&self, slot: u32) -> u32 {
        self.slots[slot as usize]
            .hash()
            .expect("the slot is in use")
    }

    /// The key must not be in the table.
    #[inline(always)]
    pub fn insert(&mut self, hash: u32, fill: impl FnOnce() -> Slot<K, V>) -> u32 {
        if self.len() == self.index.room() {
            self.grow_index();
        }
        let slot = self.first_vacant.unwrap_or(self.len);
        let place = grow_to(&mut self.slots, slot, || Slot::Vacant { next_vacant: None });
        let Slot::Vacant { next_vacant } = *place else {
            unreachable!("the list of vacant slots holds vacant slots");
        };
        *place = fill();
        self.first_vacant = next_vacant;
        self.len += 1;
        self.index.insert(hash, slot);
        slot
    }

    pub fn insert_entry(
        &mut self,
        Entry { mut slot, times }: Entry<K, V>,
        lifetimes: &Lifetimes,
    ) -> u32 {
        if times.is_some() {
            slot.check_hits();
        }
        let slot = self.insert(slot.hash().expect("an entry is not vacant"), || slot);
        if let Some(times) = times {
            Deadlines::add(&mut self.deadlines, slot, times, lifetimes);
        }
        slot
    }

    /// Swaps one value for another, field by field: copying a whole slot would stall on the stores
    /// that built it. The old entry must be a value with no times.
    #[inline(always)]
    pub fn replace(&mut self, slot: u32, new_hash: u32, new_key: K, new_value: V) -> (K, V) {
        let Slot::Value {
            mark,
            hash,
            key,
            value,
        } = &mut self.slots[slot as usize]
        else {
            unreachable!("the slot holds a value");
        };
        self.index.remove(mem::replace(hash, new_hash), slot);
        self.index.insert(new_hash, slot);
        *mark.0.get_mut() = Mark::UNUSED;
        (mem::replace(key, new_key), mem::replace(value, new_value))
    }

    /// Swaps a value for another of an equal key. It must have no times.
    #[inline]
    pub fn overwrite(&mut self, slot: u32, new_key: K, new_value: V) -> (K, V) {
        let Slot::Value { key, value, .. } = &mut self.slots[slot as usize] else {
            unreachable!("the slot holds a value");
        };
        (mem::replace(key, new_key), mem::replace(value, new_value))
    }

    pub fn shrink_to_fit(&mut self) {
        self.slots.shrink_to_fit();
    }

    #[cold]
    fn grow_index(&mut self) {
        self.index = Index::with_room_for(self.len() + self.len() / 2 + 1);
        for (number, slot) in (0..).zip(&self.slots) {
            if let Some(hash) = slot.hash() {
                self.index.insert(hash, number);
            }
        }
    }

    /// The slot must be in use.
    pub fn remove(&mut self, slot: u32) -> Entry<K, V> {
        self.index.remove(self.hash_of(slot), slot);
        self.len -= 1;
        let times = self
            .deadlines
            .as_mut()
            .and_then(|deadlines| deadlines.take(slot));
        let vacant = Slot::Vacant {
            next_vacant: self.first_vacant.replace(slot),
        };
        Entry {
            slot: mem::replace(&mut self.slots[slot as usize], vacant),
            times,
        }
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
