//! A handle's functions that never run the body.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::{FnArg, Type};

use super::{Change, Gives, Handle};
use crate::memoize::argument::Argument;
use crate::memoize::batch::Batch;
use crate::memoize::call::{self, locals};
use crate::memoize::plan::Plan;
use crate::memoize::sources;
use crate::memoize::storage::Storage;
use crate::syntax::{bare, name_and_arguments};
use crate::tokens::{hidden, may_mention, with_static_lifetimes};

impl Handle<'_> {
    pub(super) fn controls(&self) -> TokenStream {
        let value_type = value_type(self.plan, &self.parameters);
        TokenStream::from_iter([
            self.on_one_key(&value_type),
            self.invalidate_if(&value_type),
            self.keys(),
            self.on_the_whole(),
        ])
    }

    /// `peek`, `insert` and `invalidate`, which take the arguments that are not skipped.
    fn on_one_key(&self, value_type: &TokenStream) -> TokenStream {
        let (plan, anchor, change) = (self.plan, &self.anchor, &self.change);
        let inputs = self.inputs_for_one_key();
        let (keyed, arguments): (Vec<_>, Vec<_>) =
            inputs.filter(|(_, argument)| !argument.skipped).unzip();
        // With `key = ...`, some of them may play no part in it.
        let uses: TokenStream = arguments
            .iter()
            .map(
                |Argument {
                     cfg, name, item, ..
                 }| match item {
                    Some(_) => quote!(let #name = &#name;),
                    None => quote!(#(#cfg)* let _ = &#name;),
                },
            )
            .collect();

        let [outcome, engine, query] = locals(["outcome", "engine", "query"]);
        let (private, value) = (&plan.private, hidden("value"));
        let note_call =
            (plan.persist.as_ref()).map(|it| it.note_call(plan, &anchor.persisted, &anchor.marker));
        let peek = quote!(#note_call #private::peek(&#engine, #query, &#outcome));
        let peek_entry = quote!(#note_call #private::peek_entry(&#engine, #query, &#outcome));
        let list = (plan.batch.as_ref()).map(|batch @ Batch { name, .. }| {
            batch.bind_one(quote!(::core::clone::Clone::clone(#name)))
        });
        let sources = match sources::declare_in_handle(plan) {
            Some(declare) => quote!(#private::Sources::of(&mut || { #list #declare })),
            None => quote!(#private::Sources::NONE),
        };
        let (insert, invalidate) = match &plan.persist {
            Some(persist) => {
                let instance = persist.instance(plan, &anchor.persisted, &anchor.marker);
                let path = &persist.path;
                (
                    quote!(#path::insert(#engine, #query, &#outcome, #value, #sources, #instance)),
                    quote!(#path::invalidate(#engine, #query, #instance)),
                )
            }
            None => {
                let others = call::other_threads(plan);
                (
                    quote!(#others #private::insert(&#engine, #query, &#outcome, #value, #sources)),
                    quote!(#others #private::invalidate(&#engine, #query, &#outcome)),
                )
            }
        };
        let (peek_setup, peek) = call::with_engine(plan, anchor, &peek);
        let (_, peek_entry) = call::with_engine(plan, anchor, &peek_entry);
        let [insert, invalidate] = [insert, invalidate].map(|action| {
            let (setup, operation) = call::with_engine(plan, anchor, &action);
            TokenStream::from_iter([setup, change.finish(operation)])
        });
        let insert = self.in_every_instantiation(insert, Gives::OwnResult);
        let invalidate = self.in_every_instantiation(invalidate, Gives::Found);

        let (vis, generics) = (&plan.function.vis, &self.sig.generics);
        let (Change { waits, errors, .. }, bounds) = (change, &generics.where_clause);
        let nothing = change.returns(quote!(()));
        let found = change.returns(quote!(::core::primitive::bool));
        let (runtime, update) = (
            &plan.runtime,
            self.update(&keyed, &uses, &sources, value_type),
        );
        // An item's value may come without its `Some`.
        let (given_type, convert) = match plan.batch {
            Some(_) => (
                quote!(impl ::core::convert::Into<#value_type>),
                quote!(let #value = #value.into();),
            ),
            None => (value_type.clone(), quote!()),
        };
        quote! {
            /// The value that is kept for these arguments. Looking does not count as a use.
            #vis fn peek #generics(#(#keyed),*) -> ::core::option::Option<#value_type> #bounds {
                #uses #peek_setup #peek
            }
            /// Like `peek`, with the value's age and the time that it has left.
            #vis fn peek_entry #generics(#(#keyed),*) -> ::core::option::Option<#runtime::Entry<#value_type>> #bounds {
                #uses #peek_setup #peek_entry
            }
            #update
            /// Keeps a value for these arguments. A run that is in progress will not overwrite it.
            #errors #vis #waits fn insert #generics(#(#keyed,)* #value: #given_type) -> #nothing #bounds {
                #uses #convert #insert
            }
            /// Forgets these arguments, and any run in progress for them. Says whether there was a value.
            #errors #vis #waits fn invalidate #generics(#(#keyed),*) -> #found #bounds {
                #uses #invalidate
            }
        }
    }

    /// A store could not make it atomic, so a function with `persist` has none.
    fn update(
        &self,
        keyed: &[FnArg],
        uses: &TokenStream,
        sources: &TokenStream,
        value_type: &TokenStream,
    ) -> Option<TokenStream> {
        let (plan, [outcome, engine, query]) = (self.plan, locals(["outcome", "engine", "query"]));
        let (private, update, others) =
            (&plan.private, hidden("update"), call::other_threads(plan));
        let action = quote!(#others #private::update(&#engine, #query, &#outcome, #update, &mut || #sources));
        let (setup, action) = call::with_engine(plan, &self.anchor, &action);
        let (vis, generics) = (&plan.function.vis, &self.sig.generics);
        let bounds = &generics.where_clause;
        plan.persist.is_none().then(|| {
            let action = self.in_every_instantiation(quote!(#setup #action), Gives::OwnResult);
            quote! {
                /// Keeps what the closure makes of the current value. It is called again if that changes meanwhile.
                #vis fn update #generics(
                    #(#keyed,)* #update: impl ::core::ops::FnMut(::core::option::Option<#value_type>) -> #value_type
                ) -> #value_type #bounds { #uses #action }
            }
        })
    }

    /// Only where the macro can name their type.
    fn keys(&self) -> TokenStream {
        let (plan, site) = (self.plan, &self.anchor.site);
        let Some(key_type) = &plan.key.stored else {
            return TokenStream::new();
        };
        let is_named = |name: &&Ident| may_mention(key_type, name);
        let generics = (self.parameters.iter().any(is_named)).then_some(&self.sig.generics);
        let bounds = generics.map(|generics| &generics.where_clause);
        let (vis, private) = (&plan.function.vis, &plan.private);
        let keys = match &plan.storage {
            Storage::Given { cache, .. } => {
                quote!(::core::iter::Iterator::collect((#cache).keys()))
            }
            _ => quote!(#site.keys()),
        };
        quote! {
            /// The keys that have a value in memory, in no particular order.
            #vis fn keys #generics() -> #private::Vec<#key_type> #bounds { #keys }
        }
    }

    fn invalidate_if(&self, value_type: &TokenStream) -> TokenStream {
        let any = || quote!(dyn ::core::any::Any);
        let key_type = self.plan.key.stored.clone().unwrap_or_else(any);
        let predicate = hidden("predicate");
        let body = self.change.finish(self.sift(&predicate, value_type));
        // A type parameter that is in neither the key nor the value could not be inferred.
        let is_named = |name: &&Ident| may_mention(quote!(#key_type #value_type), name);
        let generics = (self.parameters.iter().any(is_named)).then_some(&self.sig.generics);
        let bounds = generics.map(|generics| &generics.where_clause);
        let (vis, Change { waits, errors, .. }) = (&self.plan.function.vis, &self.change);
        let count = self.change.returns(quote!(::core::primitive::usize));
        // `Any` cannot report a downcast to the wrong type, and callers that name it must still compile.
        let is_untyped = self.plan.options.has("key") && self.plan.key.stored.is_none();
        let warning = is_untyped.then(|| quote! {
            #[deprecated = "this key comes as `&dyn Any`, and a downcast to the wrong type removes nothing; state its type in the attribute, as in `key = name.to_lowercase() as String`"]
        });
        quote! {
            /// Forgets the values that the predicate picks, and all runs in progress. Counts the values.
            #errors #warning #vis #waits fn invalidate_if #generics(
                #predicate: impl ::core::ops::FnMut(&#key_type, &#value_type) -> ::core::primitive::bool
            ) -> #count #bounds { #body }
        }
    }

    /// Removes what `predicate` picks. It takes the key as `dyn Any` if the macro cannot name its type.
    fn sift(&self, predicate: &Ident, value_type: &TokenStream) -> TokenStream {
        let (plan, private) = (self.plan, &self.plan.private);
        let (site, function) = (&self.anchor.site, &self.anchor.persisted);
        match (&plan.persist, &plan.storage, &plan.key.stored) {
            (Some(persist), _, Some(key_type)) => {
                let [key, value] = [key_type, value_type].map(
                    |ty| quote!(::core::option::Option::None::<::core::result::Result<#ty, ()>>),
                );
                let (path, serde) = (&persist.path, persist.serde(plan, key, value));
                quote!(#path::invalidate_if(#function, #site, #serde, #predicate))
            }
            (Some(persist), _, None) => {
                let path = &persist.path;
                quote!(#path::invalidate_if_any(#function, #site, #predicate))
            }
            (None, Storage::Given { cache, .. }, Some(_)) => {
                quote!((#cache).invalidate_if(#predicate))
            }
            (None, Storage::Given { cache, .. }, None) => {
                let (key, value) = (hidden("__memo_query"), hidden("value"));
                quote!({
                    let mut #predicate = #predicate;
                    (#cache).invalidate_if(|#key, #value| #predicate(#key, #value))
                })
            }
            (None, _, Some(_)) => quote!(#private::invalidate_if(#site, #predicate)),
            (None, _, None) => quote!(#private::invalidate_if_any(#site, #predicate)),
        }
    }

    /// The functions that name neither a key nor a value.
    fn on_the_whole(&self) -> TokenStream {
        let (plan, change) = (self.plan, &self.change);
        let (site, function) = (&self.anchor.site, &self.anchor.persisted);
        let whole = match &plan.storage {
            Storage::Given { cache, .. } => quote!((#cache)),
            _ => site.clone(),
        };
        let clear = change.finish(match plan.persist.as_ref().map(|persist| &persist.path) {
            Some(path) => quote!(#path::clear(#function, #site)),
            None => quote!(#whole.clear()),
        });
        let (vis, runtime) = (&plan.function.vis, &plan.runtime);
        let (Change { waits, errors, .. }, nothing) = (change, change.returns(quote!(())));
        let (capacity, usize) = (hidden("capacity"), quote!(::core::primitive::usize));
        quote! {
            /// Forgets everything, and all runs in progress.
            #errors #vis #waits fn clear() -> #nothing { #clear }
            /// How many entries are held.
            #vis fn len() -> #usize { #whole.len() }
            /// Whether no entry is held.
            #vis fn is_empty() -> ::core::primitive::bool { #whole.is_empty() }
            /// Sets an exact bound on entries, and evicts down to it.
            #vis fn set_capacity(#capacity: #usize) { #whole.set_capacity(#capacity); }
            /// Drops all expired entries now, and counts them.
            #vis fn purge_expired() -> #usize { #whole.purge_expired() }
            /// The counts so far.
            #vis fn stats() -> #runtime::Stats { #whole.stats() }
            /// Starts the counts afresh.
            #vis fn reset_stats() { #whole.reset_stats(); }
        }
    }
}

/// The `Ok` type of a `Result`, or else the whole return type.
fn value_type(
    Plan {
        function,
        private,
        batch,
        ..
    }: &Plan,
    parameters: &[&Ident],
) -> TokenStream {
    // An error type may borrow from the arguments, which a constant cannot name.
    let output = with_static_lifetimes(function.output.to_token_stream());
    if batch.is_some() {
        return quote!(::core::option::Option<<#output as #private::BatchResult>::Value>);
    }
    if !parameters.iter().any(|name| may_mention(&output, name)) {
        return quote!(<#output as #private::Kept<{
            use #private::NotAResult as _;
            #private::Returns::<#output>::MEMO_IS_RESULT
        }>>::Value);
    }
    // A constant cannot depend on a type parameter. If the spelling misleads, compiling fails.
    match bare(&function.output) {
        Type::Path(ty) if name_and_arguments(&ty.path).0.ends_with("Result") => {
            quote!(<#output as #private::Kept<true>>::Value)
        }
        _ => output,
    }
}
