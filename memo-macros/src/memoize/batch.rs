//! `batch`: the function's new body, which is the loop that the runtime's `Batch` describes.
//!
//! ```text
//! fn users(tenant: u32, ids: &[u64]) -> HashMap<u64, User> { BODY }
//!
//! let mut batch = Batch::new(engine, ids.iter(), manner);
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
use quote::{ToTokens, quote};
use syn::{Error, GenericArgument, Result, Type};

use super::argument::Argument;
use super::call::{self, Anchor, Body, Purpose, locals};
use super::function::Function;
use super::key::{Key, borrows};
use super::plan::Plan;
use super::sources;
use crate::options::Options;
use crate::syntax::{bare, name_and_arguments, plain_name};
use crate::tokens::{blamed_on, may_mention};

pub struct Batch {
    /// The argument that lists the items.
    pub name: Ident,
    pub item: Type,
    /// That argument's type, and the collection that it is or borrows.
    written: Type,
    list: TokenStream,
    /// The key without the item, if calls may gather.
    pub others: Option<Key>,
}

impl Batch {
    /// Tells the argument that it is the list.
    pub fn new(
        options: &Options,
        arguments: &mut [Argument],
        private: &TokenStream,
    ) -> Result<Option<Self>> {
        let Some(given) = options.expr("batch") else {
            return Ok(None);
        };
        let is_named = |argument: &&mut Argument| plain_name(given) == Some(&argument.name);
        let Some(argument) = arguments.iter_mut().find(is_named) else {
            let message =
                "write the name of the argument that lists the items, as in `batch = ids`";
            return Err(Error::new_spanned(given, message));
        };
        if argument.skipped || !argument.cfg.is_empty() {
            let message =
                "each item is part of its key, so the list cannot be in `skip` or under `#[cfg]`";
            return Err(Error::new_spanned(given, message));
        }
        let Some((item, list)) = item_and_list(&argument.ty, private) else {
            let message = "`batch` needs a list that it can make a shorter one of: a slice, or a `Vec`, `VecDeque`, `HashSet` or `BTreeSet`, owned or behind `&`";
            return Err(Error::new_spanned(&argument.written, message));
        };
        for option in ["gather", "background"] {
            if options.has(option) && borrows(&item) {
                let message = format!(
                    "`{option}` passes items to another call, so they cannot borrow; use an owned type, such as `String`"
                );
                return Err(Error::new_spanned(&item, message));
            }
        }
        argument.item = Some(item.clone());
        let (name, written, others) = (argument.name.clone(), argument.ty.clone(), None);
        Ok(Some(Self {
            name,
            item,
            written,
            list,
            others,
        }))
    }

    /// A `Cache` of the user's may have been told to.
    pub fn may_gather(&self, options: &Options) -> bool {
        (options.has("gather") || options.has("cache")) && !borrows(&self.item)
    }

