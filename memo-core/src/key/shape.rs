//! Traits cannot tell `Option<&str>` from an owned type, so the macro spells out where an argument
//! borrows: `Option<&str>` has the shape `Maybe<Behind<Whole<_>>>`.
//!
//! Each shape hashes as its stored form does under [`Key`], so that a `Cache` used by hand finds
//! the entries of the function that it serves.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Deref;

use super::block::{Block, is_integer};
use super::{Key, all_pairs, for_each_tuple};

/// How a `T` is hashed, compared with a stored key, and copied into one.
pub trait Shape<T: ?Sized> {
    /// The owned form.
    type Stored;
    fn hash<H: Hasher>(value: &T, hasher: &mut H);
    fn matches(value: &T, stored: &Self::Stored) -> bool;
    fn store(value: &T) -> Self::Stored;
    fn same(a: &Self::Stored, b: &Self::Stored) -> bool;
    /// As `hash` does for a value that matches it.
    fn hash_stored<H: Hasher>(stored: &Self::Stored, hasher: &mut H);
    fn copy(stored: &Self::Stored) -> Self::Stored;
}

/// A value with no borrows inside.
pub struct Whole<M>(PhantomData<M>);
/// A `str`.
pub struct Text;
/// What a reference, `Cow` or other pointer leads to.
pub struct Behind<S>(PhantomData<S>);
/// The content of an `Option`.
pub struct Maybe<S>(PhantomData<S>);
/// The items of a slice or array.
pub struct Each<S>(PhantomData<S>);

impl<M, T: Key<M> + ToOwned + ?Sized> Shape<T> for Whole<M> {
    type Stored = T::Owned;

    #[inline]
    fn hash<H: Hasher>(value: &T, hasher: &mut H) {
        value.hash_key(hasher);
    }
    #[inline]
    fn matches(value: &T, stored: &T::Owned) -> bool {
        value.same_key(stored.borrow())
    }
    #[inline]
    fn store(value: &T) -> T::Owned {
        value.to_owned()
    }
    #[inline]
    fn same(a: &T::Owned, b: &T::Owned) -> bool {
        T::same_key(a.borrow(), b.borrow())
    }
    fn hash_stored<H: Hasher>(stored: &T::Owned, hasher: &mut H) {
        T::hash_key(stored.borrow(), hasher);
    }
    fn copy(stored: &T::Owned) -> T::Owned {
        T::to_owned(stored.borrow())
    }
}

impl Shape<str> for Text {
    type Stored = String;

    #[inline]
    fn hash<H: Hasher>(text: &str, hasher: &mut H) {
        text.hash(hasher);
    }
    /// For short text, a call to `memcmp` would be a third of the hit.
    #[inline(always)]
    fn matches(text: &str, stored: &String) -> bool {
        #[inline(always)]
        fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
            (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
        }
        let (a, b) = (text.as_bytes(), stored.as_bytes());
        a.len() == b.len()
            && match a.len() {
                8..=16 => ends_match::<8>(a, b),
                17..=32 => ends_match::<16>(a, b),
                4..=7 => ends_match::<4>(a, b),
                _ => a == b,
            }
    }
    #[inline]
    fn store(text: &str) -> String {
        text.to_owned()
    }
    #[inline]
    fn same(a: &String, b: &String) -> bool {
        a == b
    }
    fn hash_stored<H: Hasher>(stored: &String, hasher: &mut H) {
        stored.hash(hasher);
    }
    fn copy(stored: &String) -> String {
        stored.clone()
    }
}

impl<T: Deref, S: Shape<T::Target>> Shape<T> for Behind<S> {
    type Stored = S::Stored;

    #[inline]
    fn hash<H: Hasher>(value: &T, hasher: &mut H) {
        S::hash(value, hasher);
    }
    #[inline]
    fn matches(value: &T, stored: &S::Stored) -> bool {
        S::matches(value, stored)
    }
    #[inline]
    fn store(value: &T) -> S::Stored {
        S::store(value)
    }
    #[inline]
    fn same(a: &S::Stored, b: &S::Stored) -> bool {
        S::same(a, b)
    }
    fn hash_stored<H: Hasher>(stored: &S::Stored, hasher: &mut H) {
        S::hash_stored(stored, hasher);
    }
    fn copy(stored: &S::Stored) -> S::Stored {
        S::copy(stored)
    }
}

