//! An array of slots, each with a key and a value of types that only its constructor knows. Code
//! that moves, drops and counts slots is therefore compiled once.
//!
//! Invariants: the first `len` slots have a head. Its `contents` say which of the key and the value
//! are initialised, and a slot with a key alone has a number in its value's place. `types` has the ids
//! of `K` and `V`, and `layout` describes `Slot<L, K, V>`.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit, needs_drop, offset_of};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU8;

const KEY: u8 = 1;
const VALUE: u8 = 2;

/// What a slot says about itself. `L` is the owner's label for it.
pub struct Head<L> {
    pub hash: u32,
    pub mark: AtomicU8,
    pub label: L,
    contents: u8,
}

#[repr(C)]
struct Slot<L, K, V> {
    head: Head<L>,
    key: MaybeUninit<K>,
    value: ValueOrNumber<V>,
}

#[repr(C)]
union ValueOrNumber<V> {
    value: ManuallyDrop<V>,
    number: u32,
}

/// A slot that has both, with the same layout.
#[repr(C)]
struct FullSlot<L, K, V> {
    head: Head<L>,
    key: K,
    alignment: [u32; 0],
    value: V,
}

struct SlotLayout {
    slot: Layout,
    needs_drop: bool,
    as_full: fn(*mut u8) -> *mut dyn Any,
    key: FieldLayout,
    value: FieldLayout,
}

struct FieldLayout {
    offset: usize,
    as_any: fn(*mut u8) -> *mut dyn Any,
}

fn as_any<T: 'static>(address: *mut u8) -> *mut dyn Any {
    address.cast::<T>()
}

#[derive(Clone, Copy)]
struct TypeIds {
    /// So that a hit compares one id.
    both: TypeId,
    key: TypeId,
    value: TypeId,
}

#[repr(C)]
pub struct Slab<L: Copy> {
    start: NonNull<u8>,
    len: u32,
    capacity: u32,
    layout: &'static SlotLayout,
    types: TypeIds,
    label: PhantomData<L>,
}

// SAFETY: a slab is used as a `Vec<(K, V)>` would be. Whoever makes one of types that are not `Send`
// and `Sync` keeps it on its thread, which only a `thread_local` function's cache does.
unsafe impl<L: Copy + Send> Send for Slab<L> {}
// SAFETY: as above.
unsafe impl<L: Copy + Sync> Sync for Slab<L> {}

impl<L: Copy> Slab<L> {
    pub fn new<K: 'static, V: 'static>() -> Self
    where
        L: 'static,
    {
        let layout = &const {
            SlotLayout {
                slot: Layout::new::<Slot<L, K, V>>(),
                needs_drop: needs_drop::<K>() || needs_drop::<V>(),
                as_full: as_any::<FullSlot<L, K, V>>,
                key: FieldLayout {
                    offset: offset_of!(Slot<L, K, V>, key),
                    as_any: as_any::<K>,
                },
                value: FieldLayout {
                    offset: offset_of!(Slot<L, K, V>, value),
                    as_any: as_any::<V>,
                },
            }
        };
        let types = TypeIds {
            both: TypeId::of::<(K, V)>(),
            key: TypeId::of::<K>(),
            value: TypeId::of::<V>(),
        };
        Self::of(types, layout)
    }

    #[inline]
    fn of(types: TypeIds, layout: &'static SlotLayout) -> Self {
        Self {
            start: NonNull::dangling(),
            len: 0,
            capacity: 0,
            types,
            layout,
            label: PhantomData,
        }
    }

    /// An empty slab of the same types.
    #[inline]
    pub fn empty(&self) -> Self {
        Self::of(self.types, self.layout)
    }

