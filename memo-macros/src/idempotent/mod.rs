//! `#[idempotent]`: parse, validate, expand.

mod binding;
mod expand;
mod plan;

use proc_macro2::TokenStream;
use syn::{Error, Result, ReturnType};

use self::plan::CallPlan;
use crate::function::{ParsedFunction, Refusals};

const REFUSALS: Refusals = Refusals {
    attribute: "idempotent",
    const_fn: "a `const fn` cannot reach a store; remove `const`",
    opaque_future: "`#[idempotent]` cannot see this future's body; write an `async fn`",
};

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function = ParsedFunction::parse(item, &REFUSALS)?;
    if let ReturnType::Default = function.sig.output {
        let message = "an idempotent function returns a `Result`, since a repeat can fail";
        return Err(Error::new_spanned(&function.sig.ident, message));
    }
    let plan = CallPlan::parse(options, &function)?;
    Ok(expand::function(&function, &plan))
}
