//! The function's new body: one `Call`, which is given the old one.
//!
//! ```text
//! fn pay(store: &Store, id: &str, cents: u64) -> R { BODY }
//!
//! fn pay(store: &Store, id: &str, cents: u64) -> R {
//!     let call = Call::new(&store, "pay", &id).__arguments(&mut [("id", &id), ("cents", &cents)]);
//!     let mut run = Run::new(call, CODEC);
//!     match run.claim() {
//!         Ok(Some(first)) => Ok(first),
//!         Ok(None) => run.finish(RETRY_IF, || -> R { BODY }),
//!         Err(error) => Err(error.into()),
//!     }
//! }
//! ```

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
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
    let label = settings.label.iter().map(borrowed);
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
            #(.label(#label))*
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
    let [run, held, result] = ["run", "transaction", "result"].map(hidden);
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
    let replay = match &settings.on_replay {
        Some(hook) => quote_spanned!(span=> #private::on_replay(#result, #hook)),
        None => quote!(#result),
    };
    // A step of the runtime, in its blocking or its async form.
    let step = |name: &str, arguments: TokenStream| match is_async {
        true => {
            let name = format_ident!("{name}_async", span = span);
            quote_spanned!(span=> #name(#arguments).await)
        }
        false => {
            let name = Ident::new(name, span);
            quote_spanned!(span=> #name(#arguments))
        }
    };
    let (ok, some) = (
        quote!(::core::result::Result::Ok),
        quote!(::core::option::Option::Some),
    );
    let refusal = quote_spanned! {span=>
        ::core::result::Result::Err(#result) => #private::refuse(#no_output, #result),
    };
    match &settings.safety {
        Safety::RetryIf(retry_if) => {
            let claim = match &settings.recover {
                Some(recover) => step(
                    "recover",
                    quote!(&mut ::std::string::String::new(), #recover),
                ),
                None => step("claim", quote!()),
            };
            let retry_if = quote_spanned!(span=> #private::retry_if(#no_output, #retry_if));
            let finish = match is_async {
                true => step(
                    "finish",
                    quote_spanned!(span=> #retry_if, || async move { #body }),
                ),
                false => step(
                    "finish",
                    quote_spanned!(span=> #retry_if, || -> #output { #body }),
                ),
            };
            quote_spanned! {span=>
                let mut #run = #private::Run::new(#call);
                let #result = #run.#claim;
                match #result {
                    #ok(#some(#result)) => #ok(#replay),
                    #ok(::core::option::Option::None) => #run.#finish,
                    #refusal
                }
            }
        }
        Safety::Transaction(name, ty) => {
            let (start, mutability) = (step("new", quote!(#call, #name)), &ty.mutability);
            let finish = match is_async {
                true => quote_spanned! {span=>
                    let mut #run = #run;
                    let #result = #run.span().instrument({
                        #[allow(unused_variables)]
                        let #name = &#mutability **#run.holder();
                        async move { #body }
                    }).await;
                    #run.finish(#result).await
                },
                false => quote_spanned! {span=>
                    #run.run(|#held| -> #output {
                        #[allow(unused_variables)]
                        let #name = &#mutability **#held;
                        #body
                    })
                },
            };
            quote_spanned! {span=>
                let #result = #private::Start::#start;
                match #result {
                    #ok(#private::Start::Replay(#result)) => #ok(#replay),
                    #ok(#private::Start::Claimed(#run)) => { #finish }
                    #refusal
                }
            }
        }
    }
}
