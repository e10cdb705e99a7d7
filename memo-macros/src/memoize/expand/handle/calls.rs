//! A handle's functions that may run the body.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Signature;

use super::instantiations::{Gives, in_every_instantiation};
use super::signatures::{HandlePlan, forward};
use crate::function::ParsedFunction;
use crate::memoize::expand::body::Body;
use crate::memoize::expand::engine::with_engine;
use crate::memoize::expand::single::CallKind;
use crate::memoize::expand::{call, persist, sources};
use crate::tokens::locals;

pub fn call(handle: &HandlePlan, kind: CallKind) -> TokenStream {
    let (name, parameters) = (handle.name, &handle.parameters);
    let forwarded = forward(&handle.plan.arguments);
    let awaited = handle.sig.asyncness.map(|_| quote!(.await));
    let sources = sources::declare_in_handle(handle.plan).filter(|_| handle.plan.batch.is_none());
    let body = Body {
        before: TokenStream::new(),
        inside: quote!(#sources #name::uncached::<#(#parameters),*>(#forwarded) #awaited),
    };
    call::expand(handle.plan, &handle.locator, kind, &body)
}

/// These take all the arguments.
pub fn with_status_and_refresh(handle: &HandlePlan) -> TokenStream {
    let ParsedFunction { vis, output, .. } = &handle.plan.function;
    let Signature {
        asyncness,
        ident,
        generics,
        inputs,
        ..
    } = &handle.sig;
    let (bounds, parameters) = (&generics.where_clause, &handle.parameters);
    let (runtime, errors) = (&handle.plan.runtime, handle.errors_section());
    let [with_status, refresh] =
        [CallKind::ValueAndStatus, CallKind::Refresh].map(|kind| call(handle, kind));
    let refresh = in_every_instantiation(handle, refresh, Gives::OwnResult);
    let refreshed = handle.change_output(quote!(#output));
    // A function that is called only in these ways is still in use.
    let in_use = quote!(let _ = #ident::<#(#parameters),*>;);
    quote! {
        /// Calls the function, and says where the result came from.
        #vis #asyncness fn with_status #generics(#inputs) -> (#output, #runtime::Status) #bounds {
            #in_use #with_status
        }
        /// Runs the body and keeps its result. Until then, other callers get the old value.
        #errors #vis #asyncness fn refresh #generics(#inputs) -> #refreshed #bounds {
            #in_use #refresh
        }
    }
}

/// A batch function's call for one item.
pub fn one(handle: &HandlePlan) -> Option<TokenStream> {
    let (plan, batch) = (handle.plan, handle.plan.batch.as_ref()?);
    let (private, list, parameters) = (&plan.private, &batch.name, &handle.parameters);
    let output = &plan.function.output;
    let result = quote!(<#output as #private::BatchResult>);
    // A hit needs no list and no map, unless an option wants to see the list.
    let sees_list = plan.options.has("bypass_if") || plan.options.has("refresh_if");
    let hit = (!sees_list).then(|| {
        let [outcome, engine, query, done] = locals(["outcome", "engine", "query", "done"]);
        let note_call = persist::before_read(plan, &handle.locator);
        let lookup = quote!(#note_call #private::try_hit(&#engine, #query, &#outcome));
        let (setup, lookup) = with_engine(plan, &handle.locator, &lookup);
        quote!({
            let #list = &#list;
            #setup
            let #done = #lookup;
            if let ::core::result::Result::Ok(#done) = #done {
                return #result::one(#done.0);
            }
        })
    });
    let inputs = handle.inputs_for_one_key().map(|(input, _)| input);
    let forwarded = forward(&plan.arguments);
    let Signature {
        asyncness,
        ident,
        generics,
        ..
    } = &handle.sig;
    let (vis, bounds, bind) = (
        &plan.function.vis,
        &generics.where_clause,
        batch.bind_one(list),
    );
    let mut call = quote!(#ident::<#(#parameters),*>(#forwarded));
    if asyncness.is_some() {
        // A batch's future is large, and each task that asks for one item would copy it.
        call = quote!(::std::boxed::Box::pin(#call).await);
    }
    Some(quote! {
        /// Calls the function for one item. Its value is `None` if the body leaves it out.
        #vis #asyncness fn one #generics(#(#inputs),*) -> #result::One #bounds {
            #hit #bind
            #result::into_one(#call)
        }
    })
}
