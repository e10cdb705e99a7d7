//! One parameter: the name that holds it whole, and the variables that the body sees.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, Expr, FnArg, Pat, PatType, Receiver, ReceiverKind, Result, Type, parse_quote,
};

use super::hints::Hints;
use crate::options::GivenOptions;
use crate::syntax::{cfgs, shared_reference, subpatterns, wrapped_in};
use crate::tokens::{hidden, may_mention};

pub enum InputKind {
    /// With the runtime's `Holding`.
    Reference(Ident),
    Arc,
}

pub struct ArgumentPlan {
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
    /// It is named in `within`.
    pub is_within: bool,
    /// How nested calls may recognise it.
    pub input: Option<InputKind>,
    /// Neither the body nor an option names it, and the compiler would say so.
    pub is_unused: bool,
    /// It was declared `mut`, and the expansion declares it again for the body.
    pub is_mut: bool,
    /// For the list of a batch: the type of its items.
    pub item: Option<Type>,
}

impl ArgumentPlan {
    /// Rewrites the parameter if it has no name for the whole value.
    pub fn new(
        position: usize,
        input: &mut FnArg,
        options: &GivenOptions,
        body: &TokenStream,
    ) -> Result<Self> {
        let parameter = match input {
            FnArg::Typed(parameter) => parameter,
            FnArg::Receiver(receiver) => return Ok(Self::of_receiver(receiver, options)),
        };
        let is_skipped = |name: &Ident| is_skipped(options, name);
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
            cfg: cfgs(&parameter.attrs),
            pattern: None,
            bindings,
            skipped,
            is_within: false,
            input: None,
            is_unused: false,
            is_mut: false,
            item: None,
        };
        argument.name_the_whole(parameter, options, body);
        Ok(argument)
    }

    /// Decides what the runtime does about a shared reference or an `Arc`.
    pub fn classify(&mut self, options: &GivenOptions, hints: &Hints) -> Result<()> {
        let reference = shared_reference(&self.ty);
        let is_named = |within: &&Ident| {
            self.bindings
                .iter()
                .any(|name| name.unraw() == within.unraw())
        };
        if let Some(within) = options.names("within").iter().find(is_named) {
            let problem = if self.skipped {
                "it is in `skip` too; remove one"
            } else if reference.is_none() || !self.bindings.contains(&self.name) {
                "it tells inputs apart by address; make the argument a plain `&` reference"
            } else {
                self.is_within = true;
                return Ok(());
            };
            return Err(Error::new(
                within.span(),
                format!("`within` cannot take `{within}`: {problem}"),
            ));
        }
        // These options show stored keys to the user's code, as the owned arguments.
        let is_shown = ["cache", "persist", "weigh", "on_evict", "batch"]
            .iter()
            .any(|option| options.has(option));
        let is_borrowed = reference.is_some_and(|reference| {
            (reference.lifetime.as_ref()).is_none_or(|lifetime| lifetime.ident != "static")
        });
        let holding = if hints.is_passed_down(&self.name) {
            "Always"
        } else {
            "Sometimes"
        };
        let is_arc = wrapped_in(&self.ty, &["Arc"]).is_some();
        self.input = match is_borrowed {
            _ if is_shown => None,
            true => Some(InputKind::Reference(Ident::new(holding, Span::call_site()))),
            false => (is_arc && hints.may_recurse).then_some(InputKind::Arc),
        };
        Ok(())
    }

    fn of_receiver(receiver: &Receiver, options: &GivenOptions) -> Self {
        let name = Ident::new("self", receiver.self_token.span);
        Self {
            label: "self".into(),
            ty: match &receiver.kind {
                ReceiverKind::Reference(_, _, mutability) => parse_quote!(&#mutability Self),
                ReceiverKind::Typed(_, ty) => (**ty).clone(),
                _ => parse_quote!(Self),
            },
            written: receiver.to_token_stream(),
            cfg: cfgs(&receiver.attrs),
            pattern: None,
            bindings: vec![name.clone()],
            skipped: is_skipped(options, &name),
            is_within: false,
            input: None,
            is_unused: false,
            is_mut: false,
            item: None,
            name,
        }
    }

    /// Takes the parameter's own name, or gives it this argument's if it needs one.
    fn name_the_whole(
        &mut self,
        parameter: &mut PatType,
        options: &GivenOptions,
        body: &TokenStream,
    ) {
        let is_declared_again = options.has("batch") || options.has("background");
        let needed_whole =
            is_declared_again || options.has("handle") || !(self.skipped || options.has("key"));
        match &mut *parameter.pat {
            Pat::Ident(simple) if simple.by_ref.is_none() && simple.subpat.is_none() => {
                let name = &simple.ident;
                let is_used = per_call(options).any(|expr| may_mention(expr, name))
                    || (!options.has("handle") && may_mention(body, name));
                self.is_unused =
                    !is_used && !name.to_string().starts_with('_') && parameter.attrs.is_empty();
                // Lints object to a use of `_unused`, unless a macro wrote it.
                if name.to_string().starts_with('_') && !is_used {
                    simple
                        .ident
                        .set_span(Span::mixed_site().located_at(simple.ident.span()));
                    self.bindings = vec![simple.ident.clone()];
                }
                self.name = simple.ident.clone();
                if is_declared_again && !options.has("handle") {
                    self.is_mut = simple.mutability.take().is_some();
                }
            }
            pattern if needed_whole || self.bindings.is_empty() => {
                let name = &self.name;
                let original = std::mem::replace(pattern, parse_quote!(#name));
                match self.bindings.is_empty() {
                    true => self.bindings.push(name.clone()),
                    false => self.pattern = Some(original),
                }
            }
            _ => {}
        }
    }
}

fn is_skipped(options: &GivenOptions, name: &Ident) -> bool {
    let skips = options.names("skip");
    skips.iter().any(|skip| skip.unraw() == name.unraw())
}

/// The expressions that see the arguments.
fn per_call(options: &GivenOptions) -> impl Iterator<Item = &Expr> {
    ["key", "bypass_if", "refresh_if", "cache", "tags"]
        .into_iter()
        .filter_map(|name| options.expr(name))
}

fn collect_bindings(pattern: &Pat, bindings: &mut Vec<Ident>) {
    if let Pat::Ident(binding) = pattern {
        bindings.push(binding.ident.clone());
    }
    for inner in subpatterns(pattern) {
        collect_bindings(inner, bindings);
    }
}
