//! `#[idempotent]`: parse, validate, expand.

mod expand;
mod function;
mod settings;

use proc_macro2::TokenStream;

use self::function::Function;
use self::settings::Settings;

pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let expansion = Function::parse(item.clone()).and_then(|function| {
        let settings = Settings::parse(options, &function)?;
        Ok(expand::function(function, &settings))
    });
    // The plain function stands in, so that one mistake gives one message.
    expansion.unwrap_or_else(|error| TokenStream::from_iter([error.into_compile_error(), item]))
}
