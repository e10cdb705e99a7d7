//! Copies of a call's arguments, for a refresh that outlives the call.

use std::borrow::Borrow;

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

/// The copy of what a reference led to.
pub struct Kept<T: Keep + ?Sized>(T::Copy);

impl<T: Keep + ?Sized> Clone for Kept<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Keep + ?Sized> Kept<T> {
    pub fn new(argument: &T) -> Self {
        Self(argument.keep())
    }

    pub fn lend(&self) -> &T {
        self.0.borrow()
    }
}

/// For an argument that is passed by value.
pub fn keep<T: Keep>(argument: T) -> T {
    argument
}
