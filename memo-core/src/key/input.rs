//! An argument that is a reference or an `Arc`, and so may be an input that a recursion passes down.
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
use super::infer::{Infer, Owned};
use super::intern::{self, Interned, Listing};
use super::passed::{self, AnyCopy, Passed};
use super::query::{Lookup, Part, Query, Shaped};
use super::seed::SEED;
use super::shape::{Behind, Shape};
use super::size::Measuring;

/// An input of this many bytes is worth a search for a copy that exists already.
const LARGE: usize = 256;

/// Up to this many bytes that own nothing are hashed sooner than they are looked up.
const SMALL: usize = 64;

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

/// How an input of type `T` is recognised, and which [`Holder`] its stored form gets.
pub trait Holding<T: ?Sized> {
    type Holder<S: Send + Sync + 'static>: Holder<S>;
    /// What its address is that of.
    type Target: ?Sized;

    #[inline(always)]
    fn address(value: &T) -> Address {
        Address::of(value)
    }

    /// What keeps the value at that address unchanged, where no borrow does.
    #[inline(always)]
    fn owner(_value: &T) -> Option<AnyCopy> {
        None
    }
}

pub struct Always;
pub struct Sometimes;
pub struct InArc;

impl<T: ?Sized> Holding<T> for Always {
    type Holder<S: Send + Sync + 'static> = AlwaysShared<S>;
    type Target = T;
}

impl<T: ?Sized> Holding<T> for Sometimes {
    type Holder<S: Send + Sync + 'static> = MaybeShared<S>;
    type Target = T;
}

impl<T: ?Sized> Holding<Arc<T>> for InArc
where
    Arc<T>: Send + Sync + 'static,
{
    type Holder<S: Send + Sync + 'static> = AlwaysShared<S>;
    type Target = T;

    #[inline(always)]
    fn address(value: &Arc<T>) -> Address {
        Address::of(&**value)
    }

    /// The body owns its `Arc`, and could otherwise free it or change it through `Arc::make_mut`.
    fn owner(value: &Arc<T>) -> Option<AnyCopy> {
        Some(Arc::new(value.clone()))
    }
}

/// What hashing an input found out. That comes first in every use of a query.
#[derive(Clone, Copy)]
struct Seen {
    hash: u64,
    /// The address of its shared copy, or zero.
    copy: usize,
    /// About what a copy owns.
    bytes: u32,
    /// An enclosing call has listed it.
    is_listed: bool,
    /// A copy was made for this call, so its entry is charged for that.
    was_copied: bool,
}

pub struct Input<'a, T: ?Sized, S, H> {
    value: &'a T,
    seen: Cell<Seen>,
    how: PhantomData<fn() -> (S, H)>,
}

impl<'a, T: ?Sized, S, H> Input<'a, T, S, H> {
    #[inline(always)]
    fn new(value: &'a T) -> Self {
        const UNSEEN: Seen = Seen {
            hash: 0,
            copy: 0,
            bytes: 0,
            is_listed: false,
            was_copied: false,
        };
        Self {
            value,
            seen: Cell::new(UNSEEN),
            how: PhantomData,
        }
    }
}

#[inline(always)]
pub fn input<'a, T: ?Sized, S, H>(
    part: Part<'a, &T, Shaped<Behind<S>>>,
    _: H,
) -> Input<'a, T, S, H> {
    Input::new(*part.value())
}

impl<T: ?Sized> Infer<Arc<T>> {
    #[inline(always)]
    pub fn memo_input<'a, S>(
        &self,
        part: Part<'a, Arc<T>, Shaped<S>>,
    ) -> Input<'a, Arc<T>, S, InArc> {
        Input::new(part.value())
    }
}

impl<T: ?Sized> Owned<T> {
    /// Another type that is named `Arc` is an ordinary argument.
    #[inline(always)]
    pub fn memo_input<P>(&self, part: P) -> P {
        part
    }
}

