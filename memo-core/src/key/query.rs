//! A key as a caller holds it: borrowed, and copied only on a miss.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::borrow::Borrow;
use std::hash::Hasher;
use std::marker::PhantomData;

use super::shape::Shape;
use super::size::{Measuring, Nothing};
use super::{Key, for_each_tuple};

/// Enough of a key to find its entry.
pub trait Lookup {
    /// The key as the cache holds it.
    type Stored: Send + Sync + 'static;
    fn hash<H: Hasher>(&self, hasher: &mut H);
    fn matches(&self, stored: &Self::Stored) -> bool;
}

/// Enough of a key to make its entry too.
pub trait Query: Lookup {
    /// The key as the user's closures see it.
    type Owned: 'static;
    fn store(&self) -> Self::Stored;
    fn same(a: &Self::Stored, b: &Self::Stored) -> bool;
    /// As [`Lookup::hash`] does for a query that matches it.
    fn hash_stored<H: Hasher>(stored: &Self::Stored, hasher: &mut H);
    fn to_owned(stored: &Self::Stored) -> Self::Owned;
    /// About how many bytes [`store`](Self::store) has just allocated.
    fn heap(&self) -> usize;

    /// Whether it has a reference that no enclosing call has [listed](super::passed).
    #[inline(always)]
    fn brings_an_input(&self) -> bool {
        false
    }
    /// Lists its references.
    #[inline(always)]
    fn pass_down(&self, _stored: &Self::Stored) {}
}

/// A borrowed key. `How` says how it relates to the stored one: [`Shaped`] or [`Borrows`].
pub struct Part<'a, T: ?Sized, How>(&'a T, PhantomData<fn() -> How>);
/// By the shape `S`.
pub struct Shaped<S>(PhantomData<S>);
/// By `K: Borrow<T>`, as in a `HashMap`.
pub struct Borrows<K, M>(PhantomData<(K, M)>);

impl<'a, T: ?Sized, How> Part<'a, T, How> {
    #[inline]
    pub(crate) fn new(value: &'a T) -> Self {
        Self(value, PhantomData)
    }

    #[inline]
    pub(super) fn value(&self) -> &'a T {
        self.0
    }
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>> Lookup for Part<'_, T, Shaped<S>> {
    type Stored = S::Stored;

    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        S::hash(self.0, hasher);
    }
    #[inline]
    fn matches(&self, stored: &S::Stored) -> bool {
        S::matches(self.0, stored)
    }
}

impl<T: ?Sized, S: Shape<T, Stored: Send + Sync + 'static>> Query for Part<'_, T, Shaped<S>> {
    type Owned = S::Stored;

    #[inline]
    fn store(&self) -> S::Stored {
        S::store(self.0)
    }
    #[inline]
    fn same(a: &S::Stored, b: &S::Stored) -> bool {
        S::same(a, b)
    }
    fn hash_stored<H: Hasher>(stored: &S::Stored, hasher: &mut H) {
        S::hash_stored(stored, hasher);
    }
    fn to_owned(stored: &S::Stored) -> S::Stored {
        S::copy(stored)
    }
    #[inline]
    fn heap(&self) -> usize {
        let mut size = Measuring::new(Nothing);
        if std::mem::needs_drop::<S::Stored>() {
            S::hash(self.0, &mut size);
        }
        size.bytes
    }
}

impl<T, K, M> Lookup for Part<'_, T, Borrows<K, M>>
where
    T: Key<M> + ?Sized,
    K: Borrow<T> + Send + Sync + 'static,
{
    type Stored = K;

    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash_key(hasher);
    }
    #[inline]
    fn matches(&self, stored: &K) -> bool {
        self.0.same_key(stored.borrow())
    }
}

impl Lookup for () {
    type Stored = ();

    #[inline]
    fn hash<H: Hasher>(&self, _: &mut H) {}
    #[inline]
    fn matches(&self, (): &()) -> bool {
        true
    }
}

impl Query for () {
    type Owned = ();

    #[inline]
    fn store(&self) {}
    #[inline]
    fn same((): &(), (): &()) -> bool {
        true
    }
    fn hash_stored<H: Hasher>((): &(), _: &mut H) {}
    fn to_owned((): &()) {}
    #[inline]
    fn heap(&self) -> usize {
        0
    }
}

macro_rules! tuple {
    ($($index:tt $T:ident $_S:ident)*) => {
        impl<$($T: Lookup),*> Lookup for ($($T,)*) {
            type Stored = ($($T::Stored,)*);

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                $(self.$index.hash(hasher);)*
            }
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn matches(&self, stored: &Self::Stored) -> bool {
                $(self.$index.matches(&stored.$index))&&*
            }
        }

        impl<$($T: Query),*> Query for ($($T,)*) {
            type Owned = ($($T::Owned,)*);

            #[inline]
            fn store(&self) -> Self::Stored {
                ($(self.$index.store(),)*)
            }
            #[inline]
            fn same(a: &Self::Stored, b: &Self::Stored) -> bool {
                $($T::same(&a.$index, &b.$index))&&*
            }
            fn hash_stored<H: Hasher>(stored: &Self::Stored, hasher: &mut H) {
                $($T::hash_stored(&stored.$index, hasher);)*
            }
            fn to_owned(stored: &Self::Stored) -> Self::Owned {
                ($(<$T as Query>::to_owned(&stored.$index),)*)
            }
            #[inline]
            fn heap(&self) -> usize {
                0 $(+ self.$index.heap())*
            }
            #[inline]
            fn brings_an_input(&self) -> bool {
                $(self.$index.brings_an_input())||*
            }
            #[inline]
            fn pass_down(&self, stored: &Self::Stored) {
                $(self.$index.pass_down(&stored.$index);)*
            }
        }
    };
}
for_each_tuple!(tuple);
