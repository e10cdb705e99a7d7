//! Checks the options against the function, and works out all that the expansion needs.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Attribute, Error, Expr, FnArg, Pat, ReceiverKind, Result, Safety, Type, parse_quote};

use super::function::{Function, Mode, bare};
use super::grammar;
use super::key::{Key, borrows, has_impl_trait};
use super::tokens::{blame, ends, find_use, hidden, may_mention};
use crate::duration;
use crate::options::{Options, nearest, ungrouped};

pub struct Argument {
    /// The variable that holds the whole argument, unless `pattern` stays in the signature.
    pub name: Ident,
    /// What messages call it.
    pub label: String,
    pub ty: Type,
    /// Where errors point.
    pub written: TokenStream,
    pub cfg: Vec<Attribute>,
    /// A pattern that was taken out of the signature, to be matched on a miss.
    pub pattern: Option<Pat>,
    /// The variables that the body sees.
    pub bindings: Vec<Ident>,
    pub skipped: bool,
}

/// Whose cache it is.
pub enum Storage {
    /// The function's own. Holds the function that sets it up.
    Shared(TokenStream),
    PerThread(TokenStream),
    /// The user's. `detach` is set if the body needs what the expression borrows.
    Given {
        cache: Expr,
        name: TokenStream,
        detach: bool,
    },
}

pub struct Plan<'a> {
    pub options: &'a Options,
    /// Its signature names each argument that is needed whole.
    pub function: Function,
    pub original: syn::Signature,
    pub arguments: Vec<Argument>,
    pub key: Key,
    pub storage: Storage,
    pub handle: Option<Ident>,
    pub runtime: TokenStream,
    pub private: TokenStream,
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a Options, mut function: Function) -> Result<Self> {
        grammar::check(options)?;
        let runtime = options.runtime()?;
        let private = quote!(#runtime::__private);
        let original = function.sig.clone();
        let body = function.body.stream();
        let arguments = (function.sig.inputs.iter_mut().enumerate())
            .map(|(position, input)| Argument::new(position, input, options, &body))
            .collect::<Result<Vec<_>>>()?;
        check_names(options, &arguments)?;
        check_output(&function.output)?;

        let cache_is_per_instance = options
            .expr("cache")
            .is_some_and(|cache| may_mention(cache, &self_ident()));
        let key = match options.expr("key") {
            Some(key) => Key::of_option(key, &arguments, &private)?,
            None => {
                let keyed = |argument: &&Argument| {
                    !(argument.skipped || argument.name == "self" && cache_is_per_instance)
                };
                Key::of_arguments(arguments.iter().filter(keyed), &private)?
            }
        };
        let storage = storage(options, &arguments, &runtime)?;
        let handle = handle_name(options, &function, &arguments)?;
        Ok(Self {
            options,
            function,
            original,
            arguments,
            key,
            storage,
            handle,
            runtime,
            private,
        })
    }
}

fn self_ident() -> Ident {
    Ident::new("self", Span::call_site())
}

