//! `background`: the call becomes a job that owns its arguments, so that a clone of it can refresh.
//!
//! ```text
//! let refresh = match try_hit(engine, query) { Ok(done) => return done.0, Err(_) => claim(engine, query) };
//! let name = keep_borrowed(name);
//! let job = move |manner| { let name = name.lend(); /* the usual call */ };
//! let refresh = refresh.map(|refresh| (refresh, job.clone()));
//! let done = job(manner);
//! if let Some((refresh, job)) = refresh { refresh.on_pool(move || job(Manner::Background)) }
//! done.0
//! ```

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::quote;
use syn::{Error, GenericArgument, Result, Type};

use super::argument::Argument;
use super::batch;
use super::call::{self, Anchor, Body, Purpose, locals};
use super::function::Function;
use super::key::borrows;
use super::plan::Plan;
use crate::options::Options;
use crate::syntax::{bare, name_and_arguments};
use crate::tokens::{blamed_on, group, hidden};

/// How a job holds an argument.
enum Holding {
    Value,
    Reference,
    OptionalReference,
}

fn holding(ty: &Type) -> Option<Holding> {
    let is_plain_reference = |ty: &Type| matches!(bare(ty), Type::Reference(it) if it.mutability.is_none() && !borrows(&it.elem));
    if !borrows(ty) {
        return Some(Holding::Value);
    }
    if let Type::Path(path) = bare(ty)
        && let (name, arguments) = name_and_arguments(&path.path)
        && let ("Option", [GenericArgument::Type(inner)]) = (&*name, &arguments[..])
    {
        return is_plain_reference(inner).then_some(Holding::OptionalReference);
    }
    is_plain_reference(ty).then_some(Holding::Reference)
}

pub fn check(options: &Options, function: &Function, arguments: &[Argument]) -> Result<()> {
    let Some(given) = options.get("background") else {
        return Ok(());
    };
    let problem = match (function.is_async(), &given.value) {
        (true, None) => {
            "say what spawns the refreshes of an async function, as in `background = tokio::spawn`"
        }
        (false, Some(_)) => {
            "a function that is not async is refreshed on a shared pool; write `background` alone"
        }
        _ => "",
    };
    if !problem.is_empty() {
        return Err(Error::new(given.name.span(), problem));
    }
    match arguments
        .iter()
        .find(|argument| holding(&argument.ty).is_none())
    {
        None => Ok(()),
        Some(Argument { written, label, .. }) => Err(Error::new_spanned(
            written,
            format!(
                "`background` cannot keep a copy of `{label}` for a refresh that outlives the call; pass an owned value, or a plain `&` reference to one that is `Clone`"
            ),
        )),
    }
}

