//! Looking up a tuple key by borrowed parts, which `Borrow` cannot express.

use std::borrow::Borrow;
use std::hash::Hasher;
use std::marker::PhantomData;

use super::Key;
use super::query::Lookup;

/// A tuple that stands for the key `K`. Each part is the key's own, or a reference such as `&str` for
/// a `String`. The compiler infers `M`, as it does for [`Key`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot look up a key of type `{K}`",
    label = "needs a tuple of the key's parts, each owned or borrowed"
)]
pub trait KeyParts<K, M> {
    #[doc(hidden)]
    fn hash_parts<H: Hasher>(&self, hasher: &mut H);
    #[doc(hidden)]
    fn are_parts_of(&self, key: &K) -> bool;
}

/// One part of such a tuple, where the key has a `K`.
pub trait KeyPart<K, M> {
    fn hash_part<H: Hasher>(&self, hasher: &mut H);
    fn is_part(&self, stored: &K) -> bool;
}

/// Marks a part that has the same type in the key.
pub struct OwnedPart<M>(PhantomData<M>);
/// Marks a reference whose owned form is in the key.
pub struct BorrowedPart<M>(PhantomData<M>);

impl<K: Key<M>, M> KeyPart<K, OwnedPart<M>> for K {
    #[inline]
    fn hash_part<H: Hasher>(&self, hasher: &mut H) {
        self.hash_key(hasher);
    }
    #[inline]
    fn is_part(&self, stored: &K) -> bool {
        self.same_key(stored)
    }
}

// With `Borrow` alone, both impls would fit a `&'static str` in the key.
impl<T, K: Borrow<T>, M> KeyPart<K, BorrowedPart<M>> for &T
where
    T: Key<M> + ToOwned<Owned = K> + ?Sized,
{
    #[inline]
    fn hash_part<H: Hasher>(&self, hasher: &mut H) {
        T::hash_key(self, hasher);
    }
    #[inline]
    fn is_part(&self, stored: &K) -> bool {
        T::same_key(self, stored.borrow())
    }
}

macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($done:tt)*] $index:tt $T:ident $K:ident $M:ident $($rest:tt)*) => {
        tuples!(@one $($done)* $index $T $K $M);
        tuples!([$($done)* $index $T $K $M] $($rest)*);
    };
    (@one $($index:tt $T:ident $K:ident $M:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($T: KeyPart<$K, $M>, $K, $M),*> KeyParts<($($K,)*), ($($M,)*)> for ($($T,)*) {
            #[inline]
            fn hash_parts<H: Hasher>(&self, hasher: &mut H) {
                $(self.$index.hash_part(hasher);)*
            }
            #[inline]
            fn are_parts_of(&self, key: &($($K,)*)) -> bool {
                $(self.$index.is_part(&key.$index))&&*
            }
        }
    };
}
tuples!([]
    0 T0 K0 M0 1 T1 K1 M1 2 T2 K2 M2 3 T3 K3 M3 4 T4 K4 M4 5 T5 K5 M5
    6 T6 K6 M6 7 T7 K7 M7 8 T8 K8 M8 9 T9 K9 M9 10 T10 K10 M10 11 T11 K11 M11);

pub(crate) struct ByParts<'a, Q, K, M>(&'a Q, PhantomData<fn() -> (K, M)>);

impl<'a, Q, K, M> ByParts<'a, Q, K, M> {
    #[inline]
    pub fn new(parts: &'a Q) -> Self {
        Self(parts, PhantomData)
    }
}

impl<Q: KeyParts<K, M>, K: Send + Sync + 'static, M> Lookup for ByParts<'_, Q, K, M> {
    type Stored = K;

    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.hash_parts(hasher);
    }
    #[inline]
    fn matches(&self, stored: &K) -> bool {
        self.0.are_parts_of(stored)
    }
}
