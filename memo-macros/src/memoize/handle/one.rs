//! A batch function's handle takes one item in place of the list.

use proc_macro2::TokenStream;
use quote::quote;
use syn::FnArg;

use super::Handle;
use crate::memoize::argument::Argument;
use crate::memoize::batch::result_trait;
use crate::memoize::call::{self, locals};

impl Handle<'_> {
    /// The function's parameters, with one item in place of a batch's list.
    pub(super) fn inputs_for_one_key(&self) -> impl Iterator<Item = (FnArg, &Argument)> {
        let inputs = self.sig.inputs.iter().cloned().zip(&self.plan.arguments);
        inputs.map(|(mut input, argument)| {
            if let (FnArg::Typed(parameter), Some(item)) = (&mut input, &argument.item) {
                *parameter.ty = item.clone();
            }
            (input, argument)
        })
    }

    pub(super) fn one(&self) -> Option<TokenStream> {
        let (plan, batch) = (self.plan, self.plan.batch.as_ref()?);
        let (private, list, parameters) = (&plan.private, &batch.name, &self.parameters);
        let result = result_trait(&plan.function, private);
        // A hit needs no list and no map, unless an option wants to see the list.
        let sees_list = plan.options.has("bypass_if") || plan.options.has("refresh_if");
        let hit = (!sees_list).then(|| {
            let [outcome, engine, query, done] = locals(["outcome", "engine", "query", "done"]);
            let note_call = call::note_call(plan, &self.anchor);
            let lookup = quote!(#note_call #private::try_hit(&#engine, #query, &#outcome));
            let (setup, lookup) = call::with_engine(plan, &self.anchor, &lookup);
            quote!({
                let #list = &#list;
                #setup
                let #done = #lookup;
                if let ::core::result::Result::Ok(#done) = #done {
                    return #result::one(#done.0);
                }
            })
        });
        let inputs = self.inputs_for_one_key().map(|(input, _)| input);
        let forwarded =
            (plan.arguments.iter()).map(|Argument { cfg, name, .. }| quote!(#(#cfg)* #name));
        let syn::Signature {
            asyncness,
            ident,
            generics,
            ..
        } = &self.sig;
        let (vis, bounds, bind) = (
            &plan.function.vis,
            &generics.where_clause,
            batch.bind_one(list),
        );
        let awaited = asyncness.map(|_| quote!(.await));
        Some(quote! {
            /// Calls the function for one item. Its value is `None` if the body leaves it out.
            #vis #asyncness fn one #generics(#(#inputs),*) -> #result::One #bounds {
                #hit #bind
                #result::into_one(#ident::<#(#parameters),*>(#(#forwarded),*) #awaited)
            }
        })
    }
}
