//! `#[idempotent]`: parse, validate, expand.

mod expand;
mod function;
mod settings;

use proc_macro2::TokenStream;
use syn::Result;

use self::function::Function;
use self::settings::Settings;

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function = Function::parse(item)?;
    let settings = Settings::parse(options, &function)?;
    Ok(expand::function(function, &settings))
}