    #[inline]
    pub fn has_types_of(&self, other: &Self) -> bool {
        self.types.both == other.types.both
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    #[inline]
    pub fn slot_size(&self) -> usize {
        self.layout.slot.size()
    }

    #[inline]
    pub fn needs_drop(&self) -> bool {
        self.layout.needs_drop
    }

    fn array(&self, slots: u32) -> Layout {
        let size = self.slot_size().checked_mul(slots as usize);
        size.and_then(|size| Layout::from_size_align(size, self.layout.slot.align()).ok())
            .expect("the slots fit in memory")
    }

    /// Forgets the slots past the new capacity.
    pub fn set_capacity(&mut self, capacity: u32) {
        let (old, new) = (self.array(self.capacity), self.array(capacity));
        // SAFETY: `start` was allocated with `old` unless that is empty, and no empty size is asked for.
        let start = unsafe {
            match (self.capacity, capacity) {
                (0, 0) => return,
                (0, _) => alloc::alloc(new),
                (_, 0) => {
                    alloc::dealloc(self.start.as_ptr(), old);
                    ptr::dangling_mut()
                }
                _ => alloc::realloc(self.start.as_ptr(), old, new.size()),
            }
        };
        self.start = NonNull::new(start).unwrap_or_else(|| alloc::handle_alloc_error(new));
        (self.len, self.capacity) = (self.len.min(capacity), capacity);
    }

    /// Adds a slot that holds nothing, whose number is the length before.
    #[inline(always)]
    pub fn push(&mut self, label: L) -> SlotMut<'_, L> {
        let slot = self.len;
        if slot == self.capacity {
            self.double();
        }
        self.len = slot + 1;
        let address = (self.start.as_ptr()).wrapping_add(slot as usize * self.slot_size());
        let head = Head {
            hash: 0,
            mark: AtomicU8::new(0),
            label,
            contents: 0,
        };
        let (layout, slab) = (self.layout, self);
        // SAFETY: the slot is allocated, and starts with its head.
        unsafe { address.cast::<Head<L>>().write(head) };
        SlotMut {
            address,
            layout,
            slab,
        }
    }

    #[cold]
    fn double(&mut self) {
        self.set_capacity((self.len.checked_add(self.len.max(1))).expect("slots have 32 bits"));
    }

    #[inline(always)]
    fn address(&self, slot: u32) -> *mut u8 {
        assert!(slot < self.len, "there is no such slot");
        (self.start.as_ptr()).wrapping_add(slot as usize * self.slot_size())
    }

    #[inline(always)]
    pub fn head(&self, slot: u32) -> &Head<L> {
        // SAFETY: the slot is among the first `len`.
        unsafe { &*self.address(slot).cast() }
    }

