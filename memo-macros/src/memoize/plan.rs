//! Checks the options against the function, and works out all that the expansion needs.

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::{Error, Result, Safety, Type};

use super::argument::ArgumentPlan;
use super::batch::BatchPlan;
use super::grammar;
use super::hints::Hints;
use super::key::KeyPlan;
use super::persist::{Persist, refuse_static_references};
use super::storage::{Storage, storage};
use super::{background, borrowing};
use crate::function::{Mode, ParsedFunction};
use crate::options::{GivenOptions, nearest};
use crate::syntax::{bare, plain_name, root, type_name, wrapped_in};
use crate::tokens::{blame, find_use, has_impl_trait, locals, may_mention};

pub struct Plan<'a> {
    pub options: &'a GivenOptions,
    /// Its signature names each argument that is needed whole.
    pub function: ParsedFunction,
    pub original: syn::Signature,
    pub arguments: Vec<ArgumentPlan>,
    pub key: KeyPlan,
    pub batch: Option<BatchPlan>,
    pub storage: Storage,
    /// See [`Hints::recurses`].
    pub recurses: bool,
    pub persist: Option<Persist>,
    pub handle: Option<Ident>,
    pub runtime: TokenStream,
    pub private: TokenStream,
}

impl<'a> Plan<'a> {
    pub fn new(options: &'a GivenOptions, mut function: ParsedFunction) -> Result<Self> {
        grammar::check(options)?;
        let runtime = options.runtime()?;
        let private = quote!(#runtime::__private);
        let original = function.sig.clone();
        let body = function.body.stream();
        let mut arguments = (function.sig.inputs.iter_mut().enumerate())
            .map(|(position, input)| ArgumentPlan::new(position, input, options, &body))
            .collect::<Result<Vec<_>>>()?;
        check_names(options, &arguments)?;
        let mut batch = BatchPlan::new(options, &mut arguments, &private)?;
        if batch.is_some() {
            super::batch::check_output(&function.output)?;
        }
        background::check(options, &function, &arguments)?;
        let hints = Hints::new(&function);
        for argument in &mut arguments {
            argument.classify(options, &hints)?;
        }
        surely_kept(&function.output).map_or(Ok(()), borrowing::refuse)?;
        borrowing::check_ok_type(&function)?;

        let (key, others) = keys(options, &arguments, &private)?;
        if let Some(batch) = batch.as_mut().filter(|batch| batch.may_gather(options)) {
            batch.others = others;
        }
        let storage = storage(options, &arguments, &hints, &runtime)?;
        let persist = Persist::new(options, &private)?;
        if persist.is_some() {
            let keyed = arguments
                .iter()
                .filter(|argument| !argument.skipped && !options.has("key"));
            let mut types = keyed
                .map(|argument| &argument.ty)
                .chain(surely_kept(&function.output));
            types.try_for_each(refuse_static_references)?;
        }
        let handle = handle_name(options, &function, &arguments)?;
        Ok(Self {
            options,
            function,
            original,
            arguments,
            key,
            batch,
            storage,
            recurses: hints.recurses,
            persist,
            handle,
            runtime,
            private,
        })
    }

    /// A statement that evaluates the option's condition, and the variable that it declares.
    pub fn condition(&self, option: &str) -> Option<(TokenStream, Ident)> {
        let condition = self.options.expr(option)?;
        let (copies, [holds]) = (self.pattern_copies(condition), locals(["holds"]));
        let declare = quote!(let #holds: ::core::primitive::bool = { #copies #condition };);
        Some((declare, holds))
    }

    /// Binds the variables of those patterns that left the signature and that the expression uses.
    pub fn pattern_copies(&self, expr: &syn::Expr) -> TokenStream {
        let used = self
            .arguments
            .iter()
            .filter(|argument| argument.bindings.iter().any(|name| may_mention(expr, name)));
        used.filter_map(|argument| {
            let (name, pattern) = (&argument.name, argument.pattern.as_ref()?);
            Some(quote! {
                #[allow(unused_variables, unused_mut)]
                let #pattern = ::core::clone::Clone::clone(&#name);
            })
        })
        .collect()
    }
}

/// The key, and under `batch` the same without the item.
fn keys(
    options: &GivenOptions,
    arguments: &[ArgumentPlan],
    private: &TokenStream,
) -> Result<(KeyPlan, Option<KeyPlan>)> {
    let list = arguments.iter().find(|argument| argument.item.is_some());
    match (options.expr("key"), list) {
        (Some(key), Some(list)) => {
            let [key, others] = KeyPlan::of_batch_option(key, list, arguments, private)?;
            return Ok((key, Some(others)));
        }
        (Some(key), None) => return Ok((KeyPlan::of_option(key, arguments, private)?, None)),
        (None, _) => {}
    }
    let cache_is_per_instance =
        (options.expr("cache").and_then(root)).is_some_and(|root| root == "self");
    let keyed = arguments.iter().filter(|argument| {
        !(argument.skipped
            || argument.is_within
            || argument.name == "self" && cache_is_per_instance)
    });
    let others = keyed.clone().filter(|argument| argument.item.is_none());
    let others = list.map(|_| KeyPlan::of_arguments(others, private));
    Ok((KeyPlan::of_arguments(keyed, private)?, others.transpose()?))
}

fn check_names(options: &GivenOptions, arguments: &[ArgumentPlan]) -> Result<()> {
    let bindings = || arguments.iter().flat_map(|argument| &argument.bindings);
    let names: Vec<_> = bindings()
        .map(|binding| binding.unraw().to_string())
        .collect();
    for skip in ["skip", "within", "untracked"]
        .map(|option| options.names(option))
        .concat()
    {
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
                "`{option}` is the same for all calls, so it cannot use `{used}`; only `key`, `tags`, `bypass_if`, `refresh_if` and `cache` see the arguments"
            );
            return Err(Error::new(used.span(), message));
        }
    }
    Ok(())
}

/// The part of a return type that its spelling shows to be kept. Any other name may be an alias of
/// `Result`, whose error is free to borrow.
fn surely_kept(output: &Type) -> Option<&Type> {
    if let Some(value) = wrapped_in(output, &["Result"]) {
        return surely_kept(value);
    }
    let is_kept = match type_name(output) {
        Some(name) => ["Option", "Cow", "Vec"].contains(&&*name),
        None => matches!(bare(output), Type::Reference(_) | Type::Tuple(_)),
    };
    is_kept.then_some(output)
}

fn handle_name(
    options: &GivenOptions,
    function: &ParsedFunction,
    arguments: &[ArgumentPlan],
) -> Result<Option<Ident>> {
    let Some(handle) = options.get("handle") else {
        return Ok(None);
    };
    let uses = |option, argument: &ArgumentPlan| {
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
    } else if arguments
        .iter()
        .any(|argument| argument.skipped && uses("tags", argument))
    {
        "`tags` uses an argument that the handle's `insert` would leave out; call `memo_core::depends_on` in the body"
    } else {
        let name = handle.value.as_ref().map_or(Some(&sig.ident), plain_name);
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
