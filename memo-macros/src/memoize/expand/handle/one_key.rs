//! A handle's controls for one key. They take the arguments that are not skipped.
//!
//! ```text
//! fn __memo_with_key<T>(id: u64, operation: impl FnOnce(&dyn KeyHandle<f64>) -> T) -> T {
//!     with_key_handle(engine, query, &outcome, SOURCES, None, operation)
//! }
//! fn peek(id: u64) -> Option<f64> { get_fee::__memo_with_key(id, |key| key.peek()) }
//! ```

use proc_macro2::TokenStream;
use quote::quote;
use syn::{FnArg, parse_quote};

use super::instantiations::{Gives, in_every_instantiation};
use super::signatures::{HandlePlan, forward};
use crate::memoize::argument::ArgumentPlan;
use crate::memoize::batch::BatchPlan;
use crate::memoize::expand::engine::with_engine;
use crate::memoize::expand::{persist, sources};
use crate::memoize::plan::Plan;
use crate::memoize::storage::Storage;
use crate::tokens::{hidden, locals};

pub fn controls(handle: &HandlePlan) -> TokenStream {
    let HandlePlan {
        plan,
        name,
        parameters,
        value_type,
        locator,
        ..
    } = handle;
    let inputs = handle.inputs_for_one_key();
    let (inputs, arguments): (Vec<_>, Vec<_>) =
        inputs.filter(|(_, argument)| !argument.skipped).unzip();
    let [engine, query, outcome, key] = locals(["engine", "query", "outcome", "key"]);
    let [value, update] = ["value", "update"].map(hidden);
    let forwarded = forward(arguments.iter().copied());
    let on_key =
        |call| quote!(#name::__memo_with_key::<#(#parameters,)* _>(#forwarded |#key| #key.#call));

    let [peek, peek_entry] = [quote!(peek()), quote!(peek_entry())].map(on_key);
    let [insert, invalidate] = match &plan.persist {
        None => [quote!(insert(#value)), quote!(invalidate())].map(on_key),
        Some(persist) => {
            let instance = persist::instance(plan, persist, &locator.persisted, &locator.marker);
            let (path, sources) = (&persist.path, sources_of_a_value(plan));
            let insert =
                quote!(#path::insert(#engine, #query, &#outcome, #value, #sources, #instance));
            let invalidate = quote!(#path::invalidate(#engine, #query, #instance));
            [insert, invalidate].map(|change| {
                let (setup, change) = with_engine(plan, locator, &change);
                TokenStream::from_iter([borrow(&arguments), setup, handle.complete(change)])
            })
        }
    };
    let insert = in_every_instantiation(handle, insert, Gives::OwnResult);
    let invalidate = in_every_instantiation(handle, invalidate, Gives::Found);

    let (vis, runtime, generics) = (&plan.function.vis, &plan.runtime, &handle.sig.generics);
    let (change, bounds) = (handle.change_prefix(), &generics.where_clause);
    // A store could not make it atomic, so a function with `persist` has none.
    let update = plan.persist.is_none().then(|| {
        let body = on_key(quote!(update(&mut { #update })));
        let body = in_every_instantiation(handle, body, Gives::OwnResult);
        quote! {
            /// Keeps what the closure makes of the current value. It is called again if that changes meanwhile.
            #vis fn update #generics(
                #(#inputs,)* #update: impl ::core::ops::FnMut(::core::option::Option<#value_type>) -> #value_type
            ) -> #value_type #bounds { #body }
        }
    });
    // An item's value may come without its `Some`.
    let (given_type, convert) = match plan.batch {
        Some(_) => (
            quote!(impl ::core::convert::Into<#value_type>),
            quote!(let #value = #value.into();),
        ),
        None => (value_type.clone(), quote!()),
    };
    let [nothing, found] =
        [quote!(()), quote!(::core::primitive::bool)].map(|ty| handle.change_output(ty));
    let with_key = with_key(handle, &inputs, &arguments);
    quote! {
        #with_key
        /// The value that is kept for these arguments. Looking does not count as a use.
        #vis fn peek #generics(#(#inputs),*) -> ::core::option::Option<#value_type> #bounds { #peek }
        /// Like `peek`, with the value's age and the time that it has left.
        #vis fn peek_entry #generics(#(#inputs),*) -> ::core::option::Option<#runtime::Entry<#value_type>> #bounds {
            #peek_entry
        }
        #update
        /// Keeps a value for these arguments. A run that is in progress will not overwrite it.
        #change fn insert #generics(#(#inputs,)* #value: #given_type) -> #nothing #bounds {
            #convert #insert
        }
        /// Forgets these arguments, and any run in progress for them. Says whether there was a value.
        #change fn invalidate #generics(#(#inputs),*) -> #found #bounds { #invalidate }
    }
}

/// The private function that makes the key. It cannot return it, since a key may borrow temporaries.
fn with_key(handle: &HandlePlan, inputs: &[FnArg], arguments: &[&ArgumentPlan]) -> TokenStream {
    let HandlePlan {
        plan,
        value_type,
        locator,
        ..
    } = handle;
    let [engine, query, outcome, operation] = locals(["engine", "query", "outcome", "operation"]);
    let (private, sources) = (&plan.private, sources_of_a_value(plan));
    let local = match plan.storage {
        Storage::PerThread(_) => quote!(::core::option::Option::Some(&#engine)),
        _ => quote!(::core::option::Option::None),
    };
    // Under `persist` only reads come this way.
    let note_call = (plan.persist.as_ref())
        .map(|it| persist::note_call(plan, it, &locator.persisted, &locator.marker));
    let action = quote! {
        #note_call
        #private::with_key_handle(&#engine, #query, &#outcome, &|| #sources, #local, #operation)
    };
    let (borrow, (setup, action)) = (borrow(arguments), with_engine(plan, locator, &action));
    let mut generics = handle.sig.generics.clone();
    generics.params.push(parse_quote!(__MemoOutput));
    let bounds = &generics.where_clause;
    quote! {
        fn __memo_with_key #generics(
            #(#inputs,)*
            #operation: impl ::core::ops::FnOnce(&dyn #private::KeyHandle<#value_type>) -> __MemoOutput,
        ) -> __MemoOutput #bounds { #borrow #setup #action }
    }
}

/// A query takes a batch's item by reference. With `key = ...`, other arguments may have no other use.
fn borrow(arguments: &[&ArgumentPlan]) -> TokenStream {
    let borrow = |ArgumentPlan {
                      cfg, name, item, ..
                  }: &ArgumentPlan| match item {
        Some(_) => quote!(let #name = &#name;),
        None => quote!(#(#cfg)* let _ = &#name;),
    };
    arguments.iter().copied().map(borrow).collect()
}

/// What a value that no run has made depends on.
fn sources_of_a_value(plan: &Plan) -> TokenStream {
    let private = &plan.private;
    let list = (plan.batch.as_ref()).map(|batch @ BatchPlan { name, .. }| {
        batch.bind_one(quote!(::core::clone::Clone::clone(#name)))
    });
    match sources::declare_in_handle(plan) {
        Some(declare) => quote!(#private::Sources::of(&mut || { #list #declare })),
        None => quote!(#private::Sources::NONE),
    }
}
