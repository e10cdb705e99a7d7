//! The first steps of every call and control: make the query, and find the engine.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

use super::outcome::outcome_of;
use crate::memoize::argument::ArgumentPlan;
use crate::memoize::key::KeyPlan;
use crate::memoize::plan::Plan;
use crate::memoize::storage::Storage;
use crate::tokens::{blame, ends, has_impl_trait, hidden, locals};

/// How an expansion finds the function's cache.
pub struct Locator {
    /// A `&'static Site`.
    pub site: TokenStream,
    /// A value whose type differs for each instantiation, `Self` and const parameters included.
    pub marker: TokenStream,
    /// Under `persist`, a `&'static Function`.
    pub persisted: Option<TokenStream>,
}

impl Locator {
    /// Statements that evaluate it once, and a locator that can then be used in several places.
    pub fn shared(&self) -> (TokenStream, Self) {
        let [site, marker, function] =
            locals(["site", "marker", "function"]).map(|name| quote!(#name));
        let Self {
            site: find_site,
            marker: make_marker,
            persisted,
        } = self;
        let declare = persisted
            .as_ref()
            .map(|find| quote!(let #function = #find;));
        let statements = quote!(let (#site, #marker) = (#find_site, #make_marker); #declare);
        let persisted = persisted.as_ref().map(|_| function);
        (
            statements,
            Self {
                site,
                marker,
                persisted,
            },
        )
    }
}

pub fn new_site(Plan { private, .. }: &Plan) -> TokenStream {
    quote!({
        static __MEMO_SITE: #private::Site = #private::Site::new();
        &__MEMO_SITE
    })
}

/// Invalidates the key on the other threads, under `thread_local`.
pub fn other_threads(plan: &Plan) -> Option<TokenStream> {
    let [engine, query] = locals(["engine", "query"]);
    matches!(plan.storage, Storage::PerThread(_))
        .then(|| quote!(#engine.invalidate_on_other_threads(#query);))
}

/// Statements that declare the outcome and the engine, and an expression that evaluates `action`
/// with those and the query. The key's temporaries end with that expression's statement.
pub fn with_engine(
    plan: &Plan,
    Locator { site, marker, .. }: &Locator,
    action: &TokenStream,
) -> (TokenStream, TokenStream) {
    let Plan { private, key, .. } = plan;
    let [outcome, engine, query, cache] = locals(["outcome", "engine", "query", "cache"]);
    let common = quote!(#marker, #query, &#outcome);
    let mut setup = outcome_of(plan);
    // Asking about a type that is still being inferred would decide it.
    let heap = match has_impl_trait(&plan.function.output) {
        true => quote!(#private::guess),
        false => quote!({
            use #private::heap::*;
            #private::HeapProbe::of(&#outcome).memo_heap()
        }),
    };
    let find = match &plan.storage {
        Storage::Shared(configure) => {
            quote!(#private::Site::shared(#site, #common, #configure, #heap))
        }
        Storage::PerThread(configure) => {
            quote!(#private::Site::local(#site, #common, #configure, #heap))
        }
        Storage::Within(configure) => {
            let within = plan.arguments.iter().filter(|argument| argument.is_within);
            let references = within
                .map(|ArgumentPlan { cfg, name, .. }| quote!(#(#cfg)* #private::reference(#name)));
            let is_async = plan.function.is_async();
            quote!(#private::Site::within(#site, #common, #configure, #heap, (&[#(#references),*], #is_async)))
        }
        Storage::Given {
            cache: expr,
            configure,
            detach,
        } => {
            let copies = plan.pattern_copies(expr);
            let borrow = quote_spanned!(blame(ends(expr).0)=> &(#expr));
            if *detach {
                quote!({ #copies #private::Arc::clone(#private::Site::bind(#site, #common, #borrow, #configure)) })
            } else {
                setup.extend(quote!(#copies let #cache = #borrow;));
                let mut cache = cache;
                cache.set_span(cache.span().located_at(ends(expr).0));
                quote!(#private::Site::bind(#site, #common, #cache, #configure))
            }
        }
    };
    setup.extend(quote!(let #engine;));

    let make_query = &key.query;
    let lookup = quote!({
        let #query = &#make_query;
        #engine = #find;
        #action
    });
    (setup, with_computed_key(plan, key, lookup))
}

/// An expression that evaluates `lookup` with the parts of the key that are computed.
pub fn with_computed_key(plan: &Plan, key: &KeyPlan, mut lookup: TokenStream) -> TokenStream {
    if let Some(expr) = plan
        .options
        .expr("key")
        .filter(|_| !key.computed.is_empty())
    {
        let copies = plan.pattern_copies(expr);
        let (names, values): (Vec<_>, Vec<_>) = key.computed.iter().cloned().unzip();
        let result = hidden("__memo_result");
        lookup = quote!({
            #copies
            let #result = match (#(&(#values),)*) { (#(#names,)*) => #lookup };
            #result
        });
    }
    lookup
}
