//! An argument that is a reference, and so may be an input that a recursion passes down.
//!
//! It adds one word to its key's hash: the hash of its contents, which the call that brought it
//! computed. The keys of nested calls share one copy of it, and compare that by address.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::cell::Cell;
use std::hash::Hasher;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use super::address::Address;
use super::intern::{self, Interned, Listing};
use super::passed::{self, Copy, Passed};
use super::query::{Lookup, Part, Query, Shaped};
use super::seed::SEED;
use super::shape::{Behind, Shape};
use super::size::Measuring;

/// An input of this many bytes is worth a search for a copy that exists already.
const LARGE: usize = 256;

/// How a key holds an input.
pub trait Holder<T>: Send + Sync + Sized + 'static {
    /// What holds a copy of its own, if this can.
    const OWN: Option<fn(T) -> Self>;
    fn of_shared(copy: Arc<Interned<T>>) -> Self;
    fn shared(&self) -> Option<&Arc<Interned<T>>>;
    fn value(&self) -> &T;
}

/// For an argument that the function is seen to pass to itself: one word in each key.
pub struct AlwaysShared<T>(Arc<Interned<T>>);

/// For any other: a call that is not nested has a copy of its own, and pays nothing for sharing.
pub enum MaybeShared<T> {
    Own(T),
    Shared(Arc<Interned<T>>),
}

impl<T: Send + Sync + 'static> Holder<T> for AlwaysShared<T> {
    const OWN: Option<fn(T) -> Self> = None;

    #[inline]
    fn of_shared(copy: Arc<Interned<T>>) -> Self {
        Self(copy)
    }
    #[inline(always)]
    fn shared(&self) -> Option<&Arc<Interned<T>>> {
        Some(&self.0)
    }
    #[inline(always)]
    fn value(&self) -> &T {
        &self.0.value
    }
}

impl<T: Send + Sync + 'static> Holder<T> for MaybeShared<T> {
    const OWN: Option<fn(T) -> Self> = Some(Self::Own);

    #[inline]
    fn of_shared(copy: Arc<Interned<T>>) -> Self {
        Self::Shared(copy)
    }
    #[inline(always)]
    fn shared(&self) -> Option<&Arc<Interned<T>>> {
        match self {
            Self::Own(_) => None,
            Self::Shared(copy) => Some(copy),
        }
    }
    #[inline(always)]
    fn value(&self) -> &T {
        match self {
            Self::Own(value) => value,
            Self::Shared(copy) => &copy.value,
        }
    }
}

/// Chooses a [`Holder`] where the stored type is not yet known.
pub trait Holding {
    type Holder<T: Send + Sync + 'static>: Holder<T>;
}

pub struct Always;
pub struct Sometimes;

impl Holding for Always {
    type Holder<T: Send + Sync + 'static> = AlwaysShared<T>;
}

impl Holding for Sometimes {
    type Holder<T: Send + Sync + 'static> = MaybeShared<T>;
}

/// What hashing an input found out. That comes first in every use of a query.
#[derive(Clone, Copy)]
struct Seen {
    hash: u64,
    /// Its place in the thread's list, or `NEW`.
    position: usize,
    /// The address of its shared copy, or zero.
    copy: usize,
}

const NEW: usize = usize::MAX;

pub struct Input<'a, T: ?Sized, S, H> {
    value: &'a T,
    seen: Cell<Seen>,
    /// About what a copy owns.
    bytes: Cell<usize>,
    /// A copy was made for this call, so its entry is charged for that.
    was_copied: Cell<bool>,
    how: PhantomData<fn() -> (S, H)>,
}

#[inline(always)]
pub fn input<'a, T: ?Sized, S, H>(
    part: Part<'a, &T, Shaped<Behind<S>>>,
    _: H,
) -> Input<'a, T, S, H> {
    let (hash, position, copy) = (0, NEW, 0);
    Input {
        value: *part.value(),
        seen: Cell::new(Seen {
            hash,
            position,
            copy,
        }),
        bytes: Cell::new(0),
        was_copied: Cell::new(false),
        how: PhantomData,
    }
}

