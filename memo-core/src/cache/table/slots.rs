//! The only place that holds keys and values. The rest of the engine sees it through [`AnySlots`].

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::index::Index;
use crate::cache::load::Callers;
use crate::cache::outcome::{Answer, SharedError};

/// A key has at most two slots: its entry, which is a value or an error, and its running load.
pub(in crate::cache) enum Slot<K, V> {
    Value {
        mark: Mark,
        is_overflow: bool,
        hash: u32,
        key: K,
        value: V,
    },
    Error {
        hash: u32,
        key: K,
        error: SharedError,
    },
    /// A load with one runner and no waiter.
    Load {
        /// The key may have an entry too.
        replaces: bool,
        hash: u32,
        id: u32,
        key: K,
    },
    /// A load that other callers have found. It is boxed so that no slot grows for it.
    SharedLoad {
        replaces: bool,
        hash: u32,
        key: K,
        shared: Box<Shared<V>>,
    },
    Vacant,
}

pub(in crate::cache) struct Shared<V> {
    id: u32,
    pub callers: Callers,
    /// Where the waiters look for the result.
    pub result: Arc<OnceBox<Answer<V>>>,
}

/// What a slot holds, without the types.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::cache) enum Kind {
    Value,
    /// A value that a recursion holds outside the bound.
    Overflow,
    Error,
    Load(u32),
    Vacant,
}

/// All that a hit writes, and it does so once per visit of the eviction policy.
pub(in crate::cache) struct Mark(AtomicU8);

impl Mark {
    const UNUSED: u8 = 1;
    /// A hit has a deadline to check or an order to keep.
    const CHECKED: u8 = 2;

    /// No policy reads the mark of an overflow value, so its first hit need not write it.
    #[inline]
    pub fn new(is_checked: bool, is_overflow: bool) -> Self {
        let unused = if is_overflow { 0 } else { Self::UNUSED };
        Self(AtomicU8::new(
            unused | if is_checked { Self::CHECKED } else { 0 },
        ))
    }

    /// Whether a hit has nothing to record or check.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    /// Records a hit, and says whether it has to be checked.
    #[inline]
    pub fn hit(&self) -> bool {
        let mark = self.0.load(Relaxed);
        if mark & Self::UNUSED != 0 {
            self.0.store(mark & !Self::UNUSED, Relaxed);
        }
        mark & Self::CHECKED != 0
    }

    /// Whether there was a hit since the last call.
    #[inline]
    pub fn take(&self) -> bool {
        let mark = self.0.load(Relaxed);
        self.0.store(mark | Self::UNUSED, Relaxed);
        mark & Self::UNUSED == 0
    }
}

impl<K, V> Slot<K, V> {
    #[inline]
    pub fn entry(hash: u32, key: K, answer: Answer<V>, mark: Mark, is_overflow: bool) -> Self {
        match answer {
            Answer::Value(value) => Self::Value {
                mark,
                is_overflow,
                hash,
                key,
                value,
            },
            Answer::Error(error) => Self::Error { hash, key, error },
        }
    }

    #[inline]
    pub fn head(&self) -> (u32, Kind) {
        match *self {
            Self::Value {
                hash,
                is_overflow: false,
                ..
            } => (hash, Kind::Value),
            Self::Value { hash, .. } => (hash, Kind::Overflow),
            Self::Error { hash, .. } => (hash, Kind::Error),
            Self::Load { hash, id, .. } => (hash, Kind::Load(id)),
            Self::SharedLoad {
                hash, ref shared, ..
            } => (hash, Kind::Load(shared.id)),
            Self::Vacant => (0, Kind::Vacant),
        }
    }

    #[inline]
    pub fn key(&self) -> Option<&K> {
        match self {
            Self::Value { key, .. }
            | Self::Error { key, .. }
            | Self::Load { key, .. }
            | Self::SharedLoad { key, .. } => Some(key),
            Self::Vacant => None,
        }
    }

    /// If this is the load with that id: whether the key may have an entry.
    #[inline]
    pub fn load(&mut self, wanted: u32) -> Option<&mut bool> {
        match self {
            Self::Load { id, replaces, .. } if *id == wanted => Some(replaces),
            Self::SharedLoad {
                shared, replaces, ..
            } if shared.id == wanted => Some(replaces),
            _ => None,
        }
    }

