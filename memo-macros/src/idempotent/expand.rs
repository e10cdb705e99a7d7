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
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::binding::Binding;
use super::plan::{CallPlan, Retain, Safety};
use crate::function::{Mode, ParsedFunction};
use crate::tokens::{blame, blamed_on, hidden};

pub fn function(function: &ParsedFunction, plan: &CallPlan) -> TokenStream {
    let name = hidden("call");
    let (call, run) = (call(function, plan), run(&name, function, plan));
    function.with_body(quote!(let #name = #call; #run))
}

fn call(function: &ParsedFunction, plan: &CallPlan) -> TokenStream {
    let CallPlan { runtime, name, .. } = plan;
    let (store, key) = (borrowed(&plan.store), borrowed(&plan.key));
    let scope = plan.scope.iter().map(borrowed);
    let tickets = plan.tickets.iter().map(borrowed);
    let label = plan.label.iter().map(borrowed);
    let fingerprint = fingerprint(function, plan);
    let retain = plan.retain.as_ref().map(|retain| match retain {
        Retain::For(span) => quote!(.retain(#span)),
        Retain::Forever => quote!(.retain_forever()),
    });
    let (lease, max_wait) = (plan.lease.iter(), plan.max_wait.iter());
    let rerun_unknown = plan.rerun_unknown.then(|| quote!(.rerun_unknown()));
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

fn fingerprint(function: &ParsedFunction, plan: &CallPlan) -> TokenStream {
    if let Some(value) = plan.fingerprint.as_ref().map(borrowed) {
        return quote!(.arguments(#value));
    }
    let counts = |binding: &Binding| !plan.left_out.contains(&binding.name);
    let element = |Binding { name, cfgs, .. }| {
        // An argument that a release no longer uses gets an underscore, and is still the same one.
        let text = name.unraw().to_string();
        let text = text.trim_start_matches('_');
        quote_spanned!(name.span()=> #(#cfgs)* (#text, &#name))
    };
    let elements = Binding::all(&function.sig).filter(counts).map(element);
    quote!(.__arguments(&mut [#(#elements),*]))
}

fn run(call: &Ident, function: &ParsedFunction, plan: &CallPlan) -> TokenStream {
    let (runtime, output) = (&plan.runtime, &function.output);
    let [run, held, result] = ["run", "transaction", "result"].map(hidden);
    let (statements, declare_output) = (function.body.stream(), function.declare_output());
    let body = match function.mode {
        Mode::Sync => statements,
        Mode::Async => quote!(#declare_output #statements),
        // `#[async_trait]` binds each argument anew, so one that only the options use would look unused.
        Mode::ReturnsFuture(_) => {
            quote!(#declare_output #[allow(unused_variables)] { #statements })
        }
    };
    let is_async = function.is_async();
    let span = blame(output.span());
    let private = quote_spanned!(span=> #runtime::idempotency::__private);
    let no_output = quote_spanned!(span=> ::core::option::Option::None::<#output>);
    let round_trip = quote_spanned!(span=> #private::Probe::of(#no_output).equal().debug().serde());
    let round_trip = blamed_on(output, round_trip);
    let round_trip = blamed_on(
        output,
        quote_spanned!(span=> #private::comparable(#round_trip)),
    );
    let call = quote!(#call, #runtime::idempotency::__private::replayable(#round_trip));
    let replay = match &plan.on_replay {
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
    match &plan.safety {
        Safety::RetryIf(retry_if) => {
            let claim = match &plan.recover {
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
                let #result = #private::TransactionStart::#start;
                match #result {
                    #ok(#private::TransactionStart::Replay(#result)) => #ok(#replay),
                    #ok(#private::TransactionStart::Claimed(#run)) => { #finish }
                    #refusal
                }
            }
        }
    }
}
