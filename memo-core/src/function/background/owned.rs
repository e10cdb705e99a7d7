//! Copies of a call's arguments, for a refresh that outlives the call.

use std::borrow::Borrow;
use std::marker::PhantomData;

#[diagnostic::on_unimplemented(
    message = "`background` cannot keep a `{Self}` for a refresh that outlives the call",
    label = "needs `Clone + Send + 'static`",
    note = "derive `Clone`, or pass it in an `Arc`"
)]
pub trait Keep {
    type Copy: Borrow<Self> + Clone + Send + 'static;
    fn keep(&self) -> Self::Copy;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Clone + Send + 'static> + ?Sized> Keep for T {
    type Copy = T::Owned;

    fn keep(&self) -> T::Owned {
        self.to_owned()
    }
}

/// `C` is a copy of the `T` that a reference led to.
pub struct OwnedArgument<C, T: ?Sized>(C, PhantomData<fn(&T)>);

impl<C: Clone, T: ?Sized> Clone for OwnedArgument<C, T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<C: Borrow<T>, T: ?Sized> OwnedArgument<C, T> {
    pub fn get(&self) -> &T {
        self.0.borrow()
    }
}

pub fn keep_borrowed<T: Keep<Copy = C> + ?Sized, C>(argument: &T) -> OwnedArgument<C, T> {
    OwnedArgument(argument.keep(), PhantomData)
}

/// For an argument that is passed by value.
pub fn keep<T: Keep>(argument: T) -> T {
    argument
}
