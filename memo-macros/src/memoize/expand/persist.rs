//! What `persist` adds to a call, where the engine and the query are in scope.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};

use super::engine::Locator;
use crate::memoize::persist::Persist;
use crate::memoize::plan::Plan;
use crate::tokens::{blamed_on, locals};

/// The serde impls of the key and the value. Their types are those of `key` and `value`.
pub fn serde(plan: &Plan, persist: &Persist, key: TokenStream, value: TokenStream) -> TokenStream {
    let path = &persist.path;
    let key = blamed_on(syn::Ident::new("persist", persist.option), key);
    let value = blamed_on(&plan.function.output, value);
    quote!((#path::storable(#key), #path::storable(#value)))
}

/// What precedes each read.
pub fn before_read(plan: &Plan, locator: &Locator) -> Option<TokenStream> {
    let (persist, function) = plan.persist.as_ref().zip(locator.persisted.as_ref())?;
    let note = note_call(plan, persist, function, &locator.marker);
    Some(quote!(#function.notice_fork(); #note))
}

/// Statements that tell a running caller of this call, and declare a closure that gives the instance.
pub fn note_call(
    plan: &Plan,
    persist: &Persist,
    function: impl ToTokens,
    marker: &TokenStream,
) -> TokenStream {
    let (path, find) = (&persist.path, instance(plan, persist, function, marker));
    let [query, instance] = locals(["query", "instance"]);
    quote!(let #instance = || #find; #path::note_call(#query, #instance);)
}

/// The running instantiation.
pub fn instance(
    plan: &Plan,
    persist: &Persist,
    function: impl ToTokens,
    marker: &TokenStream,
) -> TokenStream {
    let path = &persist.path;
    let [engine, query, outcome] = locals(["engine", "query", "outcome"]);
    let value = quote!(#path::value_of(&#outcome));
    let serde = serde(plan, persist, quote!(#path::key_of(#query)), value.clone());
    let probe = quote!(#path::Probe::of(#value).equal().debug().serde());
    let probe = blamed_on(&plan.function.output, probe);
    let round_trip = quote!(#path::comparable(#probe));
    quote!(#path::instance(#function, #marker, #engine, #query, #serde, #round_trip))
}
