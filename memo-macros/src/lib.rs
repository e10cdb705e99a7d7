//! The attribute macros of `memo-core`. Depend on that crate, which re-exports and documents them.

use proc_macro::TokenStream;

mod duration;
mod idempotent;
mod options;

/// Makes a function take effect at most once per key.
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    idempotent::expand(options.into(), item.into()).into()
}