    /// Declares the argument as the function takes it, from `items`, which collects into any list.
    pub fn bind(&self, items: impl ToTokens, is_mut: bool) -> TokenStream {
        let Self { name, list, .. } = self;
        let ([owned], mutability) = (locals(["list"]), is_mut.then(|| quote!(mut)));
        let argument = match bare(&self.written) {
            Type::Reference(reference) if matches!(bare(&reference.elem), Type::Slice(_)) => {
                quote!(&#owned[..])
            }
            Type::Reference(_) => quote!(&#owned),
            _ => quote!(#owned),
        };
        quote!(let #owned: #list = #items; let #mutability #name = #argument;)
    }

    /// The same for a list of one item.
    pub fn bind_one(&self, item: impl ToTokens) -> TokenStream {
        self.bind(
            quote!(::core::iter::Iterator::collect(::core::iter::once(#item))),
            false,
        )
    }
}

fn item_and_list(ty: &Type, private: &TokenStream) -> Option<(Type, TokenStream)> {
    let list = match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_none() => &reference.elem,
        _ => ty,
    };
    match bare(list) {
        Type::Slice(slice) => {
            let item = &slice.elem;
            Some(((**item).clone(), quote!(#private::Vec<#item>)))
        }
        Type::Path(path) => match name_and_arguments(&path.path) {
            (name, arguments) if name.starts_with("Vec") || name.ends_with("Set") => {
                match arguments.first()? {
                    GenericArgument::Type(item) => Some((item.clone(), list.to_token_stream())),
                    _ => None,
                }
            }
            _ => None,
        },
        _ => None,
    }
}

/// Refuses what is surely no map, of which the compiler would complain at each step of the loop.
pub fn check_output(output: &Type) -> Result<()> {
    if let Type::Path(path) = bare(output) {
        match name_and_arguments(&path.path) {
            (name, arguments) if name == "Result" => {
                return match arguments.first() {
                    Some(GenericArgument::Type(map)) => check_output(map),
                    _ => Ok(()),
                };
            }
            (name, _) if !["Vec", "Option", "Arc"].contains(&&*name) => return Ok(()),
            _ => {}
        }
    }
    let message = "a function with `batch` returns a `HashMap` or `BTreeMap` from each item to its value, or a `Result` of one";
    Err(Error::new_spanned(output, message))
}

/// `<R as BatchResult>`.
pub fn result_trait(function: &Function, private: &TokenStream) -> TokenStream {
    let output = function.inferable_output();
    quote!(<#output as #private::BatchResult>)
}

/// Statements that return if `items` is empty, and otherwise declare the outcome and the engine.
/// If there is an expression `also`, the variable `found` gets its value.
pub fn find_engine(
    plan: &Plan,
    batch: &Batch,
    anchor: &Anchor,
    items: &TokenStream,
    give: impl Fn(TokenStream) -> TokenStream,
    also: &TokenStream,
) -> TokenStream {
    let (Plan { private, .. }, name) = (plan, &batch.name);
    let ([first, found], output) = (locals(["first", "found"]), plan.function.inferable_output());
    let (setup, find) = call::with_engine(plan, anchor, also);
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
    batch: &Batch,
    action: impl Fn(TokenStream) -> TokenStream,
) -> TokenStream {
    let (name, query) = (&batch.name, &plan.key.query);
    call::with_computed_key(plan, &plan.key, action(quote!(|#name| #query)))
}

/// `items` holds the list, and the variable `manner` says how to call.
pub fn call(
    plan: &Plan,
    batch: &Batch,
    anchor: &Anchor,
    purpose: Purpose,
    body: &Body,
    items: &TokenStream,
) -> TokenStream {
    let Plan {
        private, function, ..
    } = plan;
    let [
        outcome,
        engine,
        manner,
        state,
        done,
        ran,
        missing,
        found,
        tier,
    ] = locals([
        "outcome", "engine", "manner", "batch", "done", "ran", "missing", "found", "tier",
    ]);
    let (waits, suffix) = match function.is_async() {
        true => (Some(quote!(.await)), "_async"),
        false => (None, ""),
    };
    let [wait, run, read, write] =
        ["wait", "run", "read", "write"].map(|step| quote::format_ident!("{step}{suffix}"));
    let is_fallible = plan.persist.is_some() && purpose == Purpose::Refresh;
    let pick = (purpose != Purpose::ValueAndStatus).then(|| quote!(.0));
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
    if let (Some(persist), Some(function)) = (&plan.persist, &anchor.persisted) {
        let path = &persist.path;
        instance = persist.instance(plan, function, &anchor.marker);
        instance = quote!({ #function.notice_fork();  #instance });
        open = quote!(let mut #tier = #path::BatchTier::new(#found, #manner););
        note_calls = with_key(
            plan,
            batch,
            |key| quote!(#tier.note_calls(#items.iter(), #key)),
        );
        ask = quote!(#tier.#read(&mut #state) #waits;);
        finish = quote!(#tier.finish(&mut #state, &#outcome, #ran));
        store = quote!(#tier.#write() #waits;);
    }
    let find = find_engine(plan, batch, anchor, items, give, &instance);
    let advance = end(with_key(
        plan,
        batch,
        |key| quote!(#state.advance(&#outcome, #key)),
    ));
    let gather = batch.others.as_ref().map(|others| {
        let query = &others.query;
        call::with_computed_key(plan, others, quote!(#state.gather(&#query)))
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
        let mut #state = #private::Batch::new(&#engine, #items.iter(), #manner);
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
fn arguments_for_a_run(plan: &Plan, batch: &Batch, missing: &Ident) -> TokenStream {
    let private = &plan.private;
    let declare = |argument: &Argument| {
        let Argument { cfg, name, .. } = argument;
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
    let is_moved = |argument: &Argument| {
        argument.name == "self"
            && may_mention(inside, &argument.name)
            && !matches!(bare(&argument.ty), Type::Reference(it) if it.mutability.is_none())
    };
    let capture = (!plan.arguments.iter().any(is_moved)).then(|| quote!(move));
    let run = call::closure_or_future(plan, capture, &quote!(#before #inside));
    quote!(#run)
}
