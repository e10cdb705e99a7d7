//! The user's body, as the closure or future that a miss runs.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Attribute;

use super::sources;
use crate::function::Mode;
use crate::memoize::plan::Plan;
use crate::tokens::may_mention;

/// What runs on a miss.
pub struct Body {
    /// Statements before the closure or `async` block.
    pub before: TokenStream,
    pub inside: TokenStream,
}

impl Body {
    pub fn as_written(plan: &Plan) -> Self {
        let patterns = plan.arguments.iter().filter_map(|argument| {
            let (cfg, name, pattern) = (&argument.cfg, &argument.name, argument.pattern.as_ref()?);
            Some(quote!(#(#cfg)* let #pattern = #name;))
        });
        let is_mentioned = |name| may_mention(&plan.function.body, name);
        // Captures drop in the order of their first mention, and arguments drop last to first. A returned
        // future captures only what it did before.
        let returns_future = matches!(plan.function.mode, Mode::ReturnsFuture(_));
        let captures = plan.arguments.iter().rev().flat_map(|argument| {
            let cfg = &argument.cfg;
            let captured = argument
                .bindings
                .iter()
                .rev()
                .filter(|name| !returns_future || is_mentioned(name));
            captured.map(move |name| quote!(#(#cfg)* let _ = &#name;))
        });
        // The key uses every argument, so a stand-in raises the warning that an unused one is due.
        let is_inert = |attr: &Attribute| {
            [
                "doc", "inline", "must_use", "allow", "expect", "warn", "deny",
            ]
            .iter()
            .any(|name| attr.path().is_ident(name))
        };
        let unused = plan
            .arguments
            .iter()
            .filter(|argument| argument.is_unused && plan.function.attrs.iter().all(is_inert))
            .map(|argument| &argument.name);
        // The label keeps lints from calling the braces unneeded.
        let (block, sources) = (
            &plan.function.body,
            plan.batch.is_none().then(|| sources::declare(plan)),
        );
        Self {
            before: patterns.collect(),
            inside: quote!(#(#captures)* #({ let #unused = (); })* #sources '__memo_body: #block),
        }
    }
}

/// What runs `inside` as the function's body.
pub fn closure_or_future(
    plan: &Plan,
    capture: Option<TokenStream>,
    inside: &TokenStream,
) -> TokenStream {
    let output = plan.function.inferable_output();
    if !plan.function.is_async() {
        return quote!(#capture || -> #output { #inside });
    }
    let declare_output = plan.function.declare_output();
    quote!(async #capture { #declare_output #inside })
}
