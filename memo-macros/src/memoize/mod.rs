//! `#[memoize]`: parse, validate, then an expansion that cannot fail.

use proc_macro2::TokenStream;
use syn::Result;

use self::plan::Plan;
use crate::function::{ParsedFunction, Refusals};

mod argument;
mod background;
mod batch;
mod borrowing;
mod expand;
mod grammar;
mod hints;
mod key;
mod persist;
mod plan;
mod storage;

const REFUSALS: Refusals = Refusals {
    attribute: "memoize",
    const_fn: "a cache cannot be used at compile time; remove `const`",
    opaque_future: "a future cannot be kept, but its output can; write this as an `async fn`",
};

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = grammar::GRAMMAR.parse(options)?;
    let function = ParsedFunction::parse(item, &REFUSALS)?;
    Ok(expand::function(&Plan::new(&options, function)?))
}
