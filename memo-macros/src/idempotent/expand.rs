//! The function's new body: one `Call`, which is given the old one.
//!
//! ```text
//! fn pay(store: &Store, id: &str, cents: u64) -> R { BODY }
//!
//! fn pay(store: &Store, id: &str, cents: u64) -> R {
//!     let call = Call::new(&store, "pay", &id).__arguments(&mut [("id", &id), ("cents", &cents)]);
//!     run(call, CODEC, RETRY_IF, || -> R { BODY })
//! }
//! ```

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident, Stmt};

use super::function::{Argument, Function, Kind};
use super::settings::{Retain, Safety, Settings};
use crate::tokens::{blame, blamed_on, hidden};

pub fn function(mut function: Function, settings: &Settings) -> TokenStream {
    let name = hidden("call");
    let (call, run) = (call(&function, settings), run(&name, &function, settings));
    let mut body = quote!(let #name = #call; #run);
    if let Kind::Boxed(_) = function.kind {
        body = quote!(::std::boxed::Box::pin(async move { #body }));
    }
    function.item.block.stmts = vec![Stmt::Expr(Expr::Verbatim(body), None)];
    function.item.into_token_stream()
}

fn call(function: &Function, settings: &Settings) -> TokenStream {
    let Settings { runtime, name, .. } = settings;
    let (store, key) = (borrowed(&settings.store), borrowed(&settings.key));
    let scope = settings.scope.iter().map(borrowed);
    let tickets = settings.tickets.iter().map(borrowed);
    let fingerprint = fingerprint(function, settings);
    let retain = settings.retain.as_ref().map(|retain| match retain {
        Retain::For(span) => quote!(.retain(#span)),
        Retain::Forever => quote!(.retain_forever()),
    });
    let (lease, max_wait) = (settings.lease.iter(), settings.max_wait.iter());
    let rerun_unknown = settings.rerun_unknown.then(|| quote!(.rerun_unknown()));
    quote! {
        #runtime::idempotency::Call::new(#store, #name, #key)
            #(.scope(#scope))*
            #(.tickets(#tickets))*
            #fingerprint
            #retain #(.lease(#lease))* #(.max_wait(#max_wait))* #rerun_unknown
    }
}

fn borrowed(expr: &Expr) -> TokenStream {
    quote_spanned!(blame(expr.span())=> &(#expr))
}

fn fingerprint(function: &Function, settings: &Settings) -> TokenStream {
    if let Some(value) = settings.fingerprint.as_ref().map(borrowed) {
        return quote!(.arguments(#value));
    }
    let counts = |argument: &&Argument| !settings.left_out.contains(&argument.name);
    let element = |Argument { name, cfgs, .. }: &Argument| {
        // An argument that a release no longer uses gets an underscore, and is still the same one.
        let text = name.unraw().to_string();
        let text = text.trim_start_matches('_');
        quote_spanned!(name.span()=> #(#cfgs)* (#text, &#name))
    };
    let elements = function.arguments.iter().filter(counts).map(element);
    quote!(.__arguments(&mut [#(#elements),*]))
}

fn run(call: &Ident, function: &Function, settings: &Settings) -> TokenStream {
    let (runtime, output) = (&settings.runtime, &function.output);
    let [held, result] = ["transaction", "result"].map(hidden);
    let statements = &function.item.block.stmts;
    let body = match &function.kind {
        Kind::Plain => quote!(#(#statements)*),
        // It binds each argument anew, so one that only the options use would look unused.
        Kind::Boxed(body) => quote! {
            #[allow(unused_variables)]
            let #result = #body;
            #result.await
        },
        // Only a `return` ahead of the body tells `?` and coercions what an async block gives.
        Kind::Async => quote! {
            if let ::core::option::Option::Some(#result) = ::core::option::Option::None::<#output> {
                return #result;
            }
            #(#statements)*
        },
    };
    let is_async = !matches!(function.kind, Kind::Plain);
    let span = blame(output.span());
    let private = quote_spanned!(span=> #runtime::idempotency::__private);
    let no_output = quote_spanned!(span=> ::core::option::Option::None::<#output>);
    let likeness = quote_spanned!(span=> #private::Probe::of(#no_output).equal().debug().serde());
    let likeness = blamed_on(output, likeness);
    let likeness = blamed_on(
        output,
        quote_spanned!(span=> #private::comparable(#likeness)),
    );
    let call = quote!(#call, #runtime::idempotency::__private::replayable(#likeness));
    match &settings.safety {
        Safety::RetryIf(retry_if) => {
            let retry_if = quote_spanned!(span=> #private::retry_if(#no_output, #retry_if));
            match is_async {
                true => quote_spanned! {span=>
                    #private::run_async(#call, #retry_if, || async move { #body }).await
                },
                false => quote_spanned! {span=>
                    #private::run(#call, #retry_if, || -> #output { #body })
                },
            }
        }
        Safety::Transaction(name, ty) if is_async => {
            let ty = without_lifetimes(ty.to_token_stream());
            quote_spanned! {span=>
                #private::run_in_savepoint(#call, #name, |mut #held| async move {
                    #[allow(unused_variables)]
                    let #name: #ty = &mut #held;
                    let #result = async move { #body }.await;
                    (#held, #result)
                }).await
            }
        }
        Safety::Transaction(name, ty) => {
            let mutability = &ty.mutability;
            quote_spanned! {span=>
                #private::run_in(#call, #name, |#held| -> #output {
                    #[allow(unused_variables)]
                    let #name = &#mutability **#held;
                    #body
                })
            }
        }
    }
}

/// The body gets a savepoint, which lives less long than the argument's type says.
fn without_lifetimes(ty: TokenStream) -> TokenStream {
    let mut follows_apostrophe = false;
    let erase = |token: TokenTree| {
        let is_apostrophe = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '\'');
        match (
            std::mem::replace(&mut follows_apostrophe, is_apostrophe),
            token,
        ) {
            (true, name) => Ident::new("_", name.span()).into(),
            (_, TokenTree::Group(group)) => {
                Group::new(group.delimiter(), without_lifetimes(group.stream())).into()
            }
            (_, other) => other,
        }
    };
    ty.into_iter().map::<TokenTree, _>(erase).collect()
}
