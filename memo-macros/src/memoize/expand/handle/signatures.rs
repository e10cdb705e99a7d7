//! What the handle's functions have in common.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::{FnArg, GenericParam, Pat, Signature};

use crate::memoize::argument::ArgumentPlan;
use crate::memoize::expand::engine::{Locator, new_site};
use crate::memoize::plan::Plan;
use crate::syntax::type_name;
use crate::tokens::{locals, may_mention, with_static_lifetimes};

pub struct HandlePlan<'a> {
    pub plan: &'a Plan<'a>,
    pub name: &'a Ident,
    /// The function's signature, as its callers see it.
    pub sig: Signature,
    /// The names of its type and const parameters.
    pub parameters: Vec<&'a Ident>,
    pub value_type: TokenStream,
    pub locator: Locator,
}

impl<'a> HandlePlan<'a> {
    /// Also gives the private functions through which all others find one cache.
    pub fn new(plan: &'a Plan, name: &'a Ident) -> (Self, TokenStream) {
        let (locator, accessors) = locator(plan, name);
        let parameters = type_parameters(&plan.function.sig.generics).1;
        let handle = Self {
            plan,
            name,
            sig: without_mut(&plan.function.sig),
            value_type: value_type(plan, &parameters),
            parameters,
            locator,
        };
        (handle, accessors)
    }

    /// The function's parameters, with one item in place of a batch's list.
    pub fn inputs_for_one_key(&self) -> impl Iterator<Item = (FnArg, &ArgumentPlan)> {
        let inputs = self.sig.inputs.iter().cloned().zip(&self.plan.arguments);
        inputs.map(|(mut input, argument)| {
            if let (FnArg::Typed(parameter), Some(item)) = (&mut input, &argument.item) {
                *parameter.ty = item.clone();
            }
            (input, argument)
        })
    }

    pub fn names_a_parameter(&self, code: impl ToTokens) -> bool {
        self.parameters.iter().any(|name| may_mention(&code, name))
    }

    /// What precedes `fn` in a control that changes the cache. Under `persist` it reaches the store,
    /// so it can fail, and waits as the function does.
    pub fn change_prefix(&self) -> TokenStream {
        let (errors, vis) = (self.errors_section(), &self.plan.function.vis);
        let waits = self.waits_for_store().then(|| quote!(async));
        quote!(#errors #vis #waits)
    }

    pub fn errors_section(&self) -> Option<TokenStream> {
        self.plan.persist.as_ref().map(|_| {
            quote! {
                ///
                /// # Errors
                ///
                /// The store failed. This process's memory has changed all the same.
            }
        })
    }

    pub fn change_output(&self, ty: TokenStream) -> TokenStream {
        let runtime = &self.plan.runtime;
        match self.plan.persist {
            Some(_) => quote!(::core::result::Result<#ty, #runtime::store::Error>),
            None => ty,
        }
    }

    /// Under `persist` the change is a future, which no longer borrows the key.
    pub fn complete(&self, change: TokenStream) -> TokenStream {
        let Some(persist) = &self.plan.persist else {
            return change;
        };
        let (path, [future]) = (&persist.path, locals(["future"]));
        match self.waits_for_store() {
            true => quote!(let #future = #change; #future.await),
            false => quote!(#path::block(#change)),
        }
    }

    fn waits_for_store(&self) -> bool {
        self.plan.persist.is_some() && self.sig.asyncness.is_some()
    }
}

/// The arguments of a call that passes these on.
pub fn forward<'a>(arguments: impl IntoIterator<Item = &'a ArgumentPlan>) -> TokenStream {
    let pass = |ArgumentPlan { cfg, name, .. }: &ArgumentPlan| quote!(#(#cfg)* #name,);
    arguments.into_iter().map(pass).collect()
}

fn locator(plan: &Plan, name: &Ident) -> (Locator, TokenStream) {
    let (sig, private) = (&plan.function.sig, &plan.private);
    let (declared, passed) = type_parameters(&sig.generics);
    // The runtime reads the function's name out of these two.
    let [marker, persisted] = ["marker", "persisted"]
        .map(|role| format_ident!("__memo_{role}_{}", sig.ident, span = Span::call_site()));
    let locator = Locator {
        site: quote!(#name::__memo_site()),
        marker: quote!(#name::#marker::<#(#passed),*>),
        persisted: (plan.persist.as_ref()).map(|_| quote!(#name::#persisted())),
    };
    let new_site = new_site(plan);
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
    (locator, items)
}

/// The `Ok` type of a `Result`, or else the whole return type.
fn value_type(
    Plan {
        function,
        private,
        batch,
        ..
    }: &Plan,
    parameters: &[&Ident],
) -> TokenStream {
    // An error type may borrow from the arguments, which a constant cannot name.
    let output = with_static_lifetimes(function.output.to_token_stream());
    if batch.is_some() {
        return quote!(::core::option::Option<<#output as #private::BatchResult>::Value>);
    }
    if !parameters.iter().any(|name| may_mention(&output, name)) {
        return quote!(<#output as #private::HandleValue<{
            use #private::NotAResult as _;
            #private::Returns::<#output>::MEMO_IS_RESULT
        }>>::Value);
    }
    // A constant cannot depend on a type parameter. If the spelling misleads, compiling fails.
    match type_name(&function.output) {
        Some(name) if name.ends_with("Result") => {
            quote!(<#output as #private::HandleValue<true>>::Value)
        }
        _ => output,
    }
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
