//! Finds the shape of a `key = EXPR`, whose type the macro cannot see. Method lookup tries
//! [`Infer`] and then each type that it derefs to, so the most specific shape wins.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;

use super::shape::{Behind, Each, Maybe, Whole};

pub struct Infer<T: ?Sized>(Reference<T>);
pub struct Reference<T: ?Sized>(Owned<T>);
pub struct Owned<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> Infer<T> {
    #[inline]
    pub fn of(_: &T) -> Self {
        Self(Reference(Owned(PhantomData)))
    }
}

impl<T: ?Sized> Deref for Infer<T> {
    type Target = Reference<T>;

    #[inline]
    fn deref(&self) -> &Reference<T> {
        &self.0
    }
}

impl<T: ?Sized> Deref for Reference<T> {
    type Target = Owned<T>;

    #[inline]
    fn deref(&self) -> &Owned<T> {
        &self.0
    }
}

macro_rules! shapes {
    ($([$($generics:tt)*] $probe:ty => $shape:ty;)*) => {$(
        impl<$($generics)*> $probe {
            #[inline]
            #[allow(clippy::type_complexity, reason = "shapes nest as their types do")]
            pub fn memo_shape<M>(&self) -> PhantomData<$shape> {
                PhantomData
            }
        }
    )*};
}

shapes! {
    [T: ?Sized] Infer<&&T> => Behind<Behind<Whole<M>>>;
    [T: ?Sized] Infer<&[&T]> => Behind<Each<Behind<Whole<M>>>>;
    [T: ?Sized] Infer<Vec<&T>> => Behind<Each<Behind<Whole<M>>>>;
    [T: ?Sized, const N: usize] Infer<[&T; N]> => Each<Behind<Whole<M>>>;
    [T: ?Sized] Infer<Option<&T>> => Maybe<Behind<Whole<M>>>;
    [T: ?Sized, U: ?Sized] Infer<(&T, &U)> => (Behind<Whole<M>>, Behind<Whole<M>>);
    [T: ?Sized, U: ?Sized] Infer<Option<(&T, &U)>> => Maybe<(Behind<Whole<M>>, Behind<Whole<M>>)>;
    [T: ToOwned + ?Sized] Infer<Cow<'_, T>> => Behind<Whole<M>>;
    [T: ?Sized] Reference<&T> => Behind<Whole<M>>;
    [T: ?Sized] Owned<T> => Whole<M>;
}
