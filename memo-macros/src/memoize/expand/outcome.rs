//! What part of the function's result is kept, and what its waiters can share.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{GenericParam, Type, WherePredicate};

use crate::function::ParsedFunction;
use crate::memoize::borrowing;
use crate::memoize::plan::Plan;
use crate::memoize::storage::Storage;
use crate::options::Given;
use crate::syntax::{bare, type_name};
use crate::tokens::{blamed_on, flatten, has_impl_trait, has_word, locals};

pub fn outcome_of(
    Plan {
        private,
        function,
        options,
        storage,
        batch,
        ..
    }: &Plan,
) -> TokenStream {
    let [outcome, returns] = locals(["outcome", "returns"]);
    let whole = function.inferable_output();
    let output = match batch {
        Some(_) => quote!(#private::ItemResult<#whole>),
        None => whole.clone(),
    };
    let mut kind = match bare(&function.output) {
        Type::ImplTrait(_) => quote!(#private::Plain),
        _ => quote!({
            use #private::NotAResult as _;
            #returns.memo_outcome()
        }),
    };
    kind = borrowing::check_outcome(function, kind, private);
    let can_be_probed = can_be_probed(&function.output);
    let if_shareable = |method, kind| {
        quote!({
            use #private::NotAResult as _;
            #private::Returns::<fn(&()) -> #whole>(#private::PhantomData).#method(#kind)
        })
    };
    let needs_result = |given: &Given, kind, wanted| {
        let kind_at_option = blamed_on(&given.name, kind);
        quote!(#private::needs_result(#kind_at_option, #private::#wanted))
    };
    let (error_ttl, stale_if_error) = (options.get("error_ttl"), options.get("stale_if_error"));
    if let Some(given) = stale_if_error {
        kind = needs_result(given, kind, quote!(Fallible));
    }
    kind = match (error_ttl, stale_if_error) {
        (Some(given), None) => needs_result(given, kind, quote!(SharesErrors::<true>)),
        (Some(_), Some(_)) if can_be_probed => if_shareable(quote!(memo_keep), kind),
        // The probe cannot name this type, and such a function has always kept its errors.
        (Some(given), Some(_)) if has_impl_trait(&function.output) => {
            needs_result(given, kind, quote!(SharesErrors::<true>))
        }
        (None, _)
            if may_be_result(&function.output)
                && can_be_probed
                && !may_hide_a_lifetime(function) =>
        {
            if_shareable(quote!(memo_share), kind)
        }
        _ => kind,
    };
    let kind = match &function.sig.output {
        syn::ReturnType::Default => kind,
        _ => blamed_on(&function.output, kind),
    };
    let checked = match storage {
        Storage::PerThread(_) => quote!(#private::local_return(&#returns, #kind)),
        _ => quote!(#private::shared_return(&#returns, #kind)),
    };
    quote! {
        let #outcome = {
            let #returns = #private::Returns::<#output>(#private::PhantomData);
            #checked
        };
    }
}

/// Whether the return type may be a `Result`, by its spelling.
fn may_be_result(output: &Type) -> bool {
    const OTHERS: &str = "Option Vec String Arc Box HashMap BTreeMap bool char f32 f64 \
        u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize";
    match type_name(output) {
        Some(name) => !OTHERS.split(' ').any(|other| other == name),
        None => matches!(bare(output), Type::Macro(_)),
    }
}

/// Whether the runtime's probe can look at the return type. It sees elided lifetimes, and no others.
fn can_be_probed(output: &Type) -> bool {
    let words: Vec<_> = flatten(output).iter().map(TokenTree::to_string).collect();
    let is_named_lifetime =
        |pair: &[String]| pair[0] == "'" && !["static", "_"].contains(&&*pair[1]);
    !has_impl_trait(output) && !words.windows(2).any(is_named_lifetime)
}

/// Whether the return type may name a type that borrows, such as a parameter that is not `'static`.
/// The probe would pass it, and the function would then fail to compile.
fn may_hide_a_lifetime(ParsedFunction { sig, output, .. }: &ParsedFunction) -> bool {
    let clauses = || {
        sig.generics
            .where_clause
            .iter()
            .flat_map(|it| &it.predicates)
    };
    flatten(output).iter().any(|token| {
        let TokenTree::Ident(name) = token else {
            return false;
        };
        let declared = sig.generics.params.iter().find_map(|parameter| match parameter {
            GenericParam::Type(it) if it.ident == *name => Some(has_word(&it.bounds, "static")),
            _ => None,
        });
        let is_static_by_clause = clauses().any(|clause| {
            matches!(clause, WherePredicate::Type(it) if *name == it.bounded_ty.to_token_stream().to_string() && has_word(&it.bounds, "static"))
        });
        // The parameters of an `impl` are out of sight, and most have one letter.
        let may_be_parameter = name == "Self" || name.to_string().len() == 1;
        !is_static_by_clause && declared.map_or(may_be_parameter, |is_static| !is_static)
    })
}