impl Argument {
    /// Rewrites the parameter if it has no name for the whole value.
    fn new(
        position: usize,
        input: &mut FnArg,
        options: &Options,
        body: &TokenStream,
    ) -> Result<Self> {
        let is_skipped = |name: &Ident| {
            options
                .names("skip")
                .iter()
                .any(|skip| skip.unraw() == name.unraw())
        };
        let cfg = |attrs: &[Attribute]| {
            attrs
                .iter()
                .filter(|attr| attr.path().is_ident("cfg"))
                .cloned()
                .collect()
        };
        let parameter = match input {
            FnArg::Typed(parameter) => parameter,
            FnArg::Receiver(receiver) => {
                let name = Ident::new("self", receiver.self_token.span);
                let ty = match &receiver.kind {
                    ReceiverKind::Reference(_, _, mutability) => parse_quote!(&#mutability Self),
                    ReceiverKind::Typed(_, ty) => (**ty).clone(),
                    _ => parse_quote!(Self),
                };
                let (written, cfg) = (receiver.to_token_stream(), cfg(&receiver.attrs));
                let (bindings, skipped) = (vec![name.clone()], is_skipped(&name));
                return Ok(Self {
                    name,
                    label: "self".into(),
                    ty,
                    written,
                    cfg,
                    pattern: None,
                    bindings,
                    skipped,
                });
            }
        };
        let mut bindings = Vec::new();
        collect_bindings(&parameter.pat, &mut bindings);
        let skipped = bindings.iter().any(is_skipped);
        if let Some(kept) = bindings
            .iter()
            .find(|binding| skipped && !is_skipped(binding))
        {
            let message = format!(
                "part of this argument is skipped; add `{kept}` to `skip`, or name the rest with `key = ...`"
            );
            return Err(Error::new(kept.span(), message));
        }
        let label = bindings
            .iter()
            .map(Ident::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        let mut argument = Self {
            name: hidden(&format!("argument{position}")),
            label: if label.is_empty() {
                "_name".into()
            } else {
                label
            },
            ty: (*parameter.ty).clone(),
            written: parameter.ty.to_token_stream(),
            cfg: cfg(&parameter.attrs),
            pattern: None,
            bindings,
            skipped,
        };
        let needed_whole = options.has("handle") || !(skipped || options.has("key"));
        match &mut *parameter.pat {
            Pat::Ident(simple) if simple.by_ref.is_none() && simple.subpat.is_none() => {
                let name = &simple.ident;
                let is_used = per_call(options).any(|expr| may_mention(expr, name))
                    || (!options.has("handle") && may_mention(body, name));
                // Lints object to a use of `_unused`, unless a macro wrote it.
                if name.to_string().starts_with('_') && !is_used {
                    simple
                        .ident
                        .set_span(Span::mixed_site().located_at(simple.ident.span()));
                    argument.bindings = vec![simple.ident.clone()];
                }
                argument.name = simple.ident.clone();
            }
            pattern if needed_whole || argument.bindings.is_empty() => {
                let name = &argument.name;
                let original = std::mem::replace(pattern, parse_quote!(#name));
                match argument.bindings.is_empty() {
                    true => argument.bindings.push(name.clone()),
                    false => argument.pattern = Some(original),
                }
            }
            _ => {}
        }
        Ok(argument)
    }
}

/// The expressions that see the arguments.
fn per_call(options: &Options) -> impl Iterator<Item = &Expr> {
    ["key", "bypass_if", "cache"]
        .into_iter()
        .filter_map(|name| options.expr(name))
}

fn collect_bindings(pattern: &Pat, bindings: &mut Vec<Ident>) {
    let inner: Vec<&Pat> = match pattern {
        Pat::Ident(binding) => {
            bindings.push(binding.ident.clone());
            binding.subpat.iter().map(|(_, inner)| &**inner).collect()
        }
        Pat::Or(or) => or.cases.iter().take(1).collect(),
        Pat::Paren(paren) => vec![&paren.pat],
        Pat::Reference(reference) => vec![&reference.pat],
        Pat::Slice(slice) => slice.elems.iter().collect(),
        Pat::Struct(fields) => fields.fields.iter().map(|field| &*field.pat).collect(),
        Pat::Tuple(tuple) => tuple.elems.iter().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter().collect(),
        _ => Vec::new(),
    };
    inner
        .into_iter()
        .for_each(|inner| collect_bindings(inner, bindings));
}

fn check_names(options: &Options, arguments: &[Argument]) -> Result<()> {
    let bindings = || arguments.iter().flat_map(|argument| &argument.bindings);
    let names: Vec<_> = bindings()
        .map(|binding| binding.unraw().to_string())
        .collect();
    for skip in options.names("skip") {
        let typed = skip.unraw().to_string();
        if !names.contains(&typed) {
            let advice = nearest(&typed, names.iter().map(String::as_str))
                .map_or("remove it".into(), |name| format!("did you mean `{name}`?"));
            return Err(Error::new(
                skip.span(),
                format!("the function has no argument `{skip}`; {advice}"),
            ));
        }
    }
    for option in grammar::evaluated_once() {
        if let Some(used) = options
            .expr(option)
            .and_then(|expr| bindings().find_map(|name| find_use(expr, name)))
        {
            let message = format!(
                "`{option}` is the same for all calls, so it cannot use `{used}`; only `key`, `bypass_if` and `cache` see the arguments"
            );
            return Err(Error::new(used.span(), message));
        }
    }
    Ok(())
}

fn check_output(output: &Type) -> Result<()> {
    match bare(output) {
        Type::Reference(_) if borrows(output) => Err(Error::new_spanned(
            output,
            "a kept value outlives the call, so it cannot borrow; return an owned value or an `Arc`",
        )),
        _ => Ok(()),
    }
}

fn storage(options: &Options, arguments: &[Argument], runtime: &TokenStream) -> Result<Storage> {
    let name = options.string("name")?;
    if let Some(cache) = options.expr("cache") {
        let detach = arguments.iter().any(|argument| {
            let shared = matches!(bare(&argument.ty), Type::Reference(reference) if reference.mutability.is_none());
            !shared && argument.bindings.iter().any(|name| may_mention(cache, name))
        });
        let name = name.map_or(
            quote!(::core::option::Option::None),
            |name| quote!(::core::option::Option::Some(#name)),
        );
        return Ok(Storage::Given {
            cache: cache.clone(),
            name,
            detach,
        });
    }

    let mut calls = TokenStream::new();
    let mut call = |option: &str, method: &str, arguments: TokenStream| {
        if let Some(given) = options.get(option) {
            let method = Ident::new(method, blame(given.name.span()));
            calls.extend(quote!(.#method(#arguments)));
        }
    };
    for option in ["capacity", "unbounded", "on_evict", "name"] {
        call(option, option, options.expr(option).to_token_stream());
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
    ] {
        let Some(time) = options.expr(option) else {
            continue;
        };
        let method = match ungrouped(time) {
            Expr::Closure(_) if option == "ttl" => "ttl_with",
            Expr::Closure(_) => {
                return Err(Error::new_spanned(
                    time,
                    format!("only `ttl` can depend on the value; give `{option}` a duration"),
                ));
            }
            _ => option,
        };
        call(option, method, duration::expand(time)?);
    }
    let builder = hidden("__memo_builder");
    let configure = if calls.is_empty() {
        quote!(::core::convert::identity)
    } else {
        quote!(|#builder| #builder #calls)
    };
    Ok(if options.has("thread_local") {
        Storage::PerThread(configure)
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

fn handle_name(
    options: &Options,
    function: &Function,
    arguments: &[Argument],
) -> Result<Option<Ident>> {
    let Some(handle) = options.get("handle") else {
        return Ok(None);
    };
    let uses = |option, argument: &Argument| {
        options.expr(option).is_some_and(|expr| {
            argument
                .bindings
                .iter()
                .any(|name| find_use(expr, name).is_some())
        })
    };
    let sig = &function.sig;
    let problem = if sig.receiver().is_some()
        || may_mention(sig, &Ident::new("Self", Span::call_site()))
    {
        "`handle` is for free functions; give a method a `Cache` with `cache = ...`, and control that"
    } else if matches!(function.mode, Mode::ReturnsFuture(_)) {
        "`handle` cannot name this future; write the function as an `async fn`"
    } else if has_impl_trait(&sig.inputs) || has_impl_trait(&sig.output) {
        "`handle` cannot name an `impl Trait`; write a type parameter or the type itself"
    } else if matches!(sig.safety, Safety::Unsafe(_)) {
        "`handle` cannot call an `unsafe fn`; give it a `Cache` with `cache = ...`, and control that"
    } else if arguments.iter().any(|argument| uses("cache", argument)) {
        "`cache` comes from an argument; remove `handle`, and control that `Cache` itself"
    } else if arguments
        .iter()
        .any(|argument| argument.skipped && uses("key", argument))
    {
        "`key` uses an argument that the handle would leave out; take it out of `skip`"
    } else {
        let name = match handle.value.as_ref().map(ungrouped) {
            None => Some(&sig.ident),
            Some(Expr::Path(path)) => path.path.get_ident(),
            Some(_) => None,
        };
        let Some(mut name) = name.cloned() else {
            return Err(Error::new_spanned(
                &handle.value,
                "write a name with no quotes, as in `handle = Fees`",
            ));
        };
        name.set_span(blame(name.span()));
        return Ok(Some(name));
    };
    Err(Error::new(handle.name.span(), problem))
}
