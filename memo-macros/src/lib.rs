//! The attribute macros of `memo-core`. Depend on that crate, which re-exports and documents them.

use proc_macro::TokenStream;

mod duration;
mod function;
mod idempotent;
mod memoize;
mod options;
mod syntax;
mod tokens;

/// Defined in `memo-macros`; use it through `memo-core`.
#[proc_macro_attribute]
pub fn memoize(options: TokenStream, item: TokenStream) -> TokenStream {
    or_unchanged(memoize::expand(options.into(), item.clone().into()), item)
}

/// Makes a function take effect at most once per key.
#[proc_macro_attribute]
pub fn idempotent(options: TokenStream, item: TokenStream) -> TokenStream {
    or_unchanged(
        idempotent::expand(options.into(), item.clone().into()),
        item,
    )
}

/// After an error the function is still there, so that its callers compile and the IDE sees it.
fn or_unchanged(
    expansion: syn::Result<proc_macro2::TokenStream>,
    item: TokenStream,
) -> TokenStream {
    match expansion {
        Ok(expansion) => expansion.into(),
        Err(error) => TokenStream::from_iter([error.into_compile_error().into(), item]),
    }
}
