//! The types around a batch: its items, the map of their values, and the result that holds that map.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::path::{Path, PathBuf};

/// A map from the items of a batch to their values: a `HashMap` with any default hasher, or a
/// `BTreeMap`.
#[diagnostic::on_unimplemented(
    message = "a batch cannot give its values in `{Self}`",
    label = "needs a `HashMap` or `BTreeMap` from each item to its value"
)]
pub trait ItemMap: Sized {
    #[doc(hidden)]
    type Key: Clone;
    #[doc(hidden)]
    type Value: Clone;
    #[doc(hidden)]
    fn with_capacity(items: usize) -> Self;
    #[doc(hidden)]
    fn copy(&self, key: &Self::Key) -> Option<(Self::Key, Self::Value)>;
    #[doc(hidden)]
    fn put(&mut self, key: Self::Key, value: Self::Value);
    #[doc(hidden)]
    fn take(&mut self, key: &Self::Key) -> Option<(Self::Key, Self::Value)>;
    #[doc(hidden)]
    fn into_only_value(self) -> Option<Self::Value>;
}

/// Relates what a batch function returns to its map.
#[diagnostic::on_unimplemented(
    message = "a function with `batch` cannot return `{Self}`",
    label = "return a `HashMap` or `BTreeMap` from each item to its value, or a `Result` of one"
)]
pub trait BatchResult: Sized {
    type Map: ItemMap<Value = Self::Value>;
    type Value;
    type Error;
    /// What a call for one item returns.
    type One;
    fn split(self) -> Result<Self::Map, Self::Error>;
    fn join(result: Result<Self::Map, Self::Error>) -> Self;
    fn one(result: Result<Option<Self::Value>, Self::Error>) -> Self::One;

    #[inline]
    fn into_one(self) -> Self::One {
        Self::one(self.split().map(ItemMap::into_only_value))
    }
}

macro_rules! maps {
    ($([$($generics:tt)*] $Map:ty, $with_capacity:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> ItemMap for $Map {
            type Key = K;
            type Value = V;

            #[inline]
            fn with_capacity(items: usize) -> Self {
                $with_capacity(items)
            }
            #[inline]
            fn copy(&self, key: &K) -> Option<(K, V)> {
                Some((key.clone(), self.get(key)?.clone()))
            }
            #[inline]
            fn put(&mut self, key: K, value: V) {
                self.insert(key, value);
            }
            #[inline]
            fn take(&mut self, key: &K) -> Option<(K, V)> {
                self.remove_entry(key)
            }
            fn into_only_value(self) -> Option<V> {
                self.into_values().next()
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($generics)*> BatchResult for $Map {
            type Map = Self;
            type Value = V;
            type Error = Infallible;
            type One = Option<V>;

            #[inline]
            fn split(self) -> Result<Self, Infallible> {
                Ok(self)
            }
            #[inline]
            fn join(Ok(map): Result<Self, Infallible>) -> Self {
                map
            }
            #[inline]
            fn one(Ok(value): Result<Option<V>, Infallible>) -> Option<V> {
                value
            }
        }
    )*};
}

maps! {
    [K: Clone + Eq + Hash, V: Clone, S: BuildHasher + Default] HashMap<K, V, S>,
        |items| HashMap::with_capacity_and_hasher(items, S::default());
    [K: Clone + Ord, V: Clone] BTreeMap<K, V>, |_| BTreeMap::new();
}

#[diagnostic::do_not_recommend]
impl<M: ItemMap, E> BatchResult for Result<M, E> {
    type Map = M;
    type Value = M::Value;
    type Error = E;
    type One = Result<Option<M::Value>, E>;

    #[inline]
    fn split(self) -> Self {
        self
    }
    #[inline]
    fn join(result: Self) -> Self {
        result
    }
    #[inline]
    fn one(result: Self::One) -> Self::One {
        result
    }
}

/// An item as the caller lists it, in a batch whose map has keys of type `K`.
#[diagnostic::on_unimplemented(
    message = "the items of this batch are `{Self}`, and its map has keys of type `{K}`",
    label = "the map's keys must be the items, or their owned form"
)]
pub trait Item<K: Clone>: Clone + Eq {
    fn to_key(&self) -> Cow<'_, K>;
}

#[diagnostic::do_not_recommend]
impl<K: Clone + Eq> Item<K> for K {
    #[inline]
    fn to_key(&self) -> Cow<'_, K> {
        Cow::Borrowed(self)
    }
}

#[diagnostic::do_not_recommend]
impl<K: Clone + Eq> Item<K> for &K {
    #[inline]
    fn to_key(&self) -> Cow<'_, K> {
        Cow::Borrowed(self)
    }
}

macro_rules! unsized_items {
    ($([$($generics:tt)*] $Item:ty => $Key:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Item<$Key> for &$Item {
            #[inline]
            fn to_key(&self) -> Cow<'_, $Key> {
                Cow::Owned(<$Item>::to_owned(self))
            }
        }
    )*};
}

unsized_items! {
    [] str => String;
    [] Path => PathBuf;
    [T: Clone + Eq] [T] => Vec<T>;
}