    #[inline(always)]
    pub fn slot_mut(&mut self, slot: u32) -> SlotMut<'_, L> {
        SlotMut {
            address: self.address(slot),
            layout: self.layout,
            slab: self,
        }
    }

    #[inline]
    fn field(&self, slot: u32, bit: u8, field: &FieldLayout) -> Option<*mut dyn Any> {
        let is_there = self.head(slot).contents & bit != 0;
        is_there.then(|| (field.as_any)(self.address(slot).wrapping_add(field.offset)))
    }

    #[inline]
    pub fn key(&self, slot: u32) -> Option<&dyn Any> {
        // SAFETY: the field is initialised, and has the type that `as_any` gives it.
        (self.field(slot, KEY, &self.layout.key)).map(|key| unsafe { &*key })
    }

    #[inline]
    pub fn value(&self, slot: u32) -> Option<&dyn Any> {
        // SAFETY: as in `key`.
        (self.field(slot, VALUE, &self.layout.value)).map(|value| unsafe { &*value })
    }

    /// What was put with the key, if the slot exists and has a key alone.
    #[inline(always)]
    pub fn number(&self, slot: u32) -> Option<u32> {
        if slot >= self.len || self.head(slot).contents != KEY {
            return None;
        }
        // SAFETY: such a slot has a number in its value's place.
        Some(unsafe { *self.address(slot).add(self.layout.value.offset).cast() })
    }

    /// A slot that has both a key and a value, of these types.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn entry<K: 'static, V: 'static>(&self, slot: u32) -> Option<(&Head<L>, &K, &V)> {
        if slot >= self.len || self.types.both != TypeId::of::<(K, V)>() {
            return None;
        }
        // SAFETY: the slot exists and has this type, and `contents` vouch for the fields.
        unsafe {
            let slot = (self.start.as_ptr()).add(slot as usize * size_of::<Slot<L, K, V>>())
                as *const Slot<L, K, V>;
            if (*slot).head.contents != KEY | VALUE {
                return None;
            }
            let key = &*(&raw const (*slot).key as *const K);
            Some((&(*slot).head, key, &*(&raw const (*slot).value as *const V)))
        }
    }

    /// Moves what a slot holds to the end of another slab, and returns its number there.
    pub fn move_to(&mut self, slot: u32, other: &mut Self) -> u32 {
        assert!(self.has_types_of(other), "the slabs have the same types");
        let new = other.len;
        other.push(self.head(slot).label);
        // SAFETY: both slots exist and have the same type, and the first is emptied below.
        unsafe { (other.address(new)).copy_from(self.address(slot), self.slot_size()) };
        self.slot_mut(slot).forget();
        new
    }

    /// Drops all slots, and keeps their memory.
    #[inline]
    pub fn clear(&mut self) {
        self.drop_from(0);
    }

    /// Drops the contents of all slots from this one on, even if one of them panics. None is left.
    fn drop_from(&mut self, first: u32) {
        struct Rest<'a, L: Copy>(&'a mut Slab<L>, u32);

        impl<L: Copy> Drop for Rest<'_, L> {
            fn drop(&mut self) {
                if self.1 < self.0.len && self.0.needs_drop() {
                    return self.0.drop_from(self.1);
                }
                self.0.len = 0;
            }
        }

        let mut rest = Rest(self, first);
        while rest.1 < rest.0.len && rest.0.needs_drop() {
            let (slab, slot) = (&mut *rest.0, rest.1);
            rest.1 += 1;
            let (address, layout) = (slab.address(slot), slab.layout);
            let contents = match slab.head(slot).contents {
                0 => continue,
                KEY => (layout.key.as_any)(address.wrapping_add(layout.key.offset)),
                VALUE => (layout.value.as_any)(address.wrapping_add(layout.value.offset)),
                _ => (layout.as_full)(address),
            };
            // SAFETY: this much is initialised, and the slot is never looked at again.
            unsafe { contents.drop_in_place() };
        }
    }
}

impl<L: Copy> Drop for Slab<L> {
    #[inline]
    fn drop(&mut self) {
        struct Free<'a, L: Copy>(&'a mut Slab<L>);

        impl<L: Copy> Drop for Free<'_, L> {
            fn drop(&mut self) {
                self.0.set_capacity(0);
            }
        }

        if self.capacity > 0 {
            Free(self).0.clear();
        }
    }
}

pub struct SlotMut<'a, L: Copy> {
    address: *mut u8,
    layout: &'static SlotLayout,
    slab: &'a mut Slab<L>,
}

