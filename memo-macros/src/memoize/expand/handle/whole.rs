//! A handle's controls for the whole cache. Each forwards to the runtime's `FunctionHandle`, or to the
//! user's `Cache`, whose methods have the same names.

use proc_macro2::TokenStream;
use quote::quote;

use super::signatures::HandlePlan;
use crate::memoize::expand::persist;
use crate::memoize::storage::Storage;
use crate::tokens::hidden;

pub fn controls(handle: &HandlePlan) -> TokenStream {
    let HandlePlan { plan, locator, .. } = handle;
    let (private, site, function) = (&plan.private, &locator.site, &locator.persisted);
    let cache = match &plan.storage {
        Storage::Given { cache, .. } => quote!((#cache)),
        _ => quote!(#private::FunctionHandle(#site)),
    };
    let clear = handle.complete(match plan.persist.as_ref().map(|persist| &persist.path) {
        Some(path) => quote!(#path::clear(#function, #site)),
        None => quote!(#cache.clear()),
    });
    let (keys, invalidate_if) = (keys(handle, &cache), invalidate_if(handle, &cache));
    let (vis, runtime) = (&plan.function.vis, &plan.runtime);
    let (change, nothing) = (handle.change_prefix(), handle.change_output(quote!(())));
    let (capacity, usize) = (hidden("capacity"), quote!(::core::primitive::usize));
    quote! {
        #invalidate_if #keys
        /// Forgets everything, and all runs in progress.
        #change fn clear() -> #nothing { #clear }
        /// How many entries are held.
        #vis fn len() -> #usize { #cache.len() }
        /// Whether no entry is held.
        #vis fn is_empty() -> ::core::primitive::bool { #cache.is_empty() }
        /// Sets an exact bound on entries, and evicts down to it.
        #vis fn set_capacity(#capacity: #usize) { #cache.set_capacity(#capacity); }
        /// Drops all expired entries now, and counts them.
        #vis fn purge_expired() -> #usize { #cache.purge_expired() }
        /// The counts so far.
        #vis fn stats() -> #runtime::Stats { #cache.stats() }
        /// Starts the counts afresh.
        #vis fn reset_stats() { #cache.reset_stats(); }
    }
}

/// Only where the macro can name their type.
fn keys(handle: &HandlePlan, cache: &TokenStream) -> Option<TokenStream> {
    let (plan, key_type) = (handle.plan, handle.plan.key.stored.as_ref()?);
    let generics = (handle.names_a_parameter(key_type)).then_some(&handle.sig.generics);
    let bounds = generics.map(|generics| &generics.where_clause);
    let (vis, private) = (&plan.function.vis, &plan.private);
    Some(quote! {
        /// The keys that have a value in memory, in no particular order.
        #vis fn keys #generics() -> #private::Vec<#key_type> #bounds {
            ::core::iter::Iterator::collect::<#private::Vec<#key_type>>(#cache.keys())
        }
    })
}

/// Its predicate takes the key as `dyn Any` if the macro cannot name the key's type.
fn invalidate_if(handle: &HandlePlan, cache: &TokenStream) -> TokenStream {
    let HandlePlan {
        plan,
        value_type,
        locator,
        ..
    } = handle;
    let (site, function, predicate) = (&locator.site, &locator.persisted, hidden("predicate"));
    let body = handle.complete(match (&plan.persist, &plan.storage, &plan.key.stored) {
        (Some(persist), _, Some(key_type)) => {
            let [key, value] = [key_type, value_type]
                .map(|ty| quote!(::core::option::Option::None::<::core::result::Result<#ty, ()>>));
            let (path, serde) = (&persist.path, persist::serde(plan, persist, key, value));
            quote!(#path::invalidate_if(#function, #site, #serde, #predicate))
        }
        (Some(persist), _, None) => {
            let path = &persist.path;
            quote!(#path::invalidate_if_any(#function, #site, #predicate))
        }
        (None, _, Some(_)) => quote!(#cache.invalidate_if(#predicate)),
        (None, Storage::Given { .. }, None) => {
            let (key, value) = (hidden("__memo_key"), hidden("value"));
            quote!({
                let mut #predicate = #predicate;
                #cache.invalidate_if(|#key, #value| #predicate(#key, #value))
            })
        }
        (None, _, None) => quote!(#cache.invalidate_if_any(#predicate)),
    });
    let any = || quote!(dyn ::core::any::Any);
    let key_type = plan.key.stored.clone().unwrap_or_else(any);
    // A type parameter that is in neither the key nor the value could not be inferred.
    let is_generic = handle.names_a_parameter(quote!(#key_type #value_type));
    let generics = is_generic.then_some(&handle.sig.generics);
    let bounds = generics.map(|generics| &generics.where_clause);
    let (change, count) = (
        handle.change_prefix(),
        handle.change_output(quote!(::core::primitive::usize)),
    );
    // `Any` cannot report a downcast to the wrong type, and callers that name it must still compile.
    let is_untyped = plan.options.has("key") && plan.key.stored.is_none();
    let warning = is_untyped.then(|| quote! {
        #[deprecated = "this key comes as `&dyn Any`, and a downcast to the wrong type removes nothing; state its type in the attribute, as in `key = name.to_lowercase() as String`"]
    });
    quote! {
        /// Forgets the values that the predicate picks, and counts them, as `Cache::invalidate_if` does.
        #warning #change fn invalidate_if #generics(
            #predicate: impl ::core::ops::FnMut(&#key_type, &#value_type) -> ::core::primitive::bool
        ) -> #count #bounds { #body }
    }
}
