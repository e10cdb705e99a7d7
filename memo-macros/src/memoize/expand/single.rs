//! A call for one key.
//!
//! ```text
//! fn get_fee(id: u64) -> f64 { BODY }
//!
//! fn get_fee(id: u64) -> f64 {
//!     let outcome = /* is the return type a `Result`? */;
//!     let query = &argument(&id);
//!     let engine = { static SITE: Site = Site::new(); &SITE }.shared(|| (), query, &outcome, OPTIONS);
//!     let mut start = match try_hit(engine, query, &outcome) {
//!         Ok(done) => return done.0,
//!         Err(no_hit) => start(engine, no_hit, query, &outcome),
//!     };
//!     match start {
//!         Done(done) => done.0,
//!         Miss(ref mut miss) => run(miss, &outcome, move || -> f64 { BODY }).0,
//!     }
//! }
//! ```

use proc_macro2::TokenStream;
use quote::quote;

use super::body::{Body, closure_or_future};
use super::engine::{Locator, other_threads, with_engine};
use super::persist;
use crate::memoize::plan::Plan;
use crate::memoize::storage::Storage;
use crate::tokens::{hidden, locals};

/// The function, its handle's `with_status`, or its handle's `refresh`.
#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    Value,
    ValueAndStatus,
    Refresh,
}

pub fn call(
    plan: &Plan,
    locator: &Locator,
    kind: CallKind,
    body: &Body,
    has_mode: bool,
) -> TokenStream {
    let Plan {
        private, function, ..
    } = plan;
    let [outcome, engine, query, start, done, miss] =
        locals(["outcome", "engine", "query", "start", "done", "miss"]);
    let persisted = hidden("__memo_persisted");
    let pick_hit = (kind != CallKind::ValueAndStatus).then(|| quote!(.0));
    // Under `persist` a miss takes the same steps, from another module.
    let (slow, borrowed_engine, pick) = match &plan.persist {
        None => (private, quote!(&#engine), quote!(#pick_hit)),
        Some(persist) => {
            let pick = match kind {
                CallKind::Value => quote!(.0),
                CallKind::ValueAndStatus => quote!(.with_status()),
                CallKind::Refresh => quote!(.or_failure()),
            };
            (&persist.path, quote!(#engine), pick)
        }
    };
    let note_call =
        (plan.persist.as_ref()).map(|it| persist::note_call(plan, it, &persisted, &locator.marker));
    let instance = note_call.as_ref().map(|_| hidden("__memo_instance"));
    let arguments = quote!(#query, &#outcome, #instance);
    let recurses = plan.recurses && !has_mode && plan.persist.is_none() && !function.is_async();
    let (go_on, mode) = match (&plan.persist, function.is_async()) {
        _ if recurses => (quote!(start_nested), None),
        (Some(_), _) => (quote!(start), None),
        (None, true) => (quote!(start), Some(quote!(#private::CallMode::Wait))),
        (None, false) => (
            quote!(start),
            Some(quote!(#private::CallMode::WaitOnThread)),
        ),
    };
    let nesting = (plan.persist.is_none()).then(|| quote!(::<#recurses, _, _>));
    let begin = match kind {
        CallKind::Refresh => {
            let others = other_threads(plan);
            quote!(#note_call #others #slow::start_refresh(#borrowed_engine, #arguments))
        }
        _ if has_mode => {
            let [mode] = locals(["mode"]);
            let others = other_threads(plan)
                .map(|others| quote!(if #mode == #private::CallMode::Renew { #others }));
            let start = if plan.persist.is_some() {
                quote!(start_as)
            } else {
                quote!(start)
            };
            quote! {
                #note_call #others
                match #private::try_hit_as(&#engine, #query, &#outcome, #mode) {
                    ::core::result::Result::Ok(#done) => return #done #pick_hit,
                    ::core::result::Result::Err(#miss) => #slow::#start(#borrowed_engine, #miss, #query, &#outcome, #mode, #instance),
                }
            }
        }
        _ => quote! {
            #note_call
            match #private::try_hit(&#engine, #query, &#outcome) {
                ::core::result::Result::Ok(#done) => return #done #pick_hit,
                ::core::result::Result::Err(#miss) => #slow::#go_on(#borrowed_engine, #miss, #arguments #mode),
            }
        },
    };
    let unless_bypassed = |lookup| match plan.condition("bypass_if").filter(|_| !has_mode) {
        None => lookup,
        Some((declare, holds)) => quote!({
            #declare
            if #holds { #slow::Start::Miss(#slow::Miss::bypass()) } else { #lookup }
        }),
    };
    // Even a call that leaves the cache alone brings its references for the calls inside it.
    let is_within = matches!(plan.storage, Storage::Within(_));
    let (mut setup, lookup) = match is_within {
        true => with_engine(plan, locator, &unless_bypassed(begin)),
        false => {
            let (setup, lookup) = with_engine(plan, locator, &begin);
            (setup, unless_bypassed(lookup))
        }
    };
    if let Some(function) = &locator.persisted {
        setup = quote!(let #persisted = #function; #persisted.notice_fork(); #setup);
    }

    let Body { before, inside } = body;
    let mut run = closure_or_future(plan, Some(quote!(move)), inside);
    if !function.is_async() {
        return quote! {
            #setup
            let mut #start = #lookup;
            match #start {
                #slow::Start::Done(#done) => #done #pick,
                #slow::Start::Miss(ref mut #miss) => {
                    #before
                    #slow::run #nesting(#miss, &#outcome, #run) #pick
                }
            }
        };
    }
    if is_within {
        run = quote!(#engine.around(#run));
    }
    // The result of a hit is gone before the first `await`, so an error need not be `Send`.
    quote! {
        #setup
        let #miss = match #lookup {
            #slow::Start::Done(#done) => return #done #pick,
            #slow::Start::Miss(ref mut #miss) => #slow::take_task(#miss, &#outcome),
        };
        #before
        #slow::run_async(#miss, #outcome, #run).await #pick
    }
}