impl<L: Copy> SlotMut<'_, L> {
    /// Private, so that `contents` stay with their slot.
    #[inline(always)]
    fn head_mut(&mut self) -> &mut Head<L> {
        // SAFETY: the slot exists, and its slab is borrowed uniquely.
        unsafe { &mut *self.address.cast() }
    }

    #[inline(always)]
    pub fn set_hash(&mut self, hash: u32) {
        self.head_mut().hash = hash;
    }

    #[inline(always)]
    pub fn set_label(&mut self, label: L) {
        self.head_mut().label = label;
    }

    #[inline(always)]
    pub fn set_mark(&mut self, mark: u8) {
        self.head_mut().mark = AtomicU8::new(mark);
    }

    /// Empties the slot without dropping what it holds.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.head_mut().contents = 0;
    }

    /// Forgets what the slot held.
    #[inline(always)]
    pub fn put_key(&mut self, number: u32, put: impl FnOnce(Destination<'_>) -> Filled<'_>) {
        self.forget();
        let address = self.address.wrapping_add(self.layout.key.offset);
        put(Destination::new(address, &self.slab.types.key));
        // SAFETY: the value's place has room for a number.
        unsafe { (self.address.add(self.layout.value.offset).cast::<u32>()).write(number) };
        self.head_mut().contents = KEY;
    }

    /// Forgets any value that the slot held.
    #[inline(always)]
    pub fn put_value(&mut self, put: impl FnOnce(Destination<'_>) -> Filled<'_>) {
        let address = self.address.wrapping_add(self.layout.value.offset);
        put(Destination::new(address, &self.slab.types.value));
        self.head_mut().contents |= VALUE;
    }
}

/// Where a key or a value goes.
pub struct Destination<'a> {
    address: *mut u8,
    of_type: &'a TypeId,
    filled: Filled<'a>,
}

/// Proof that a place was written. The lifetime is invariant, and so names that very place.
pub struct Filled<'a>(PhantomData<fn(&'a ()) -> &'a ()>);

impl<'a> Destination<'a> {
    #[inline(always)]
    fn new(address: *mut u8, of_type: &'a TypeId) -> Self {
        Self {
            address,
            of_type,
            filled: Filled(PhantomData),
        }
    }

    #[inline(always)]
    pub fn write<T: 'static>(self, part: T) -> Filled<'a> {
        if *self.of_type != TypeId::of::<T>() {
            wrong_type();
        }
        // SAFETY: it is the place of a `T`, in a slab that is borrowed uniquely.
        unsafe { ptr::write(self.address as *mut T, part) };
        self.filled
    }
}

#[cold]
pub fn wrong_type() -> ! {
    unreachable!("a cache has one type of key and one of value")
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::rc::Rc;

    use super::Slab;

    #[repr(align(64))]
    struct Wide(Rc<()>);

    #[test]
    fn holds_moves_and_drops_each_part_once() {
        let count = Rc::new(());
        let mut slab = Slab::new::<String, Wide>();
        for n in 0..100 {
            slab.push(n as u8)
                .put_key(n, |place| place.write(n.to_string()));
            assert_eq!(slab.number(n), Some(n));
            if n % 2 == 0 {
                slab.slot_mut(n)
                    .put_value(|place| place.write(Wide(count.clone())));
            }
        }
        assert!(slab.entry::<String, Wide>(1).is_none() && slab.value(1).is_none());
        assert!(slab.entry::<String, u8>(2).is_none() && slab.entry::<String, Wide>(100).is_none());
        assert_eq!(slab.key(1).unwrap().downcast_ref(), Some(&"1".to_owned()));

        let mut other = slab.empty();
        let moved = slab.move_to(2, &mut other);
        let (head, key, value) = other.entry::<String, Wide>(moved).unwrap();
        assert!(head.label == 2 && key == "2" && Rc::ptr_eq(&value.0, &count));
        assert!(slab.key(2).is_none() && slab.number(2).is_none());
        drop(slab);
        assert_eq!(Rc::strong_count(&count), 2);
    }

    #[test]
    fn a_drop_that_panics_leaves_nothing_behind() {
        struct Key(bool);
        impl Drop for Key {
            fn drop(&mut self) {
                assert!(!self.0, "as planned");
            }
        }
        let count = Rc::new(());
        let mut slab = Slab::new::<Key, Rc<()>>();
        for n in 0..5 {
            let mut slot = slab.push(());
            slot.put_key(0, |place| place.write(Key(n == 2)));
            slot.put_value(|place| place.write(count.clone()));
        }
        assert!(catch_unwind(AssertUnwindSafe(|| drop(slab))).is_err());
        assert_eq!(Rc::strong_count(&count), 1);
    }
}
