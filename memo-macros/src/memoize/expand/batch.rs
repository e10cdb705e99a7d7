//! `batch`: the function's new body, which is the loop that the runtime's `Batch` describes.
//!
//! ```text
//! fn users(tenant: u32, ids: &[u64]) -> HashMap<u64, User> { BODY }
//!
//! let mut batch = Batch::new(engine, ids.iter(), mode);
//! loop {
//!     if let Some(done) = batch.advance(&outcome, |ids| (argument(&tenant), argument(ids))) { return done.0 }
//!     if let Some(done) = batch.wait(&outcome) { return done.0 }
//!     if let Some(items) = batch.items::<Vec<u64>>() {
//!         let (tenant, ids): (_, &[u64]) = (tenant.clone(), &items);
//!         let ran = batch.run(move || BODY);
//!         if let Some(done) = batch.finish(&outcome, ran) { return done.0 }
//!     }
//! }
//! ```

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::Type;

use super::body::{Body, closure_or_future};
use super::engine::{Locator, with_computed_key, with_engine};
use super::single::CallKind;
use super::{persist, sources};
use crate::memoize::argument::ArgumentPlan;
use crate::memoize::batch::BatchPlan;
use crate::memoize::plan::Plan;
use crate::syntax::{bare, shared_reference};
use crate::tokens::{blamed_on, locals, may_mention};

/// Statements that return if `items` is empty, and otherwise declare the outcome and the engine.
/// If there is an expression `also`, the variable `found` gets its value.
pub fn find_engine(
    plan: &Plan,
    batch: &BatchPlan,
    locator: &Locator,
    items: &TokenStream,
    give: impl Fn(TokenStream) -> TokenStream,
    also: &TokenStream,
) -> TokenStream {
    let (Plan { private, .. }, name) = (plan, &batch.name);
    let ([first, found], output) = (locals(["first", "found"]), plan.function.inferable_output());
    let (setup, find) = with_engine(plan, locator, also);
    let keep = (!also.is_empty()).then(|| quote!(let #found =));
    let nothing = give(quote!(#private::no_items::<#output>()));
    quote! {
        let ::core::option::Option::Some(#first) = ::core::iter::Iterator::next(&mut #items.iter()) else {
            return #nothing;
        };
        #setup
        #keep { let #name = #first; #find };
    }
}

/// An expression that passes `action` a closure from an item to its key.
pub fn with_key(
    plan: &Plan,
    batch: &BatchPlan,
    action: impl Fn(TokenStream) -> TokenStream,
) -> TokenStream {
    let (name, query) = (&batch.name, &plan.key.query);
    with_computed_key(plan, &plan.key, action(quote!(|#name| #query)))
}

/// `items` holds the list, and the variable `mode` says how to call.
pub fn call(
    plan: &Plan,
    batch: &BatchPlan,
    locator: &Locator,
    kind: CallKind,
    body: &Body,
    items: &TokenStream,
) -> TokenStream {
    let Plan {
        private, function, ..
    } = plan;
    let [
        outcome,
        engine,
        mode,
        state,
        done,
        ran,
        missing,
        found,
        tier,
    ] = locals([
        "outcome", "engine", "mode", "batch", "done", "ran", "missing", "found", "tier",
    ]);
    let (waits, suffix) = match function.is_async() {
        true => (Some(quote!(.await)), "_async"),
        false => (None, ""),
    };
    let [wait, run, read, write] =
        ["wait", "run", "read", "write"].map(|step| quote::format_ident!("{step}{suffix}"));
    let is_fallible = plan.persist.is_some() && kind == CallKind::Refresh;
    let pick = (kind != CallKind::ValueAndStatus).then(|| quote!(.0));
    let give = |done| match is_fallible {
        true => quote!(::core::result::Result::Ok(#done.0)),
        false => quote!(#done #pick),
    };
    let end = |step: TokenStream| {
        let result = match is_fallible {
            true => quote!(#tier.or_failure(#done.0)),
            false => quote!(#done #pick),
        };
        quote!(if let ::core::option::Option::Some(#done) = #step { return #result; })
    };

    let (mut instance, mut open, mut ask, mut store) = (quote!(), quote!(), quote!(), quote!());
    let mut finish = quote!(#state.finish(&#outcome, #ran));
    let mut note_calls = quote!();
    if let (Some(persist), Some(function)) = (&plan.persist, &locator.persisted) {
        let path = &persist.path;
        instance = persist::instance(plan, persist, function, &locator.marker);
        instance = quote!({ #function.notice_fork();  #instance });
        open = quote!(let mut #tier = #path::BatchTier::new(#found, #mode););
        note_calls = with_key(
            plan,
            batch,
            |key| quote!(#tier.note_calls(#items.iter(), #key)),
        );
        ask = quote!(#tier.#read(&mut #state) #waits;);
        finish = quote!(#tier.finish(&mut #state, &#outcome, #ran));
        store = quote!(#tier.#write() #waits;);
    }
    let find = find_engine(plan, batch, locator, items, give, &instance);
    let advance = end(with_key(
        plan,
        batch,
        |key| quote!(#state.advance(&#outcome, #key)),
    ));
    let gather = batch.others.as_ref().map(|others| {
        let query = &others.query;
        with_computed_key(plan, others, quote!(#state.gather(&#query)))
    });
    let declare = sources::declare_in_handle(plan).map(|declare| {
        let bind = batch.bind(&missing, false);
        quote!(#state.declare(|#missing| { #bind #declare });)
    });
    let (wait, finish) = (end(quote!(#state.#wait(&#outcome) #waits)), end(finish));
    let (arguments, body) = (
        arguments_for_a_run(plan, batch, &missing),
        run_of(plan, body),
    );
    quote! {
        #find #open #note_calls;
        let mut #state = #private::Batch::new(&#engine, #items.iter(), #mode);
        loop {
            #advance #gather; #wait #declare #ask
            if let ::core::option::Option::Some(#missing) = #state.items() {
                #arguments
                let #ran = #state.#run(#body) #waits;
                #finish
            }
            #store
        }
    }
}

/// The body may run more than once, so each run gets its own arguments.
fn arguments_for_a_run(plan: &Plan, batch: &BatchPlan, missing: &Ident) -> TokenStream {
    let private = &plan.private;
    let declare = |argument: &ArgumentPlan| {
        let ArgumentPlan { cfg, name, .. } = argument;
        let mutability = argument.is_mut.then(|| quote!(mut));
        let value = match bare(&argument.ty) {
            _ if argument.item.is_some() => return batch.bind(missing, argument.is_mut),
            _ if name == "self" => return quote!(),
            Type::Reference(reference) if reference.mutability.is_some() => quote!(&mut *#name),
            Type::Reference(_) => quote!(#name),
            _ => {
                let borrowed = blamed_on(&argument.written, quote!(&#name));
                quote!(#private::for_each_run(#borrowed))
            }
        };
        quote!(#(#cfg)* let #mutability #name = #value;)
    };
    plan.arguments.iter().map(declare).collect()
}

fn run_of(plan: &Plan, Body { before, inside }: &Body) -> TokenStream {
    // A receiver cannot be declared again, so unless it can be copied, each run borrows it.
    let is_moved = |argument: &ArgumentPlan| {
        argument.name == "self"
            && may_mention(inside, &argument.name)
            && shared_reference(&argument.ty).is_none()
    };
    let capture = (!plan.arguments.iter().any(is_moved)).then(|| quote!(move));
    closure_or_future(plan, capture, &quote!(#before #inside))
}