#[inline(always)]
fn address_of<T: ?Sized>(copy: &Arc<T>) -> usize {
    ptr::from_ref(&**copy).addr()
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>, H: Holding<T>> Input<'_, T, S, H> {
    /// It is always trivial, so it goes straight into its key's hash.
    const IS_FLAT: bool = <H::Holder<S::Stored> as Holder<S::Stored>>::OWN.is_some()
        && !std::mem::needs_drop::<S::Stored>()
        && size_of::<S::Stored>() <= SMALL;

    /// Whether it is neither looked for nor listed among the inputs that are passed down.
    #[inline(always)]
    fn is_trivial(&self) -> bool {
        let may_own = <H::Holder<S::Stored> as Holder<S::Stored>>::OWN.is_some();
        Self::IS_FLAT || may_own && !std::mem::needs_drop::<T>() && size_of_val(self.value) <= SMALL
    }

    #[inline(always)]
    fn type_id() -> std::any::TypeId {
        typeid::of::<(S, &T, &H::Target)>()
    }

    fn is_copy(&self, copy: &AnyCopy) -> bool {
        match copy.downcast_ref::<Interned<S::Stored>>() {
            Some(copy) => S::matches(self.value, &copy.value),
            None => false,
        }
    }

    #[inline(never)]
    fn intern(&self, hash: u64) -> AnyCopy {
        let make = || -> AnyCopy {
            Arc::new(Interned {
                value: S::store(self.value),
                listing: Listing(hash),
            })
        };
        let (copy, is_new) = intern::intern(hash, &|copy| self.is_copy(copy), &make);
        self.note_copy(is_new);
        copy
    }

    fn note_copy(&self, was_copied: bool) {
        self.seen.set(Seen {
            was_copied,
            ..self.seen.get()
        });
    }

    /// `look` must not run the user's code.
    #[inline(always)]
    fn listed<U>(&self, look: impl FnOnce(&mut Passed) -> U) -> Option<U> {
        passed::with(
            #[inline(always)]
            |list| list.find(H::address(self.value), Self::type_id()).map(look),
        )
    }

    /// For the first nested call that gets an input of which no shared copy is known.
    #[cold]
    #[inline(never)]
    fn share(&self) {
        let copy = self.intern(self.seen.get().hash);
        self.seen.set(Seen {
            copy: address_of(&copy),
            ..self.seen.get()
        });
        self.listed(|passed| {
            passed.copy_address = address_of(&copy);
            passed.copy = Some(copy.clone());
        });
    }
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>, H: Holding<T>> Lookup
    for Input<'_, T, S, H>
{
    type Stored = H::Holder<S::Stored>;

    #[inline(always)]
    fn hash<A: Hasher>(&self, hasher: &mut A) {
        if Self::IS_FLAT {
            return S::hash(self.value, hasher);
        }
        let listed = match self.is_trivial() {
            true => None,
            false => self.listed(
                #[inline(always)]
                |passed| Seen {
                    hash: passed.hash,
                    copy: passed.copy_address,
                    bytes: passed.bytes,
                    is_listed: true,
                    was_copied: false,
                },
            ),
        };
        let seen = listed.unwrap_or_else(|| {
            let mut own = Measuring::new(SEED.hasher());
            S::hash(self.value, &mut own);
            Seen {
                hash: own.finish(),
                bytes: own.bytes.try_into().unwrap_or(u32::MAX),
                ..self.seen.get()
            }
        });
        self.seen.set(seen);
        if seen.is_listed && seen.copy == 0 {
            self.share();
        }
        hasher.write_u64(seen.hash);
    }

    #[inline(always)]
    fn matches(&self, stored: &Self::Stored) -> bool {
        let seen = self.seen.get();
        match stored.shared().filter(|_| !Self::IS_FLAT) {
            Some(copy) if address_of(copy) == seen.copy => true,
            Some(copy) if copy.listing.0 != seen.hash => false,
            _ => S::matches(self.value, stored.value()),
        }
    }
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>, H: Holding<T>> Query
    for Input<'_, T, S, H>
{
    type Owned = S::Stored;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn store(&self) -> Self::Stored {
        let Seen {
            hash, is_listed, ..
        } = self.seen.get();
        let listed = is_listed.then(|| self.listed(|passed| passed.copy.clone()));
        let copy = match (
            listed.flatten().flatten(),
            <Self::Stored as Holder<S::Stored>>::OWN,
        ) {
            (Some(copy), _) => copy,
            (None, None) => self.intern(hash),
            (None, Some(own)) => {
                let is_large = size_of_val(self.value) >= LARGE;
                match is_large.then(|| intern::find(hash, &|copy| self.is_copy(copy))) {
                    Some(Some(copy)) => copy,
                    _ => {
                        self.note_copy(true);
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
        if Self::IS_FLAT {
            return S::hash_stored(stored.value(), hasher);
        }
        let mut own = SEED.hasher();
        S::hash_stored(stored.value(), &mut own);
        hasher.write_u64(own.finish());
    }

    fn to_owned(stored: &Self::Stored) -> S::Stored {
        S::copy(stored.value())
    }

    #[inline]
    fn heap(&self) -> usize {
        match self.seen.get().was_copied {
            true => self.seen.get().bytes as usize,
            false => 0,
        }
    }

    #[inline(always)]
    fn brings_an_input(&self) -> bool {
        !self.seen.get().is_listed && !self.is_trivial()
    }

    fn pass_down(&self, stored: &Self::Stored) {
        let passed = Passed {
            address: H::address(self.value),
            _owner: H::owner(self.value),
            of_type: Self::type_id(),
            hash: self.seen.get().hash,
            bytes: self.seen.get().bytes,
            copy_address: stored.shared().map_or(0, address_of),
            copy: stored.shared().map(|copy| copy.clone() as AnyCopy),
        };
        passed::with(|list| list.passed.push(passed));
    }
}
