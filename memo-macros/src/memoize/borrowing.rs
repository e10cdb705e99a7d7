//! Return types that borrow. The compiler would refuse them with a lifetime error that names no cure.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Error, Result, Type};

use crate::function::ParsedFunction;
use crate::syntax::{bare, wrapped_in};
use crate::tokens::{blamed_on, flatten, has_word, with_static_lifetimes};

/// Refuses a type that borrows and is sure to be kept.
pub fn refuse(kept: &Type) -> Result<()> {
    if has_lifetime(kept) {
        return Err(Error::new_spanned(
            kept,
            "a kept value outlives the call, so it cannot borrow; return an owned value, an `Arc`, or the type with `'static` for its lifetime",
        ));
    }
    Ok(())
}

/// Refuses `Result<Help<'a>, E>`, whatever `Help` is.
pub fn check_ok_type(function: &ParsedFunction) -> Result<()> {
    match wrapped_in(&function.output, &["Result"]) {
        Some(value) if surely_borrows(value, function) => refuse(value),
        _ => Ok(()),
    }
}

/// `Help<'a>` may be an alias of a `Result` whose error borrows, which only the compiler can tell.
pub fn check_outcome(
    function: &ParsedFunction,
    outcome: TokenStream,
    private: &TokenStream,
) -> TokenStream {
    if !surely_borrows(&function.output, function) {
        return outcome;
    }
    let outcome = blamed_on(&function.output, outcome);
    quote!(#private::only_an_error_borrows(#outcome))
}

/// An associated type need not use its lifetime, and a bound may make that lifetime `'static`.
fn surely_borrows(ty: &Type, function: &ParsedFunction) -> bool {
    let generics = &function.sig.generics;
    let bounds = &generics.where_clause;
    matches!(bare(ty), Type::Path(_))
        && has_lifetime(ty)
        && !["Self", "as"].iter().any(|word| has_word(ty, word))
        && !has_word(quote!(#generics #bounds), "static")
}

fn has_lifetime(ty: &Type) -> bool {
    let lexemes = |ty| {
        flatten(ty)
            .iter()
            .filter(|token| !matches!(token, TokenTree::Group(_)))
            .map(TokenTree::to_string)
            .collect::<Vec<_>>()
    };
    lexemes(with_static_lifetimes(ty.to_token_stream())) != lexemes(ty.to_token_stream())
}
