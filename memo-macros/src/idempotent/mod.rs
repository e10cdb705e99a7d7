//! `#[idempotent]`: parse, validate, expand.

use proc_macro2::TokenStream;

pub fn expand(_options: TokenStream, item: TokenStream) -> TokenStream {
    quote::quote!(::core::compile_error!("`#[idempotent]` is not available yet"); #item)
}
