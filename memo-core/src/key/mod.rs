//! What can be a key, and how borrowed arguments are compared with stored ones.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) mod address;
mod block;
pub(crate) mod infer;
pub(crate) mod input;
mod intern;
mod maps;
pub(crate) mod parts;
pub(crate) mod passed;
pub(crate) mod query;
pub(crate) mod seed;
pub(crate) mod shape;
mod size;

/// A type that can be a key: anything with `Hash` and `Eq`; floats, compared by their bits; and
/// `HashMap` and `HashSet`, compared in any order. Paths are compared by their bytes.
///
/// These may sit in slices, `Vec`, arrays, `Option`, `Box`, `Arc`, tuples and the values of maps. The
/// compiler infers `M`, which says which case applies; generic code can ask for `Hash + Eq` instead.
///
/// ```
/// let cache = memo_core::Cache::new(10);
/// cache.insert((1_u8, 0.0_f64), "plus");
/// assert_eq!(cache.get(&(1, 0.0)), Some("plus"));
/// assert_eq!(cache.get(&(1, -0.0)), None);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cache key",
    label = "needs `Hash` and `Eq`",
    note = "add `#[derive(PartialEq, Eq, Hash)]` to the type"
)]
pub trait Key<M> {
    #[doc(hidden)]
    fn hash_key<H: Hasher>(&self, hasher: &mut H);
    #[doc(hidden)]
    fn same_key(&self, other: &Self) -> bool;
}

/// Marks a key that has `Hash` and `Eq`.
pub struct ByEq;
/// Marks a key with a float or a hash table in it. `M` says where, which keeps the impls apart.
pub struct ByBits<M>(PhantomData<M>);

#[diagnostic::do_not_recommend]
impl<T: Hash + Eq + ?Sized> Key<ByEq> for T {
    #[inline]
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        self.hash(hasher);
    }

    #[inline]
    fn same_key(&self, other: &Self) -> bool {
        self == other && crate::raw::spell_paths_alike(self, other)
    }
}

/// Implements `Key` by way of a view of the value that already is one.
macro_rules! key_through {
    ($([$($generics:tt)*] $marker:ty, $type:ty: |$value:ident| $view:expr, $view_marker:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Key<$marker> for $type {
            #[inline]
            fn hash_key<H: Hasher>(&self, hasher: &mut H) {
                let $value = self;
                Key::<$view_marker>::hash_key($view, hasher);
            }

            #[inline]
            fn same_key(&self, other: &Self) -> bool {
                let ours = { let $value = self; $view };
                let $value = other;
                Key::<$view_marker>::same_key(ours, $view)
            }
        }
    )*};
}

key_through! {
    [] ByBits<()>, f32: |float| &float.to_bits(), ByEq;
    [] ByBits<()>, f64: |float| &float.to_bits(), ByEq;
    [M, T: Key<ByBits<M>> + ?Sized] ByBits<M>, &T: |pointer| &**pointer, ByBits<M>;
    [M, T: Key<ByBits<M>> + ?Sized] ByBits<M>, Box<T>: |pointer| &**pointer, ByBits<M>;
    [M, T: Key<ByBits<M>> + ?Sized] ByBits<M>, Arc<T>: |pointer| &**pointer, ByBits<M>;
    [M, T: Key<ByBits<M>>] ByBits<M>, Vec<T>: |items| items.as_slice(), ByBits<M>;
    [M, T: Key<ByBits<M>>, const N: usize] ByBits<M>, [T; N]: |items| items.as_slice(), ByBits<M>;
}

#[diagnostic::do_not_recommend]
impl<M, T: Key<ByBits<M>>> Key<ByBits<M>> for Option<T> {
    #[inline]
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        std::mem::discriminant(self).hash(hasher);
        self.iter().for_each(|item| item.hash_key(hasher));
    }

    #[inline]
    fn same_key(&self, other: &Self) -> bool {
        all_pairs(self.as_slice(), other.as_slice(), T::same_key)
    }
}

#[diagnostic::do_not_recommend]
impl<M, T: Key<ByBits<M>>> Key<ByBits<M>> for [T] {
    #[inline]
    fn hash_key<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.len());
        self.iter().for_each(|item| item.hash_key(hasher));
    }

    #[inline]
    fn same_key(&self, other: &Self) -> bool {
        all_pairs(self, other, T::same_key)
    }
}

#[inline]
fn all_pairs<A, B>(a: &[A], b: &[B], equal: impl Fn(&A, &B) -> bool) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
}

/// Calls `$apply!` with `index Type Other` triples for each tuple length from 1 to 12.
macro_rules! for_each_tuple {
    ($apply:ident) => {
        $crate::key::for_each_tuple!($apply []
            0 T0 S0 1 T1 S1 2 T2 S2 3 T3 S3 4 T4 S4 5 T5 S5
            6 T6 S6 7 T7 S7 8 T8 S8 9 T9 S9 10 T10 S10 11 T11 S11);
    };
    ($apply:ident [$($done:tt)*]) => {};
    ($apply:ident [$($done:tt)*] $index:tt $T:ident $S:ident $($rest:tt)*) => {
        $apply!($($done)* $index $T $S);
        $crate::key::for_each_tuple!($apply [$($done)* $index $T $S] $($rest)*);
    };
}
pub(crate) use for_each_tuple;

/// One impl for each position that a tuple's first float can have.
macro_rules! float_tuples {
    ([$($before:tt)*]) => {};
    ([$($b:tt $B:ident)*] $f:tt $F:ident $M:ident $($a:tt $A:ident $AM:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($B: Key<ByEq>,)* $M, $F: Key<ByBits<$M>>, $($AM, $A: Key<$AM>,)*>
            Key<ByBits<([(); $f], $M, $($AM,)*)>> for ($($B,)* $F, $($A,)*)
        {
            #[inline]
            fn hash_key<H: Hasher>(&self, hasher: &mut H) {
                $(self.$b.hash_key(hasher);)*
                self.$f.hash_key(hasher);
                $(self.$a.hash_key(hasher);)*
            }

            #[inline]
            fn same_key(&self, other: &Self) -> bool {
                $(self.$b.same_key(&other.$b) &&)*
                self.$f.same_key(&other.$f)
                $(&& self.$a.same_key(&other.$a))*
            }
        }
        float_tuples!([$($b $B)* $f $F] $($a $A $AM)*);
    };
    ($($all:tt)*) => { float_tuples!([] $($all)*); };
}
for_each_tuple!(float_tuples);
