//! `#[memoize]`: parse, validate, then an expansion that cannot fail.

use proc_macro2::TokenStream;
use syn::Result;

use function::Function;
use plan::Plan;

mod argument;
mod call;
mod function;
mod grammar;
mod handle;
mod key;
mod persist;
mod plan;
mod storage;
mod tokens;

pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    // After an error the function is still there, so that its callers compile and the IDE sees it.
    try_expand(options, item.clone()).unwrap_or_else(|error| {
        let mut output = error.into_compile_error();
        output.extend(item);
        output
    })
}

fn try_expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = grammar::GRAMMAR.parse(options)?;
    let function: Function = syn::parse2(item)?;
    let plan = Plan::new(&options, function)?;
    Ok(match &plan.handle {
        Some(name) => handle::expand(&plan, name),
        None => call::expand(&plan),
    })
}