    /// Empties the slot of a load.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn take_load(&mut self) -> (K, Option<Box<Shared<V>>>) {
        match mem::replace(self, Self::Vacant) {
            Self::Load { key, .. } => (key, None),
            Self::SharedLoad { key, shared, .. } => (key, Some(shared)),
            _ => unreachable!("the slot holds a load"),
        }
    }

    /// Takes away what the callers of a load share, and leaves the load.
    pub fn take_shared(&mut self) -> Option<Box<Shared<V>>> {
        let (hash, Kind::Load(id)) = self.head() else {
            return None;
        };
        let (key, shared) = self.take_load();
        *self = Self::Load {
            replaces: true,
            hash,
            id,
            key,
        };
        shared
    }

    /// The slot must hold a load.
    #[cold]
    pub fn share(&mut self) -> &mut Shared<V> {
        if let Self::Load {
            replaces, hash, id, ..
        } = *self
        {
            let (key, _) = self.take_load();
            let (callers, result) = (Callers::new(), Arc::new(OnceBox::new()));
            let shared = Box::new(Shared {
                id,
                callers,
                result,
            });
            *self = Self::SharedLoad {
                replaces,
                hash,
                key,
                shared,
            };
        }
        match self {
            Self::SharedLoad { shared, .. } => shared,
            _ => unreachable!("the slot holds a load"),
        }
    }
}

/// Slots of any types. A `dyn Any` here is a [`Slot`] of the same types.
pub(in crate::cache) trait AnySlots {
    fn count(&self) -> u32;
    fn head(&self, slot: u32) -> (u32, Kind);
    fn mark(&self, slot: u32) -> Option<&Mark>;
    fn get(&self, slot: u32) -> &dyn Any;
    /// Swaps a slot with one elsewhere, and says what it held.
    fn exchange(&mut self, slot: u32, other: &mut dyn Any) -> (u32, Kind);
    /// Adds a vacant slot.
    fn push(&mut self) -> &mut dyn Any;
    fn move_within(&mut self, from: u32, to: u32);
    /// Keeps the first `count` slots, with room for `spare` more.
    fn resize(&mut self, count: u32, spare: u32);
    fn empty(&self) -> Box<dyn AnySlots>;
    fn take_all(&mut self) -> Box<dyn AnySlots>;
    fn add_to(&self, index: &mut Index);
    /// Makes an overflow value an ordinary one.
    fn bound(&mut self, slot: u32);
    /// What the callers of a load share, if it has several.
    fn callers(&mut self, slot: u32) -> Option<&mut Callers>;
}

impl<K: 'static, V: 'static> AnySlots for Vec<Slot<K, V>> {
    fn count(&self) -> u32 {
        self.len() as u32
    }

    fn head(&self, slot: u32) -> (u32, Kind) {
        match slot < self.count() {
            true => self.as_slice()[slot as usize].head(),
            false => (0, Kind::Vacant),
        }
    }

    fn mark(&self, slot: u32) -> Option<&Mark> {
        match &self.as_slice()[slot as usize] {
            Slot::Value { mark, .. } => Some(mark),
            _ => None,
        }
    }

    fn get(&self, slot: u32) -> &dyn Any {
        &self.as_slice()[slot as usize]
    }

    fn exchange(&mut self, slot: u32, other: &mut dyn Any) -> (u32, Kind) {
        let Some(other) = other.downcast_mut::<Slot<K, V>>() else {
            unreachable!("the slots are of one cache");
        };
        let slot = &mut self.as_mut_slice()[slot as usize];
        let head = slot.head();
        mem::swap(slot, other);
        head
    }

    fn push(&mut self) -> &mut dyn Any {
        let last = self.len();
        Vec::push(self, Slot::Vacant);
        &mut self.as_mut_slice()[last]
    }

    fn move_within(&mut self, from: u32, to: u32) {
        let slots = self.as_mut_slice();
        slots[to as usize] = mem::replace(&mut slots[from as usize], Slot::Vacant);
    }

    fn resize(&mut self, count: u32, spare: u32) {
        self.truncate(count as usize);
        match spare {
            0 => self.shrink_to_fit(),
            _ => self.reserve_exact(spare as usize),
        }
    }

    fn empty(&self) -> Box<dyn AnySlots> {
        Box::new(Self::new())
    }

    fn take_all(&mut self) -> Box<dyn AnySlots> {
        Box::new(mem::take(self))
    }

    fn add_to(&self, index: &mut Index) {
        let (slots, mut slot) = (self.as_slice(), 0);
        while slot < slots.len() {
            let (hash, kind) = slots[slot].head();
            if !matches!(kind, Kind::Vacant) {
                index.insert(hash, slot as u32);
            }
            slot += 1;
        }
    }

    fn bound(&mut self, slot: u32) {
        if let Slot::Value { is_overflow, .. } = &mut self.as_mut_slice()[slot as usize] {
            *is_overflow = false;
        }
    }

    fn callers(&mut self, slot: u32) -> Option<&mut Callers> {
        match &mut self.as_mut_slice()[slot as usize] {
            Slot::SharedLoad { shared, .. } => Some(&mut shared.callers),
            _ => None,
        }
    }
}
