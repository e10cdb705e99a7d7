//! The attribute macros of `memo-core`. Depend on that crate, which re-exports and documents them.

use proc_macro::TokenStream;

mod duration;
mod idempotent;
mod memoize;
mod options;

/// Defined in `memo-macros`; use it through `memo-core`.
#[proc_macro_attribute]
pub fn memoize(options: TokenStream, item: TokenStream) -> TokenStream {
    memoize::expand(options.into(), item.into()).into()
}

/// Makes a function take effect at most once per key.
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    idempotent::expand(options.into(), item.into()).into()
}
