//! Finding paths in a key of any type. `Any` would do, if keys could not borrow.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Whether two equal keys also spell their paths alike. `Eq` takes `a.toml/` for `a.toml`, which
/// the file system does not.
#[inline]
pub(crate) fn spell_paths_alike<T: ?Sized>(a: &T, b: &T) -> bool {
    // A cast, since `transmute_copy` would be compiled for each type below and each key.
    let pair = [a, b];
    let both = &raw const pair as *const ();
    macro_rules! compare_as {
        ($compare:ident: $($type:ty),*) => {$(
            if typeid::of::<T>() == typeid::of::<$type>() {
                // SAFETY: `T` is this type but for lifetimes, in which every type below is
                // covariant, and the references do not leave this call.
                let [a, b]: [&$type; 2] = unsafe { *(both as *const [&$type; 2]) };
                return $compare(a, b);
            }
        )*};
    }
    // Spares numbers the comparisons of types, which a debug build really makes.
    let is_plain = const { size_of::<&T>() == size_of::<usize>() && !std::mem::needs_drop::<T>() };
    if is_plain && size_of_val(a) != size_of::<&Path>() {
        return true;
    }
    compare_as!(same: Path, PathBuf, &Path, Box<Path>, Arc<Path>, Arc<PathBuf>, Cow<'_, Path>);
    compare_as!(all_same: [PathBuf], Vec<PathBuf>, Option<PathBuf>);
    true
}

fn same(a: &Path, b: &Path) -> bool {
    a.as_os_str() == b.as_os_str()
}

fn all_same<'a, I: IntoIterator<Item = &'a PathBuf>>(a: I, b: I) -> bool {
    a.into_iter().zip(b).all(|(a, b)| same(a, b))
}
