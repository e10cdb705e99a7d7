//! Tells path arguments from others, through any alias.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::cache::dependency::depends_on_file;

pub trait HoldsPaths {
    fn depend_on_files(&self);
}

impl HoldsPaths for Path {
    fn depend_on_files(&self) {
        depends_on_file(self);
    }
}

/// Each type with its generic parameters, and what goes through the paths in it.
macro_rules! holders {
    ($([$($generics:tt)*] $holder:ty => |$it:ident| $paths:expr;)*) => {$(
        impl<$($generics)*> HoldsPaths for $holder {
            fn depend_on_files(&self) {
                let $it = self;
                $paths.into_iter().for_each(HoldsPaths::depend_on_files);
            }
        }
    )*};
}

holders! {
    [] PathBuf => |it| [it.as_path()];
    [] Cow<'_, Path> => |it| [&**it];
    [T: HoldsPaths + ?Sized] &T => |it| [*it];
    [T: HoldsPaths + ?Sized] Box<T> => |it| [&**it];
    [T: HoldsPaths + ?Sized] Arc<T> => |it| [&**it];
    [T: HoldsPaths] Option<T> => |it| it;
    [T: HoldsPaths] [T] => |it| it;
    [T: HoldsPaths] Vec<T> => |it| it;
    [T: HoldsPaths, const N: usize] [T; N] => |it| it;
}

/// Its inherent method wins over that of [`NotAPath`].
pub struct MaybePath<'a, T>(pub &'a T);

impl<T: HoldsPaths> MaybePath<'_, T> {
    pub fn memo_depend_on_files(&self) {
        self.0.depend_on_files();
    }
}

pub trait NotAPath {
    #[inline]
    fn memo_depend_on_files(&self) {}
}

impl<T> NotAPath for MaybePath<'_, T> {}
