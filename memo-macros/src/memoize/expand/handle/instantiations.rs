//! A change to one key reaches every instantiation, where `key = ...` hides an argument's type. The
//! caller of `resolve::invalidate("a")` means the text, and does not know that others passed a `String`.
//!
//! ```text
//! let others = OtherInstantiations::new(SITE, engine, query);
//! let before = others.invalidate();
//! let own = { OPERATION };
//! let after = others.invalidate();
//! ```
//!
//! Twice, since one instantiation may call another, in either direction, and be refilled from it.

use proc_macro2::TokenStream;
use quote::quote;

use super::signatures::HandlePlan;
use crate::memoize::expand::engine::with_engine;
use crate::memoize::expand::persist;
use crate::memoize::storage::Storage;
use crate::tokens::locals;

#[derive(Clone, Copy, PartialEq)]
pub enum Gives {
    /// Whether there was a value, in any instantiation.
    Found,
    OwnResult,
}

pub fn in_every_instantiation(
    handle: &HandlePlan,
    operation: TokenStream,
    gives: Gives,
) -> TokenStream {
    if !key_hides_a_type(handle) {
        return operation;
    }
    let (plan, locator) = (handle.plan, &handle.locator);
    let [engine, query, others, before, own, after] =
        locals(["engine", "query", "others", "before", "own", "after"]);
    let (private, site) = (&plan.private, &locator.site);
    let mut find = quote!(#private::OtherInstantiations::new(#site, &#engine, #query));
    let mut invalidate = quote!(#others.invalidate());
    let mut result = match gives {
        Gives::Found => quote!(#before | #own | #after),
        Gives::OwnResult => quote!(#own),
    };
    if let Some(persist) = &plan.persist {
        let (path, instance) = (
            &persist.path,
            persist::instance(plan, persist, &locator.persisted, &locator.marker),
        );
        find = quote!(#path::OtherInstantiations::new(#find, #query, #instance));
        invalidate = handle.complete(invalidate);
        result = match gives {
            Gives::Found => quote!(::core::result::Result::Ok(#before? | #own? | #after?)),
            Gives::OwnResult => quote!(#before.and(#after).and(#own)),
        };
    }
    let (setup, find) = with_engine(plan, locator, &find);
    quote! {
        let #others = { #setup #find };
        let #before = { #invalidate };
        let #own = { #operation };
        let #after = { #invalidate };
        #result
    }
}

fn key_hides_a_type(handle: &HandlePlan) -> bool {
    let plan = handle.plan;
    let mut keyed = plan.arguments.iter().filter(|argument| !argument.skipped);
    plan.options.has("key")
        && plan.batch.is_none()
        && !matches!(plan.storage, Storage::Given { .. })
        && keyed.any(|argument| handle.names_a_parameter(&argument.ty))
}
