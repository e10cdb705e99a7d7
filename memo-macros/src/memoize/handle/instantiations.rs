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

use super::Handle;
use crate::memoize::call::{self, locals};
use crate::memoize::storage::Storage;
use crate::tokens::may_mention;

#[derive(Clone, Copy, PartialEq)]
pub enum Gives {
    /// Whether there was a value, in any instantiation.
    Found,
    OwnResult,
}

impl Handle<'_> {
    pub(super) fn in_every_instantiation(
        &self,
        operation: TokenStream,
        gives: Gives,
    ) -> TokenStream {
        if !self.key_hides_a_type() {
            return operation;
        }
        let (plan, anchor) = (self.plan, &self.anchor);
        let [engine, query, others, before, own, after] =
            locals(["engine", "query", "others", "before", "own", "after"]);
        let (private, site) = (&plan.private, &anchor.site);
        let mut find = quote!(#private::OtherInstantiations::new(#site, &#engine, #query));
        let mut invalidate = quote!(#others.invalidate());
        let mut result = match gives {
            Gives::Found => quote!(#before | #own | #after),
            Gives::OwnResult => quote!(#own),
        };
        if let Some(persist) = &plan.persist {
            let (path, instance) = (
                &persist.path,
                persist.instance(plan, &anchor.persisted, &anchor.marker),
            );
            find = quote!(#path::OtherInstantiations::new(#find, #query, #instance));
            invalidate = self.change.finish(invalidate);
            result = match gives {
                Gives::Found => quote!(::core::result::Result::Ok(#before? | #own? | #after?)),
                Gives::OwnResult => quote!(#before.and(#after).and(#own)),
            };
        }
        let (setup, find) = call::with_engine(plan, anchor, &find);
        quote! {
            let #others = { #setup #find };
            let #before = { #invalidate };
            let #own = { #operation };
            let #after = { #invalidate };
            #result
        }
    }

    fn key_hides_a_type(&self) -> bool {
        let plan = self.plan;
        let mut keyed = plan.arguments.iter().filter(|argument| !argument.skipped);
        plan.options.has("key")
            && plan.batch.is_none()
            && !matches!(plan.storage, Storage::Given { .. })
            && keyed.any(|argument| {
                self.parameters
                    .iter()
                    .any(|name| may_mention(&argument.ty, name))
            })
    }
}
