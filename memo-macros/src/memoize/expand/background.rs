//! `background`: the call becomes a job that owns its arguments, so that a clone of it can refresh.
//!
//! ```text
//! let refresh = match try_hit(engine, query) { Ok(done) => return done.0, Err(_) => claim(engine, query) };
//! let name = keep_borrowed(name);
//! let job = move |mode| { let name = name.get(); /* the usual call */ };
//! let refresh = refresh.map(|refresh| (refresh, job.clone()));
//! let done = job(mode);
//! if let Some((refresh, job)) = refresh { refresh.on_pool(move || job(CallMode::Background)) }
//! done.0
//! ```

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use quote::quote;

use super::engine::{Locator, with_engine};
use super::single::CallKind;
use super::{batch, persist};
use crate::memoize::argument::ArgumentPlan;
use crate::memoize::background::{Capture, capture};
use crate::memoize::batch::BatchPlan;
use crate::memoize::plan::Plan;
use crate::tokens::{blamed_on, group, hidden, is_punct, locals};

/// The variable `mode` says how to call. `inner` makes the job's call, from its own list of items.
pub fn call(
    plan: &Plan,
    locator: &Locator,
    kind: CallKind,
    inner: impl FnOnce(&Locator, TokenStream) -> TokenStream,
) -> TokenStream {
    let Plan {
        private, function, ..
    } = plan;
    let [outcome, engine, query, mode, refresh, job, done, items] = locals([
        "outcome", "engine", "query", "mode", "refresh", "job", "done", "items",
    ]);
    let pick = (kind == CallKind::Value).then(|| quote!(.0));
    let (shared, locator) = locator.shared();

    let (claim, own_items) = match &plan.batch {
        None => {
            let note_call = persist::before_read(plan, &locator);
            let (setup, claim) = with_engine(
                plan,
                &locator,
                &quote! {
                    #note_call
                    match #private::try_hit_as(&#engine, #query, &#outcome, #mode) {
                        ::core::result::Result::Ok(#done) => return #done #pick,
                        ::core::result::Result::Err(_) => #private::claim(&#engine, #query, #mode).map(|#refresh| (#refresh, ())),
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
                &locator,
                &quote!(#name),
                |done| quote!(#done #pick),
                &quote!(),
            );
            let claim = batch::with_key(
                plan,
                list,
                |key| quote!(#private::claim_items(&#engine, #name.iter(), #key, #mode)),
            );
            let own = quote!(::core::iter::Iterator::collect(::core::iter::Iterator::cloned(#name.iter())));
            (quote!({ #find let #refresh = #claim; #refresh }), own)
        }
    };
    let items_type = match &plan.batch {
        Some(BatchPlan { item, .. }) => quote!(#private::Vec<#item>),
        None => quote!(()),
    };
    let (keep, declare) = copies(plan);
    let inner = inner(&locator, quote!(#items));
    let mut inner = with_own_receiver(quote!(#declare #inner));
    let (waits, output) = (
        function.is_async().then(|| quote!(.await)),
        function.inferable_output(),
    );
    let whole = quote!({
        use #private::NotAResult as _;
        #private::Returns::<#output>(#private::PhantomData).memo_outcome()
    });
    let again = quote!(#job(#private::CallMode::Background, #items));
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
    let call = quote!(let #done = #job(#mode, #items) #waits;);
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
        let #job = move |#mode: #private::CallMode, #items: #items_type| { #inner };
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
    let both = |(position, argument): (usize, &ArgumentPlan)| {
        let ArgumentPlan {
            cfg, name, written, ..
        } = argument;
        let (kept, given) = (
            hidden(&format!("__memo_kept{position}")),
            blamed_on(written, quote!(#name)),
        );
        let (keep, declare) = match capture(&argument.ty) {
            Some(Capture::Reference) => {
                (quote!(#private::keep_borrowed(#given)), quote!(#kept.get()))
            }
            Some(Capture::OptionalReference) => (
                quote!(#given.map(#private::keep_borrowed)),
                quote!(#kept.as_ref().map(#private::OwnedArgument::get)),
            ),
            _ => (quote!(#private::keep(#given)), quote!(#kept)),
        };
        let mutability =
            (argument.is_mut && arguments.iter().all(|it| it.item.is_none())).then(|| quote!(mut));
        (
            quote!(#(#cfg)* let #kept = #keep;),
            quote!(#(#cfg)* let #mutability #name = #declare;),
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
    let is_colon = |at: usize| tokens.get(at).is_some_and(|it| is_punct(it, ':'));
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
