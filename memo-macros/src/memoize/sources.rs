//! What a function depends on by its attribute: its `tags`, and under `persist` its path arguments.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Expr, GenericParam, Signature, WherePredicate};

use super::argument::Argument;
use super::call::pattern_copies;
use super::plan::Plan;
use crate::syntax::ungrouped;
use crate::tokens::{blame, ends, flatten, hidden};

/// Statements that make the running call depend on them.
pub fn declare(plan: &Plan) -> TokenStream {
    let mut statements = paths(plan);
    statements.extend(plan.options.expr("tags").map(|expr| tags(plan, expr)));
    statements
}

/// The same where the patterns of the signature have not been matched.
pub fn declare_in_handle(plan: &Plan) -> Option<TokenStream> {
    let copies = (plan.options.expr("tags")).map(|expr| pattern_copies(plan, expr));
    let statements = declare(plan);
    (!statements.is_empty()).then(|| quote!({ #copies #statements }))
}

fn tags(Plan { runtime, .. }: &Plan, expr: &Expr) -> TokenStream {
    let one = |tag: &Expr| quote_spanned!(blame(ends(tag).0)=> #runtime::depends_on(&(#tag)););
    match ungrouped(expr) {
        // One at a time, so that their types may differ.
        Expr::Array(list) => list.elems.iter().map(one).collect(),
        Expr::Lit(_) => one(expr),
        Expr::Macro(call) if call.mac.path.is_ident("format") => one(expr),
        _ => {
            let tag = hidden("__memo_tag");
            quote_spanned!(blame(ends(expr).0)=> for #tag in #expr { #runtime::depends_on(#tag); })
        }
    }
}

fn paths(plan: &Plan) -> TokenStream {
    let Some(persist) = &plan.persist else {
        return TokenStream::new();
    };
    let untracked = plan.options.names("untracked");
    let is_tracked = |argument: &&Argument| {
        let name = &argument.name;
        !argument.skipped
            && argument.bindings == [name.clone()]
            && !untracked.iter().any(|other| other.unraw() == name.unraw())
    };
    let (path, runtime) = (&persist.path, &plan.runtime);
    let declare = |argument: &Argument| {
        let (cfg, name) = (&argument.cfg, &argument.name);
        match is_generic_path(argument, &plan.function.sig) {
            true => quote!(#(#cfg)* #runtime::depends_on_file(&#name);),
            false => quote!(#(#cfg)* {
                use #path::NotAPath as _;
                #path::Argument(&#name).memo_depend_on_files();
            }),
        }
    };
    plan.arguments
        .iter()
        .filter(is_tracked)
        .map(declare)
        .collect()
}

/// Whether the argument's type is known only to be `AsRef<Path>`.
fn is_generic_path(argument: &Argument, sig: &Signature) -> bool {
    let words = |tokens: &dyn ToTokens| -> Vec<String> {
        flatten(tokens.to_token_stream())
            .iter()
            .map(ToString::to_string)
            .collect()
    };
    let is_path_bound = |words: Vec<String>| {
        let mut after = words.iter().skip_while(|word| *word != "AsRef");
        after
            .find(|word| ["Path", ">"].contains(&word.as_str()))
            .is_some_and(|word| word == "Path")
    };
    let mut ty = words(&argument.ty);
    ty.retain(|word| word != "&");
    let declared = sig.generics.params.iter().any(|parameter| {
        matches!(parameter, GenericParam::Type(it) if words(&it.ident) == ty && is_path_bound(words(&it.bounds)))
    });
    let mut clauses = sig
        .generics
        .where_clause
        .iter()
        .flat_map(|it| &it.predicates);
    declared
        || clauses.any(|clause| {
            matches!(clause, WherePredicate::Type(it) if words(&it.bounded_ty) == ty && is_path_bound(words(&it.bounds)))
        })
        || (ty.first().is_some_and(|word| word == "impl") && is_path_bound(ty))
}
