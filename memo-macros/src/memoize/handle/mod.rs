//! `handle`: a type named like the function, whose associated functions control its cache. The body
//! moves to `uncached`, which every kind of call then uses.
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

mod change;
mod controls;
mod instantiations;
mod one;

use proc_macro2::{Delimiter, Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{FnArg, GenericParam, Meta, Pat, Signature};

use self::change::Change;
use self::instantiations::Gives;
use super::argument::Argument;
use super::call::{self, Anchor, Body, Purpose};
use super::function::Function;
use super::plan::Plan;
use super::sources;
use crate::tokens::{group, may_mention};

/// What the handle's functions have in common.
struct Handle<'a> {
    plan: &'a Plan<'a>,
    name: &'a Ident,
    /// The function's signature, as its callers see it.
    sig: Signature,
    /// The names of its type and const parameters.
    parameters: Vec<&'a Ident>,
    anchor: Anchor,
    change: Change<'a>,
}

pub fn expand(plan: &Plan, name: &Ident) -> TokenStream {
    let function = &plan.function;
    let (anchor, anchor_items) = anchor(plan, name);
    let handle = Handle {
        plan,
        name,
        sig: without_mut(&function.sig),
        parameters: type_parameters(&function.sig.generics).1,
        anchor,
        change: Change::new(plan),
    };
    let (vis, sig) = (&function.vis, &handle.sig);
    let attrs = function.attrs.iter().map(allow_in_place_of_expect);
    let call = group(
        Delimiter::Brace,
        function.body.span(),
        handle.call(Purpose::Value),
    );
    let docs = format!("Controls the cache of [`{}()`].", sig.ident);
    let (lint_levels, uncached) = (lint_levels(function), uncached(plan));
    let (calls, one, controls) = (handle.other_calls(), handle.one(), handle.controls());
    quote! {
        #(#attrs)* #vis #sig #call

        #[doc = #docs]
        #vis enum #name {}

        #lint_levels
        impl #name {
            #anchor_items #uncached #calls #one #controls
        }
    }
}

/// How all of the handle's functions find one cache, and the private items that this takes.
fn anchor(plan: &Plan, name: &Ident) -> (Anchor, TokenStream) {
    let (sig, private) = (&plan.function.sig, &plan.private);
    let (declared, passed) = type_parameters(&sig.generics);
    // The runtime reads the function's name out of these two.
    let [marker, persisted] = ["marker", "persisted"]
        .map(|role| format_ident!("__memo_{role}_{}", sig.ident, span = Span::call_site()));
    let anchor = Anchor {
        site: quote!(#name::__memo_site()),
        marker: quote!(#name::#marker::<#(#passed),*>),
        persisted: (plan.persist.as_ref()).map(|_| quote!(#name::#persisted())),
    };
    let new_site = call::new_site(plan);
    let persisted_accessor = plan.persist.as_ref().map(|persist| {
        let (path, declaration) = (&persist.path, &persist.function);
        quote!(fn #persisted() -> &'static #path::Function #declaration)
    });
    let items = quote! {
        #[inline]
        fn __memo_site() -> &'static #private::Site #new_site
        fn #marker<#(#declared),*>() {}
        #persisted_accessor
    };
    (anchor, items)
}

impl Handle<'_> {
    fn call(&self, purpose: Purpose) -> TokenStream {
        let (name, parameters) = (self.name, &self.parameters);
        let forwarded = self.plan.arguments.iter().map(|argument| {
            let (cfg, name) = (&argument.cfg, &argument.name);
            quote!(#(#cfg)* #name)
        });
        let awaited = self.sig.asyncness.map(|_| quote!(.await));
        let sources = sources::declare_in_handle(self.plan).filter(|_| self.plan.batch.is_none());
        let body = Body {
            before: TokenStream::new(),
            inside: quote!(#sources #name::uncached::<#(#parameters),*>(#(#forwarded),*) #awaited),
        };
        call::call(self.plan, &self.anchor, purpose, &body)
    }

    /// `with_status` and `refresh`, which take all the arguments.
    fn other_calls(&self) -> TokenStream {
        let Function { vis, output, .. } = &self.plan.function;
        let Signature {
            asyncness,
            ident,
            generics,
            inputs,
            ..
        } = &self.sig;
        let (bounds, parameters) = (&generics.where_clause, &self.parameters);
        let (runtime, errors) = (&self.plan.runtime, &self.change.errors);
        let [with_status, refresh] =
            [Purpose::ValueAndStatus, Purpose::Refresh].map(|purpose| self.call(purpose));
        let refresh = self.in_every_instantiation(refresh, Gives::OwnResult);
        let refreshed = self.change.returns(quote!(#output));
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
}

/// The function's own lint levels, since its body moves, and those that the handle needs.
fn lint_levels(Function { attrs, sig, .. }: &Function) -> TokenStream {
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
    let is_for_an_option = |argument: &&Argument| {
        let mut conditions = ["refresh_if", "tags"]
            .into_iter()
            .filter_map(|option| options.expr(option));
        argument.pattern.is_none() && conditions.any(|expr| may_mention(expr, &argument.name))
    };
    let uses = (arguments.iter().filter(is_for_an_option))
        .map(|Argument { cfg, name, .. }| quote!(#(#cfg)* let _ = &#name;));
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