/// The variable `manner` says how to call.
pub fn call(plan: &Plan, anchor: &Anchor, purpose: Purpose, body: &Body) -> TokenStream {
    let Plan {
        private, function, ..
    } = plan;
    let [outcome, engine, query, manner, refresh, job, done, items] = locals([
        "outcome", "engine", "query", "manner", "refresh", "job", "done", "items",
    ]);
    let pick = (purpose == Purpose::Value).then(|| quote!(.0));
    let (shared, anchor) = anchor.shared();

    let (claim, own_items) = match &plan.batch {
        None => {
            let note_call = call::note_call(plan, &anchor);
            let (setup, claim) = call::with_engine(
                plan,
                &anchor,
                &quote! {
                    #note_call
                    match #private::try_hit_as(&#engine, #query, &#outcome, #manner) {
                        ::core::result::Result::Ok(#done) => return #done #pick,
                        ::core::result::Result::Err(_) => #private::claim(&#engine, #query, #manner).map(|#refresh| (#refresh, ())),
                    }
                },
            );
            (
                quote!({ #setup let #refresh = #claim; #refresh }),
                quote!(()),
            )
        }
        Some(list) => {
            let name = &list.name;
            let find = batch::find_engine(
                plan,
                list,
                &anchor,
                &quote!(#name),
                |done| quote!(#done #pick),
                &quote!(),
            );
            let claim = batch::with_key(
                plan,
                list,
                |key| quote!(#private::claim_items(&#engine, #name.iter(), #key, #manner)),
            );
            let own = quote!(::core::iter::Iterator::collect(::core::iter::Iterator::cloned(#name.iter())));
            (quote!({ #find let #refresh = #claim; #refresh }), own)
        }
    };
    let items_type = match &plan.batch {
        Some(batch::Batch { item, .. }) => quote!(#private::Vec<#item>),
        None => quote!(()),
    };
    let (keep, lend) = copies(plan);
    let inner = call::in_manner(
        plan,
        &anchor,
        Purpose::ValueAndStatus,
        body,
        Some(quote!(#items)),
    );
    let mut inner = with_own_receiver(quote!(#lend #inner));
    let (waits, output) = (
        function.is_async().then(|| quote!(.await)),
        function.inferable_output(),
    );
    let whole = quote!({
        use #private::NotAResult as _;
        #private::Returns::<#output>(#private::PhantomData).memo_outcome()
    });
    let again = quote!(#job(#private::Manner::Background, #items));
    let hand_over = match plan.options.expr("background") {
        Some(spawn) => {
            inner = quote!(async move { #inner });
            quote!(#refresh.spawn(#whole, #again, #spawn))
        }
        None => quote!(#refresh.on_pool(#whole, move || #again)),
    };
    let hand_over = quote! {
        if let ::core::option::Option::Some(((#refresh, #items), #job)) = #refresh {
            #hand_over;
        }
    };
    let call = quote!(let #done = #job(#manner, #items) #waits;);
    // An async batch may wait long for its missing items, or be dropped meanwhile.
    let steps = match plan.batch.is_some() && function.is_async() {
        true => [hand_over, call],
        false => [call, hand_over],
    };
    quote! {
        #shared
        let #refresh = #claim;
        let #items = #own_items;
        #keep
        let #job = move |#manner: #private::Manner, #items: #items_type| { #inner };
        let #refresh = #refresh.map(|#refresh| (#refresh, ::core::clone::Clone::clone(&#job)));
        #(#steps)*
        #done #pick
    }
}

/// Statements that copy the arguments for the job, and those that declare them again inside it.
fn copies(
    Plan {
        private, arguments, ..
    }: &Plan,
) -> (TokenStream, TokenStream) {
    let both = |(position, argument): (usize, &Argument)| {
        let Argument {
            cfg, name, written, ..
        } = argument;
        let (kept, given) = (
            hidden(&format!("__memo_kept{position}")),
            blamed_on(written, quote!(#name)),
        );
        let (keep, lend) = match holding(&argument.ty) {
            Some(Holding::Reference) => (
                quote!(#private::keep_borrowed(#given)),
                quote!(#kept.lend()),
            ),
            Some(Holding::OptionalReference) => (
                quote!(#given.map(#private::keep_borrowed)),
                quote!(#kept.as_ref().map(#private::KeptArgument::lend)),
            ),
            _ => (quote!(#private::keep(#given)), quote!(#kept)),
        };
        let mutability =
            (argument.is_mut && arguments.iter().all(|it| it.item.is_none())).then(|| quote!(mut));
        (
            quote!(#(#cfg)* let #kept = #keep;),
            quote!(#(#cfg)* let #mutability #name = #lend;),
        )
    };
    let others = arguments
        .iter()
        .enumerate()
        .filter(|(_, argument)| argument.item.is_none());
    others.map(both).unzip()
}

/// Renames `self`, which a closure cannot declare. Functions inside the body keep their own.
fn with_own_receiver(code: TokenStream) -> TokenStream {
    let tokens: Vec<_> = code.into_iter().collect();
    let is_colon =
        |at: usize| matches!(tokens.get(at), Some(TokenTree::Punct(it)) if it.as_char() == ':');
    let (mut is_in_function, mut is_in_use) = (false, false);
    let rename = |(at, token): (usize, &TokenTree)| match token {
        TokenTree::Ident(word)
            if word == "self" && !is_in_function && !(is_colon(at + 1) && is_colon(at + 2)) =>
        {
            let span = proc_macro2::Span::mixed_site().located_at(word.span());
            Ident::new("__memo_self", span).into()
        }
        TokenTree::Group(inner) if !is_in_function && !is_in_use => group(
            inner.delimiter(),
            inner.span(),
            with_own_receiver(inner.stream()),
        )
        .into(),
        other => {
            match other {
                TokenTree::Ident(word) if word == "use" => is_in_use = true,
                TokenTree::Ident(word) if word == "fn" => {
                    is_in_function |= matches!(tokens.get(at + 1), Some(TokenTree::Ident(_)));
                }
                TokenTree::Group(it) if it.delimiter() == Delimiter::Brace => {
                    is_in_function = false
                }
                TokenTree::Punct(it) if it.as_char() == ';' => {
                    (is_in_function, is_in_use) = (false, false)
                }
                _ => {}
            }
            other.clone()
        }
    };
    tokens.iter().enumerate().map(rename).collect()
}
