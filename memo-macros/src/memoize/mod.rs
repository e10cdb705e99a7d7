//! `#[memoize]`: parse, validate, then an expansion that cannot fail.

use proc_macro2::TokenStream;
use syn::Result;

use function::Function;
use plan::Plan;

mod argument;
mod background;
mod batch;
mod borrowing;
mod call;
mod function;
mod grammar;
mod handle;
mod hints;
mod key;
mod outcome;
mod persist;
mod plan;
mod sources;
mod storage;

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = grammar::GRAMMAR.parse(options)?;
    let function: Function = syn::parse2(item)?;
    let plan = Plan::new(&options, function)?;
    Ok(match &plan.handle {
        Some(name) => handle::expand(&plan, name),
        None => call::expand(&plan),
    })
}
