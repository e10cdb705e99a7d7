//! `handle`: a type named like the function, whose associated functions control its cache. The body
//! moves to `uncached`, which every kind of call then uses.

use proc_macro2::{Delimiter, Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{FnArg, GenericParam, Meta, Pat, Signature, Type};

use super::argument::Argument;
use super::call::{self, Anchor, Body, Purpose, locals};
use super::function::{bare, name_and_arguments};
use super::persist::Persist;
use super::plan::Plan;
use super::storage::Storage;
use super::tokens::{group, hidden, may_mention, with_static_lifetimes};

pub fn expand(plan: &Plan, name: &Ident) -> TokenStream {
    let Plan {
        function,
        runtime,
        private,
        ..
    } = plan;
    let (vis, generics, output) = (&function.vis, &function.sig.generics, &function.output);
    let (asyncness, bounds) = (&function.sig.asyncness, &generics.where_clause);

    let (declared, passed) = type_parameters(generics);
    let site = quote!(#name::__memo_site());
    // The runtime reads the function's name out of these two.
    let [marker, persisted] = ["marker", "persisted"].map(|role| {
        format_ident!(
            "__memo_{role}_{}",
            function.sig.ident,
            span = Span::call_site()
        )
    });
    let anchor = Anchor {
        site: site.clone(),
        marker: quote!(#name::#marker::<#(#passed),*>),
        persisted: (plan.persist.as_ref()).map(|_| quote!(#name::#persisted())),
    };
    let forwarded = plan.arguments.iter().map(|argument| {
        let (cfg, name) = (&argument.cfg, &argument.name);
        quote!(#(#cfg)* #name)
    });
    let awaited = asyncness.map(|_| quote!(.await));
    let inside = quote!(#name::uncached::<#(#passed),*>(#(#forwarded),*) #awaited);
    let body = Body {
        before: TokenStream::new(),
        inside,
    };
    let [call, with_status, refresh] = [Purpose::Value, Purpose::ValueAndStatus, Purpose::Refresh]
        .map(|purpose| call::call(plan, &anchor, purpose, &body));

    let sig = without_mut(&function.sig);
    let all = &sig.inputs;
    let keyed = all
        .iter()
        .zip(&plan.arguments)
        .filter(|(_, argument)| !argument.skipped);
    // With `key = ...`, some of them may play no part in it.
    let uses: TokenStream = keyed
        .clone()
        .map(|(_, Argument { cfg, name, .. })| quote!(#(#cfg)* let _ = &#name;))
        .collect();
    let keyed: Vec<_> = keyed.map(|(input, _)| input).collect();
    let [outcome, engine, query] = locals(["outcome", "engine", "query"]);
    let [value, predicate, capacity] = ["value", "predicate", "capacity"].map(hidden);
    let others = call::other_threads(plan);
    let mut actions = [
        quote!(#private::peek(&#engine, #query, &#outcome)),
        quote!(#others #private::insert(&#engine, #query, &#outcome, #value)),
        quote!(#others #private::invalidate(&#engine, #query, &#outcome)),
    ];
    if let Some(persist) = &plan.persist {
        let (path, instance) = (&persist.path, persist.instance(plan, &anchor));
        actions[1] = quote!(#path::insert(#engine, #query, &#outcome, #value, #instance));
        actions[2] = quote!(#path::invalidate(#engine, #query, #instance));
    }
    let [
        (peek_setup, peek),
        (insert_setup, insert),
        (invalidate_setup, invalidate),
    ] = actions.map(|action| call::with_engine(plan, &anchor, &action));

    let value_type = value_type(plan, &passed);
    let (whole, key_type, mut invalidate_if) = match (&plan.storage, &plan.key.stored) {
        (Storage::Given { cache, .. }, Some(key)) => (
            quote!((#cache)),
            key.clone(),
            quote!((#cache).invalidate_if(#predicate)),
        ),
        (Storage::Given { cache, .. }, None) => (
            quote!((#cache)),
            quote!(dyn ::core::any::Any),
            quote!({ let mut #predicate = #predicate; (#cache).invalidate_if(|#query, #value| #predicate(#query, #value)) }),
        ),
        (_, Some(key)) => (
            site.clone(),
            key.clone(),
            quote!(#private::invalidate_if(#site, #predicate)),
        ),
        (_, None) => (
            site.clone(),
            quote!(dyn ::core::any::Any),
            quote!(#private::invalidate_if_any(#site, #predicate)),
        ),
    };
    let mut clear = quote!(#whole.clear());
    let mut persisted_accessor = None;
    if let Some(persist) = &plan.persist {
        let (path, declaration, function) = (&persist.path, &persist.function, &anchor.persisted);
        let none = quote!(::core::option::Option::None);
        clear = quote!(#path::clear(#function, #site));
        invalidate_if = match plan.key.stored {
            Some(_) => {
                let key = quote!(#none::<::core::result::Result<#key_type, ()>>);
                let value = quote!(#none::<::core::result::Result<#value_type, ()>>);
                let serde = persist.serde(plan, key, value);
                quote!(#path::invalidate_if(#function, #site, #serde, #predicate))
            }
            None => quote!(#path::invalidate_if_any(#function, #site, #predicate)),
        };
        persisted_accessor = Some(quote!(fn #persisted() -> &'static #path::Function #declaration));
    }
    let change = Change::new(plan);
    let [insert, invalidate, invalidate_if, clear] =
        [insert, invalidate, invalidate_if, clear].map(|operation| change.finish(operation));
    // A type parameter that is in neither the key nor the value could not be inferred.
    let names_a_parameter = passed
        .iter()
        .any(|name| may_mention(quote!(#key_type #value_type), name));
    let (predicate_generics, predicate_bounds) =
        names_a_parameter.then_some((generics, bounds)).unzip();

    let attrs = function.attrs.iter().map(allow_in_place_of_expect);
    let call = group(Delimiter::Brace, function.body.span(), call);
    let function_name = &function.sig.ident;
    // `insert` has one argument more than the function.
    let allowance = (all.len() >= 7).then(|| quote!(#[allow(clippy::too_many_arguments)]));
    let levels = function.attrs.iter().filter_map(|attr| {
        let Meta::List(list) = &attr.meta else {
            return None;
        };
        let level = list.path.get_ident()?;
        let is_level = ["allow", "warn", "deny", "forbid", "expect"]
            .iter()
            .any(|name| level == name);
        is_level.then(|| allow_in_place_of_expect(attr))
    });
    let deprecated = function
        .attrs
        .iter()
        .any(|attr| attr.path().is_ident("deprecated"))
        .then(|| quote!(#[allow(deprecated)]));
    let uncached = uncached(plan);
    let new_site = call::new_site(plan);
    let docs = format!("Controls the cache of [`{}()`].", function.sig.ident);
    let usize = quote!(::core::primitive::usize);
    let bool = quote!(::core::primitive::bool);
    let [refreshed, nothing, found, count] =
        [quote!(#output), quote!(()), bool.clone(), usize.clone()].map(|ty| change.returns(ty));
    let Change { waits, errors, .. } = &change;
    quote! {
        #(#attrs)* #vis #sig #call

        #[doc = #docs]
        #vis enum #name {}

        #(#levels)* #deprecated #allowance
        impl #name {
            #[inline]
            fn __memo_site() -> &'static #private::Site #new_site
            fn #marker<#(#declared),*>() {}
            #persisted_accessor

            #uncached

            /// Calls the function, and says where the result came from.
            #vis #asyncness fn with_status #generics(#all) -> (#output, #runtime::Status) #bounds {
                // A function that is called only in this way is still in use.
                let _ = #function_name::<#(#passed),*>;
                #with_status
            }
            /// Runs the body and keeps its result. Until then, other callers get the old value.
            #errors #vis #asyncness fn refresh #generics(#all) -> #refreshed #bounds { #refresh }
            /// The value that is kept for these arguments. Looking does not count as a use.
            #vis fn peek #generics(#(#keyed),*) -> ::core::option::Option<#value_type> #bounds {
                #uses #peek_setup #peek
            }
            /// Keeps a value for these arguments. A run that is in progress will not overwrite it.
            #errors #vis #waits fn insert #generics(#(#keyed,)* #value: #value_type) -> #nothing #bounds {
                #uses #insert_setup #insert
            }
            /// Forgets these arguments, and any run in progress for them. Says whether there was a value.
            #errors #vis #waits fn invalidate #generics(#(#keyed),*) -> #found #bounds {
                #uses #invalidate_setup #invalidate
            }
            /// Forgets the values that the predicate picks, and all runs in progress. Counts the values.
            #errors #vis #waits fn invalidate_if #predicate_generics(
                #predicate: impl ::core::ops::FnMut(&#key_type, &#value_type) -> #bool) -> #count #predicate_bounds { #invalidate_if }
            /// Forgets everything, and all runs in progress.
            #errors #vis #waits fn clear() -> #nothing { #clear }
            /// How many entries are held.
            #vis fn len() -> #usize { #whole.len() }
            /// Whether no entry is held.
            #vis fn is_empty() -> #bool { #whole.is_empty() }
            /// Sets an exact bound on entries, and evicts down to it.
            #vis fn set_capacity(#capacity: #usize) { #whole.set_capacity(#capacity); }
            /// Drops all expired entries now, and counts them.
            #vis fn purge_expired() -> #usize { #whole.purge_expired() }
            /// The counts so far.
            #vis fn stats() -> #runtime::Stats { #whole.stats() }
        }
    }
}

/// The form of the operations that change the cache. Under `persist` they reach the store, so they
/// can fail, and wait as the function does.
struct Change<'a> {
    plan: &'a Plan<'a>,
    waits: Option<TokenStream>,
    errors: Option<TokenStream>,
}

impl<'a> Change<'a> {
    fn new(plan: &'a Plan) -> Self {
        let persist = plan.persist.as_ref();
        let errors = quote! {
            ///
            /// # Errors
            ///
            /// The store failed. This process's memory has changed all the same.
        };
        Self {
            plan,
            waits: persist
                .and(plan.function.sig.asyncness)
                .map(|_| quote!(async)),
            errors: persist.map(|_| errors),
        }
    }

    fn returns(&self, ty: TokenStream) -> TokenStream {
        let runtime = &self.plan.runtime;
        match self.plan.persist {
            Some(_) => quote!(::core::result::Result<#ty, #runtime::store::Error>),
            None => ty,
        }
    }

    /// Under `persist` the operation is a future, which no longer borrows the key.
    fn finish(&self, operation: TokenStream) -> TokenStream {
        let Some(Persist { path, .. }) = &self.plan.persist else {
            return operation;
        };
        let future = hidden("__memo_future");
        match self.waits {
            Some(_) => quote!(let #future = #operation; #future.await),
            None => quote!(#path::block(#operation)),
        }
    }
}

/// The function as written.
fn uncached(
    Plan {
        function, original, ..
    }: &Plan,
) -> TokenStream {
    // Lints on the signature are the memoized function's to raise, so this one is the macro's own.
    let (ident, fn_token) = (
        Ident::new("uncached", Span::call_site()),
        Default::default(),
    );
    let asyncness = original.asyncness.map(|_| Default::default());
    let sig = Signature {
        ident,
        fn_token,
        asyncness,
        ..original.clone()
    };
    let vis = function.vis.to_token_stream().into_iter().map(|mut token| {
        token.set_span(Span::call_site());
        token
    });
    let body = group(Delimiter::Brace, Span::call_site(), function.body.stream());
    quote! {
        /// Runs the body, and leaves the cache alone.

        #(#vis)* #sig #body
    }
}

/// The lint may now arise in only one of the two functions.
fn allow_in_place_of_expect(attr: &syn::Attribute) -> syn::Attribute {
    let mut attr = attr.clone();
    if let Meta::List(list) = &mut attr.meta
        && list.path.is_ident("expect")
    {
        list.path = syn::parse_quote!(allow);
    }
    attr
}

/// The arguments are only passed on.
fn without_mut(sig: &Signature) -> Signature {
    let mut sig = sig.clone();
    for input in &mut sig.inputs {
        if let FnArg::Typed(parameter) = input
            && let Pat::Ident(binding) = &mut *parameter.pat
        {
            binding.mutability = None;
        }
    }
    sig
}

/// Type and const parameters: declared with no bounds, and by name.
fn type_parameters(generics: &syn::Generics) -> (Vec<TokenStream>, Vec<&Ident>) {
    let parameters = generics
        .params
        .iter()
        .filter_map(|parameter| match parameter {
            GenericParam::Type(syn::TypeParam { ident, .. }) => {
                Some((quote!(#ident: ?::core::marker::Sized), ident))
            }
            GenericParam::Const(syn::ConstParam { ident, ty, .. }) => {
                Some((quote!(const #ident: #ty), ident))
            }
            GenericParam::Lifetime(_) => None,
        });
    parameters.unzip()
}

/// The `Ok` type of a `Result`, or else the whole return type.
fn value_type(
    Plan {
        function, private, ..
    }: &Plan,
    parameters: &[&Ident],
) -> TokenStream {
    // An error type may borrow from the arguments, which a constant cannot name.
    let output = with_static_lifetimes(function.output.to_token_stream());
    if !parameters.iter().any(|name| may_mention(&output, name)) {
        return quote!(<#output as #private::Kept<{
            use #private::NotAResult as _;
            #private::Returns::<#output>::MEMO_IS_RESULT
        }>>::Value);
    }
    // A constant cannot depend on a type parameter. If the spelling misleads, compiling fails.
    match bare(&function.output) {
        Type::Path(ty) if name_and_arguments(&ty.path).0.ends_with("Result") => {
            quote!(<#output as #private::Kept<true>>::Value)
        }
        _ => output,
    }
}
