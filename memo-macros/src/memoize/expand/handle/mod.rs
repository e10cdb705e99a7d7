//! `handle`: a type named like the function, whose associated functions control its cache. The body
//! moves to `uncached`, which every kind of call then uses. A control only forwards to the runtime's
//! `FunctionHandle` or `KeyHandle`.
//!
//! ```text
//! fn get_fee(id: u64) -> f64 { BODY }
//!
//! fn get_fee(id: u64) -> f64 { /* a call that runs `get_fee::uncached(id)` on a miss */ }
//! enum get_fee {}
//! impl get_fee {
//!     fn uncached(id: u64) -> f64 { BODY }
//!     /* `with_status`, `refresh`, and the controls */
//! }
//! ```

mod calls;
mod instantiations;
mod one_key;
mod signatures;
mod whole;

use proc_macro2::{Delimiter, Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Meta, Signature};

use self::signatures::HandlePlan;
use super::single::CallKind;
use crate::function::ParsedFunction;
use crate::memoize::argument::ArgumentPlan;
use crate::memoize::plan::Plan;
use crate::tokens::{group, may_mention};

pub fn expand(plan: &Plan, name: &Ident) -> TokenStream {
    let (function, (handle, accessors)) = (&plan.function, HandlePlan::new(plan, name));
    let (vis, sig) = (&function.vis, &handle.sig);
    let attrs = function.attrs.iter().map(allow_in_place_of_expect);
    let call = calls::call(&handle, CallKind::Value);
    let call = group(Delimiter::Brace, function.body.span(), call);
    let docs = format!("Controls the cache of [`{}()`].", sig.ident);
    let (lint_levels, uncached) = (lint_levels(function), uncached(plan));
    let (calls, one) = (calls::with_status_and_refresh(&handle), calls::one(&handle));
    let (one_key, whole) = (one_key::controls(&handle), whole::controls(&handle));
    quote! {
        #(#attrs)* #vis #sig #call

        #[doc = #docs]
        #vis enum #name {}

        #lint_levels
        impl #name {
            #accessors #uncached #calls #one #one_key #whole
        }
    }
}

/// The function's own lint levels, since its body moves, and those that the handle needs.
fn lint_levels(ParsedFunction { attrs, sig, .. }: &ParsedFunction) -> TokenStream {
    let is_level = |attr: &&syn::Attribute| {
        let levels = ["allow", "warn", "deny", "forbid", "expect"];
        matches!(&attr.meta, Meta::List(list) if levels.iter().any(|level| list.path.is_ident(level)))
    };
    let levels = attrs.iter().filter(is_level).map(allow_in_place_of_expect);
    let is_deprecated = attrs.iter().any(|attr| attr.path().is_ident("deprecated"));
    let deprecated = is_deprecated.then(|| quote!(#[allow(deprecated)]));
    // `insert` has one argument more than the function.
    let long = (sig.inputs.len() >= 7).then(|| quote!(#[allow(clippy::too_many_arguments)]));
    quote!(#(#levels)* #deprecated #long)
}

/// The function as written.
fn uncached(
    Plan {
        function,
        original,
        options,
        arguments,
        ..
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
    // An argument may be there for one of these options alone.
    let is_for_an_option = |argument: &&ArgumentPlan| {
        let mut conditions = ["refresh_if", "tags"]
            .into_iter()
            .filter_map(|option| options.expr(option));
        argument.pattern.is_none() && conditions.any(|expr| may_mention(expr, &argument.name))
    };
    let uses = (arguments.iter().filter(is_for_an_option))
        .map(|ArgumentPlan { cfg, name, .. }| quote!(#(#cfg)* let _ = &#name;));
    let statements = function.body.stream();
    let body = group(
        Delimiter::Brace,
        Span::call_site(),
        quote!(#(#uses)* #statements),
    );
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
