//! What a function depends on by its attribute: its `tags`, and under `persist` its path arguments.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Expr, Signature, Token, Type, TypeParamBound, WherePredicate};

use crate::memoize::argument::ArgumentPlan;
use crate::memoize::plan::Plan;
use crate::syntax::{bare, type_name, ungrouped, wrapped_in};
use crate::tokens::{blame, ends, has_word, hidden};

/// Statements that make the running call depend on them.
pub fn declare(plan: &Plan) -> TokenStream {
    let mut statements = paths(plan);
    statements.extend(plan.options.expr("tags").map(|expr| tags(plan, expr)));
    statements
}

/// The same where the patterns of the signature have not been matched.
pub fn declare_in_handle(plan: &Plan) -> Option<TokenStream> {
    let copies = (plan.options.expr("tags")).map(|expr| plan.pattern_copies(expr));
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
    let is_tracked = |argument: &&ArgumentPlan| {
        let name = &argument.name;
        !argument.skipped
            && argument.bindings == [name.clone()]
            && !untracked.iter().any(|other| other.unraw() == name.unraw())
    };
    let (path, runtime) = (&persist.path, &plan.runtime);
    let declare = |argument: &ArgumentPlan| {
        let (cfg, name) = (&argument.cfg, &argument.name);
        match generic_paths(&argument.ty, &plan.function.sig) {
            Some(PathCount::One) => quote!(#(#cfg)* #runtime::depends_on_file(&#name);),
            Some(PathCount::Many) => {
                quote!(#(#cfg)* #name.iter().for_each(#runtime::depends_on_file);)
            }
            None => quote!(#(#cfg)* {
                use #path::NotAPath as _;
                #path::MaybePath(&#name).memo_depend_on_files();
            }),
        }
    };
    plan.arguments
        .iter()
        .filter(is_tracked)
        .map(declare)
        .collect()
}

enum PathCount {
    One,
    Many,
}

/// For a type that holds paths which are known only to be `AsRef<Path>`.
fn generic_paths(ty: &Type, sig: &Signature) -> Option<PathCount> {
    let many =
        |item| matches!(generic_paths(item, sig), Some(PathCount::One)).then_some(PathCount::Many);
    match bare(ty) {
        Type::Reference(reference) => generic_paths(&reference.elem, sig),
        Type::Slice(slice) => many(&slice.elem),
        Type::Array(array) => many(&array.elem),
        Type::ImplTrait(it) => is_path_bound(&it.bounds).then_some(PathCount::One),
        _ => match wrapped_in(ty, &["Vec", "Option"]) {
            Some(item) => many(item),
            None => is_path_parameter(&type_name(ty)?, sig).then_some(PathCount::One),
        },
    }
}

fn is_path_bound(bounds: &Punctuated<TypeParamBound, Token![+]>) -> bool {
    (bounds.iter()).any(|bound| has_word(bound, "AsRef") && has_word(bound, "Path"))
}

fn is_path_parameter(name: &str, sig: &Signature) -> bool {
    let mut clauses = (sig.generics.where_clause.iter()).flat_map(|it| &it.predicates);
    (sig.generics.type_params()).any(|it| it.ident == name && is_path_bound(&it.bounds))
        || clauses.any(|clause| match clause {
            WherePredicate::Type(it) => {
                it.bounded_ty.to_token_stream().to_string() == name && is_path_bound(&it.bounds)
            }
            _ => false,
        })
}
