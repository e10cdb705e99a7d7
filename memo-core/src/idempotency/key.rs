//! What a call takes as its key.

use std::fmt::Display;

/// A caller's key: any type with `Display`, or an `Option` of one. With `None` nothing is recorded,
/// and the body runs each time.
///
/// `Form` only keeps the implementations apart, and is always inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of an idempotent call",
    label = "a key has `Display`, or is an `Option` of such a type"
)]
pub trait CallKey<Form> {
    /// The key, if there is one.
    fn text(&self) -> Option<impl Display>;
}

#[diagnostic::do_not_recommend]
impl<K: Display> CallKey<()> for K {
    #[inline(always)]
    fn text(&self) -> Option<impl Display> {
        Some(self)
    }
}

macro_rules! optional {
    ($($type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K: Display> CallKey<Option<()>> for $type {
            #[inline(always)]
            fn text(&self) -> Option<impl Display> {
                self.as_ref()
            }
        }
    )*};
}

optional!(Option<K>, &Option<K>, &&Option<K>);
