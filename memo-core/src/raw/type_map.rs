//! Per-type statics. A `static` in a generic function is shared by all instantiations; this gives
//! each its own value, for the price of comparing one `TypeId`.
//!
//! Invariants: nodes are never freed, and a node whose id is that of `(Marker, T)` is a `TypeNode<T>`.
//! `typeid` ignores lifetimes, which `T: 'static` has none of.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// Tries on the ids' hashes. With this many, a type is most often at the root of its own.
pub struct TypeMap([Branch; 16]);

struct Branch(AtomicPtr<Header>);

/// Names the `T` that belongs to a marker type.
pub struct TypeKey<T> {
    id: TypeId,
    value: PhantomData<fn(T) -> T>,
}

impl<T> TypeKey<T> {
    #[inline(always)]
    pub fn of<Marker>() -> Self {
        Self {
            id: typeid::of::<(Marker, T)>(),
            value: PhantomData,
        }
    }

    #[inline]
    pub fn id(&self) -> TypeId {
        self.id
    }
}

struct Header {
    id: TypeId,
    children: [Branch; 4],
}

#[repr(C)]
struct TypeNode<T> {
    header: Header,
    value: T,
}

/// A constant, once the optimiser has seen the id.
#[inline(always)]
fn path(id: TypeId) -> u64 {
    foldhash::fast::FixedState::with_seed(0).hash_one(id)
}

impl TypeMap {
    pub const fn new() -> Self {
        Self([const { Branch::new() }; 16])
    }

    #[inline(always)]
    pub fn get<T: Default + Send + Sync + 'static>(
        &self,
        TypeKey { id, .. }: TypeKey<T>,
    ) -> &'static T {
        let root = &self.0[(path(id) >> 60) as usize];
        // Acquire pairs with the compare-and-swap that publishes a node.
        let mut node = root.0.load(Acquire);
        // SAFETY: a pointer in the map is null or points to a live node.
        if unsafe { node.as_ref() }.is_none_or(|header| header.id != id) {
            crate::hint::cold_path();
            // Without the hint, the id is copied to the stack ahead of the comparison.
            node = root.search(std::hint::black_box(id), path(id), new_node::<T>);
        }
        // SAFETY: the node has this id, so it is a `TypeNode<T>`; it lives forever and `T` is `Sync`.
        unsafe { &(*node.cast::<TypeNode<T>>()).value }
    }
}

impl Branch {
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline(never)]
    fn search(
        &self,
        id: TypeId,
        mut path: u64,
        new_node: fn(TypeId) -> *mut Header,
    ) -> *mut Header {
        // If another thread adds the same type first, this small empty node is left unused.
        let mut spare = None;
        let mut branch = self;
        loop {
            let mut node = branch.0.load(Acquire);
            if node.is_null() {
                let new = *spare.get_or_insert_with(|| new_node(id));
                let swapped = branch
                    .0
                    .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
                node = swapped.err().unwrap_or(new);
            }
            // SAFETY: not null, so it points to a live node, which starts with its header.
            let header = unsafe { &*node };
            if header.id == id {
                return node;
            }
            branch = &header.children[path as usize % 4];
            path = path.rotate_right(2);
        }
    }
}

fn new_node<T: Default>(id: TypeId) -> *mut Header {
    let header = Header {
        id,
        children: [const { Branch::new() }; 4],
    };
    Box::into_raw(Box::new(TypeNode {
        header,
        value: T::default(),
    }))
    .cast()
}