#[inline(always)]
fn address_of<T: ?Sized>(copy: &Arc<T>) -> usize {
    ptr::from_ref(&**copy).addr()
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>, H> Input<'_, T, S, H> {
    #[inline(always)]
    fn type_id() -> std::any::TypeId {
        typeid::of::<(S, &T)>()
    }

    fn is_copy(&self, copy: &Copy) -> bool {
        match copy.downcast_ref::<Interned<S::Stored>>() {
            Some(copy) => S::matches(self.value, &copy.value),
            None => false,
        }
    }

    #[inline(never)]
    fn intern(&self, hash: u64) -> Copy {
        let make = || -> Copy {
            Arc::new(Interned {
                value: S::store(self.value),
                listing: Listing(hash),
            })
        };
        let (copy, is_new) = intern::intern(hash, &|copy| self.is_copy(copy), &make);
        self.was_copied.set(is_new);
        copy
    }

    /// For the first nested call that gets an input of which no shared copy is known.
    #[cold]
    fn share(&self, seen: Seen) -> usize {
        let copy = self.intern(seen.hash);
        let address = address_of(&copy);
        drop(passed::with(|list| {
            list.passed[seen.position].copy.replace(copy)
        }));
        address
    }

    #[inline(always)]
    fn listed_copy(&self) -> Option<Copy> {
        match self.seen.get().position {
            NEW => None,
            position => passed::with(|list| list.passed[position].copy.clone()),
        }
    }
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>, H: Holding> Lookup
    for Input<'_, T, S, H>
{
    type Stored = H::Holder<S::Stored>;

    #[inline(always)]
    fn hash<A: Hasher>(&self, hasher: &mut A) {
        let listed = passed::with(|list| {
            let (position, passed) = list.find(Address::of(self.value), Self::type_id())?;
            self.bytes.set(passed.bytes);
            let copy = passed.copy.as_ref().map_or(0, address_of);
            Some(Seen {
                hash: passed.hash,
                position,
                copy,
            })
        });
        let seen = match listed {
            Some(seen @ Seen { copy: 0, .. }) => Seen {
                copy: self.share(seen),
                ..seen
            },
            Some(seen) => seen,
            None => {
                let mut own = Measuring::new(SEED.hasher());
                S::hash(self.value, &mut own);
                self.bytes.set(own.bytes);
                Seen {
                    hash: own.finish(),
                    position: NEW,
                    copy: 0,
                }
            }
        };
        self.seen.set(seen);
        hasher.write_u64(seen.hash);
    }

    #[inline(always)]
    fn matches(&self, stored: &Self::Stored) -> bool {
        let seen = self.seen.get();
        match stored.shared() {
            Some(copy) if address_of(copy) == seen.copy => true,
            Some(copy) if copy.listing.0 != seen.hash => false,
            _ => S::matches(self.value, stored.value()),
        }
    }
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>, H: Holding> Query
    for Input<'_, T, S, H>
{
    type Owned = S::Stored;

    #[inline]
    fn store(&self) -> Self::Stored {
        let hash = self.seen.get().hash;
        let copy = match (self.listed_copy(), <Self::Stored as Holder<S::Stored>>::OWN) {
            (Some(copy), _) => copy,
            (None, None) => self.intern(hash),
            (None, Some(own)) => {
                let is_large = size_of_val(self.value) >= LARGE;
                match is_large.then(|| intern::find(hash, &|copy| self.is_copy(copy))) {
                    Some(Some(copy)) => copy,
                    _ => {
                        self.was_copied.set(true);
                        return own(S::store(self.value));
                    }
                }
            }
        };
        match copy.downcast() {
            Ok(copy) => Holder::of_shared(copy),
            Err(_) => unreachable!("the copy was made for this type"),
        }
    }

    fn same(a: &Self::Stored, b: &Self::Stored) -> bool {
        matches!((a.shared(), b.shared()), (Some(a), Some(b)) if Arc::ptr_eq(a, b))
            || S::same(a.value(), b.value())
    }

    fn hash_stored<A: Hasher>(stored: &Self::Stored, hasher: &mut A) {
        let mut own = SEED.hasher();
        S::hash_stored(stored.value(), &mut own);
        hasher.write_u64(own.finish());
    }

    fn to_owned(stored: &Self::Stored) -> S::Stored {
        S::copy(stored.value())
    }

    #[inline]
    fn heap(&self) -> usize {
        match self.was_copied.get() {
            true => self.bytes.get(),
            false => 0,
        }
    }

    #[inline(always)]
    fn brings_an_input(&self) -> bool {
        self.seen.get().position == NEW
    }

    fn pass_down(&self, stored: &Self::Stored) {
        let passed = Passed {
            address: Address::of(self.value),
            of_type: Self::type_id(),
            hash: self.seen.get().hash,
            bytes: self.bytes.get(),
            copy: stored.shared().map(|copy| copy.clone() as Copy),
        };
        passed::with(|list| list.passed.push(passed));
    }
}
