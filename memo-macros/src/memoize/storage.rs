//! Which cache the function uses, and the builder calls that set it up.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, Result};

use super::argument::ArgumentPlan;
use super::hints::Hints;
use crate::duration;
use crate::options::GivenOptions;
use crate::syntax::{shared_reference, ungrouped};
use crate::tokens::{blame, ends, hidden, may_mention};

/// Whose cache it is.
pub enum Storage {
    /// The function's own. Holds the function that sets it up.
    Shared(TokenStream),
    PerThread(TokenStream),
    /// One for each list of the references in `within`.
    Within(TokenStream),
    /// The user's. `detach` is set if the body needs what the expression borrows.
    Given {
        cache: Expr,
        configure: TokenStream,
        detach: bool,
    },
}

pub fn storage(
    options: &GivenOptions,
    arguments: &[ArgumentPlan],
    hints: &Hints,
    runtime: &TokenStream,
) -> Result<Storage> {
    options.string("name")?;
    let mut calls = TokenStream::new();
    let mut call = |option: &str, method: &str, arguments: TokenStream| {
        if let Some(given) = options.get(option) {
            let method = Ident::new(method, blame(given.name.span()));
            calls.extend(quote!(.#method(#arguments)));
        }
    };
    for option in [
        "capacity",
        "unbounded",
        "cache_if",
        "valid_if",
        "on_evict",
        "name",
        "max_batch",
    ] {
        call(option, option, options.expr(option).to_token_stream());
    }
    if let Some(part) = options.expr("jitter") {
        call(
            "jitter",
            "jitter",
            quote!(::core::primitive::f64::from(#part)),
        );
    }
    let (limit, weigh) = (options.expr("max_weight"), options.expr("weigh"));
    call("max_weight", "max_weight", quote!(#limit, #weigh));
    if let Some(policy) = options.expr("policy") {
        call("policy", "policy", policy_path(policy, runtime)?);
    }
    for option in [
        "ttl",
        "idle",
        "refresh_after",
        "stale_if_error",
        "error_ttl",
        "max_wait",
        "gather",
    ] {
        let Some(time) = options.expr(option) else {
            continue;
        };
        let method = match ungrouped(time) {
            Expr::Closure(_) if option == "ttl" => "ttl_with",
            Expr::Closure(_) if option == "refresh_after" => "refresh_after_with",
            Expr::Closure(_) => {
                return Err(Error::new_spanned(
                    time,
                    format!(
                        "only `ttl` and `refresh_after` can depend on the value; give `{option}` a duration"
                    ),
                ));
            }
            _ => option,
        };
        call(option, method, duration::expand(time)?);
    }
    if hints.recurses_in_tasks {
        calls.extend(quote!(.__recurses_in_tasks()));
    }
    if hints.is_split {
        calls.extend(quote!(.__split()));
    }
    if ["handle", "persist", "refresh_if", "valid_if"]
        .iter()
        .any(|option| options.has(option))
    {
        calls.extend(quote!(.__changeable()));
    }
    if options.has("untracked") && options.names("untracked").is_empty() {
        calls.extend(quote!(.untracked()));
    }
    let builder = hidden("__memo_builder");
    let configure = if calls.is_empty() {
        quote!(::core::convert::identity)
    } else {
        quote!(|#builder| #builder #calls)
    };
    if let Some(cache) = options.expr("cache") {
        let detach = arguments.iter().any(|argument| {
            shared_reference(&argument.ty).is_none()
                && argument
                    .bindings
                    .iter()
                    .any(|name| may_mention(cache, name))
        });
        return Ok(Storage::Given {
            cache: cache.clone(),
            configure,
            detach,
        });
    }
    Ok(if options.has("thread_local") {
        Storage::PerThread(configure)
    } else if options.has("within") {
        Storage::Within(configure)
    } else {
        Storage::Shared(configure)
    })
}

fn policy_path(policy: &Expr, runtime: &TokenStream) -> Result<TokenStream> {
    let span = blame(ends(policy).0);
    match policy
        .to_token_stream()
        .to_string()
        .trim_matches('"')
        .to_lowercase()
        .as_str()
    {
        "lru" => Ok(quote_spanned!(span=> #runtime::Policy::Lru)),
        "adaptive" => Ok(quote_spanned!(span=> #runtime::Policy::Adaptive)),
        _ => Err(Error::new_spanned(
            policy,
            "write `policy = lru`, or remove the option for the adaptive default",
        )),
    }
}