impl<T, S: Shape<T>> Shape<Option<T>> for Maybe<S> {
    type Stored = Option<S::Stored>;

    #[inline]
    fn hash<H: Hasher>(value: &Option<T>, hasher: &mut H) {
        std::mem::discriminant(value).hash(hasher);
        value.iter().for_each(|item| S::hash(item, hasher));
    }
    #[inline]
    fn matches(value: &Option<T>, stored: &Self::Stored) -> bool {
        all_pairs(value.as_slice(), stored.as_slice(), S::matches)
    }
    #[inline]
    fn store(value: &Option<T>) -> Self::Stored {
        value.as_ref().map(S::store)
    }
    #[inline]
    fn same(a: &Self::Stored, b: &Self::Stored) -> bool {
        all_pairs(a.as_slice(), b.as_slice(), S::same)
    }
    fn hash_stored<H: Hasher>(stored: &Self::Stored, hasher: &mut H) {
        std::mem::discriminant(stored).hash(hasher);
        stored.iter().for_each(|item| S::hash_stored(item, hasher));
    }
    fn copy(stored: &Self::Stored) -> Self::Stored {
        stored.as_ref().map(S::copy)
    }
}

/// Hashes as `[S::Stored]` does. A macro, since the items go to one of two types of hasher.
macro_rules! hash_list {
    ($items:ident, $hash:path, $hasher:ident) => {
        $hasher.write_usize($items.len());
        if is_integer::<S::Stored>() {
            let mut block = Block::new();
            $items.iter().for_each(|item| $hash(item, &mut block));
            $hasher.write(block.bytes());
        } else {
            $items.iter().for_each(|item| $hash(item, $hasher));
        }
    };
}

macro_rules! sequence {
    ([$($generics:tt)*] $type:ty => $stored:ty, |$value:ident, $each:ident| $map:expr) => {
        impl<T, S: Shape<T>, $($generics)*> Shape<$type> for Each<S> {
            type Stored = $stored;

            #[inline]
            fn hash<H: Hasher>(value: &$type, hasher: &mut H) {
                hash_list!(value, S::hash, hasher);
            }
            #[inline]
            fn matches(value: &$type, stored: &$stored) -> bool {
                all_pairs(value, stored, S::matches)
            }
            #[inline]
            fn store($value: &$type) -> $stored {
                let $each = S::store;
                $map
            }
            #[inline]
            fn same(a: &$stored, b: &$stored) -> bool {
                all_pairs(a, b, S::same)
            }
            fn hash_stored<H: Hasher>(stored: &$stored, hasher: &mut H) {
                hash_list!(stored, S::hash_stored, hasher);
            }
            fn copy($value: &$stored) -> $stored {
                let $each = S::copy;
                $map
            }
        }
    };
}
sequence!([] [T] => Vec<S::Stored>, |items, each| items.iter().map(each).collect());
sequence!([const N: usize] [T; N] => [S::Stored; N], |items, each| items.each_ref().map(each));

macro_rules! tuple {
    ($($index:tt $T:ident $S:ident)*) => {
        impl<$($T, $S: Shape<$T>),*> Shape<($($T,)*)> for ($($S,)*) {
            type Stored = ($($S::Stored,)*);

            #[inline]
            fn hash<H: Hasher>(value: &($($T,)*), hasher: &mut H) {
                $($S::hash(&value.$index, hasher);)*
            }
            #[inline]
            fn matches(value: &($($T,)*), stored: &Self::Stored) -> bool {
                $($S::matches(&value.$index, &stored.$index))&&*
            }
            #[inline]
            fn store(value: &($($T,)*)) -> Self::Stored {
                ($($S::store(&value.$index),)*)
            }
            #[inline]
            fn same(a: &Self::Stored, b: &Self::Stored) -> bool {
                $($S::same(&a.$index, &b.$index))&&*
            }
            fn hash_stored<H: Hasher>(stored: &Self::Stored, hasher: &mut H) {
                $($S::hash_stored(&stored.$index, hasher);)*
            }
            fn copy(stored: &Self::Stored) -> Self::Stored {
                ($($S::copy(&stored.$index),)*)
            }
        }
    };
}
for_each_tuple!(tuple);
