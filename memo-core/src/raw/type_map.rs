//! Per-type statics. A `static` in a generic function is shared by all instantiations; this gives
//! each its own value, for the price of comparing one `TypeId`.
//!
//! Invariants: nodes are never freed, and a node whose id is that of `(Marker, T)` is a `Node<T>`.
//! `typeid` ignores lifetimes, which `T: 'static` has none of.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::hash::BuildHasher;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// A trie on the ids' hashes. The first type to ask, usually the only one, sits at the root.
pub struct TypeMap(AtomicPtr<Header>);

struct Header {
    id: TypeId,
    children: [TypeMap; 4],
}

#[repr(C)]
struct Node<T> {
    header: Header,
    value: T,
}

impl TypeMap {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get<Marker, T: Default + Send + Sync + 'static>(&self) -> &'static T {
        let id = typeid::of::<(Marker, T)>();
        // Acquire pairs with the compare-and-swap that publishes a node.
        let mut node = self.0.load(Acquire);
        // SAFETY: a pointer in the map is null or points to a live node.
        if unsafe { node.as_ref() }.is_none_or(|header| header.id != id) {
            node = self.search(id, new_node::<T>);
        }
        // SAFETY: the node has this id, so it is a `Node<T>`; it lives forever and `T` is `Sync`.
        unsafe { &(*node.cast::<Node<T>>()).value }
    }

    #[inline(never)]
    fn search(&self, id: TypeId, new_node: fn(TypeId) -> *mut Header) -> *mut Header {
        let mut path = foldhash::fast::FixedState::default().hash_one(id);
        // If another thread adds the same type first, this small empty node is left unused.
        let mut spare = None;
        let mut map = self;
        loop {
            let mut node = map.0.load(Acquire);
            if node.is_null() {
                let new = *spare.get_or_insert_with(|| new_node(id));
                let swapped = map
                    .0
                    .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
                node = swapped.err().unwrap_or(new);
            }
            // SAFETY: not null, so it points to a live node, which starts with its header.
            let header = unsafe { &*node };
            if header.id == id {
                return node;
            }
            map = &header.children[path as usize % 4];
            path = path.rotate_right(2);
        }
    }
}

fn new_node<T: Default>(id: TypeId) -> *mut Header {
    let header = Header {
        id,
        children: [const { TypeMap::new() }; 4],
    };
    Box::into_raw(Box::new(Node {
        header,
        value: T::default(),
    }))
    .cast()
}
