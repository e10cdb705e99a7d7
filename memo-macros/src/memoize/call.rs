//! The memoized function's new body.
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

use proc_macro2::{Delimiter, Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::Attribute;

use super::argument::Argument;
use super::function::{Function, Mode};
use super::key::Key;
use super::outcome::outcome_of;
use super::plan::Plan;
use super::storage::Storage;
use super::{background, batch, sources};

use crate::tokens::{blame, ends, group, has_impl_trait, hidden, may_mention};

/// How an expansion finds the function's cache.
pub struct Anchor {
    /// A `&'static Site`.
    pub site: TokenStream,
    /// A value whose type differs for each instantiation, `Self` and const parameters included.
    pub marker: TokenStream,
    /// Under `persist`, a `&'static Function`.
    pub persisted: Option<TokenStream>,
}

impl Anchor {
    /// Statements that evaluate it once, and an anchor that can then be used in several places.
    pub fn shared(&self) -> (TokenStream, Self) {
        let [site, marker, function] =
            locals(["site", "marker", "function"]).map(|name| quote!(#name));
        let Self {
            site: find_site,
            marker: make_marker,
            persisted,
        } = self;
        let declare = persisted
            .as_ref()
            .map(|find| quote!(let #function = #find;));
        let statements = quote!(let (#site, #marker) = (#find_site, #make_marker); #declare);
        let persisted = persisted.as_ref().map(|_| function);
        (
            statements,
            Self {
                site,
                marker,
                persisted,
            },
        )
    }
}

pub fn expand(plan: &Plan) -> TokenStream {
    let anchor = Anchor {
        site: new_site(plan),
        marker: quote!(|| ()),
        persisted: (plan.persist.as_ref()).map(|persist| persist.function.clone()),
    };
    let mut body = call(plan, &anchor, Purpose::Value, &own_body(plan));
    if let Mode::ReturnsFuture(wrapper) = &plan.function.mode {
        body = quote!(async move { #body });
        if !wrapper.is_empty() {
            body = quote!(#wrapper(#body));
        }
    }
    let Function {
        attrs,
        vis,
        sig,
        body: written,
        ..
    } = &plan.function;
    let body = group(Delimiter::Brace, written.span(), body);
    quote!(#(#attrs)* #vis #sig #body)
}

pub fn new_site(Plan { private, .. }: &Plan) -> TokenStream {
    quote!({
        static __MEMO_SITE: #private::Site = #private::Site::new();
        &__MEMO_SITE
    })
}

/// What runs on a miss.
pub struct Body {
    /// Statements before the closure or `async` block.
    pub before: TokenStream,
    pub inside: TokenStream,
}

fn own_body(plan: &Plan) -> Body {
    let patterns = plan.arguments.iter().filter_map(|argument| {
        let (cfg, name, pattern) = (&argument.cfg, &argument.name, argument.pattern.as_ref()?);
        Some(quote!(#(#cfg)* let #pattern = #name;))
    });
    let is_mentioned = |name| may_mention(&plan.function.body, name);
    // Captures drop in the order of their first mention, and arguments drop last to first. A returned
    // future captures only what it did before.
    let returns_future = matches!(plan.function.mode, Mode::ReturnsFuture(_));
    let captures = plan.arguments.iter().rev().flat_map(|argument| {
        let cfg = &argument.cfg;
        let captured = argument
            .bindings
            .iter()
            .rev()
            .filter(|name| !returns_future || is_mentioned(name));
        captured.map(move |name| quote!(#(#cfg)* let _ = &#name;))
    });
    // The key uses every argument, so a stand-in raises the warning that an unused one is due.
    let is_inert = |attr: &Attribute| {
        [
            "doc", "inline", "must_use", "allow", "expect", "warn", "deny",
        ]
        .iter()
        .any(|name| attr.path().is_ident(name))
    };
    let unused = plan
        .arguments
        .iter()
        .filter(|argument| argument.is_unused && plan.function.attrs.iter().all(is_inert))
        .map(|argument| &argument.name);
    // The label keeps lints from calling the braces unneeded.
    let (block, sources) = (
        &plan.function.body,
        plan.batch.is_none().then(|| sources::declare(plan)),
    );
    Body {
        before: patterns.collect(),
        inside: quote!(#(#captures)* #({ let #unused = (); })* #sources '__memo_body: #block),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Value,
    ValueAndStatus,
    Refresh,
}

pub fn call(plan: &Plan, anchor: &Anchor, purpose: Purpose, body: &Body) -> TokenStream {
    let options = plan.options;
    let has_manner =
        purpose != Purpose::Refresh && (options.has("refresh_if") || options.has("background"));
    if !has_manner && plan.batch.is_none() {
        return single(plan, anchor, purpose, body, false);
    }
    let (private, [manner]) = (&plan.private, locals(["manner"]));
    let in_background = purpose != Purpose::Refresh && options.has("background");
    let mut choice = match purpose {
        Purpose::Refresh => quote!(#private::Manner::Supersede),
        _ if in_background => quote!(#private::Manner::ServeDue),
        _ => quote!(#private::Manner::Wait),
    };
    let renew = (purpose != Purpose::Refresh).then_some(("refresh_if", quote!(Renew)));
    for (option, chosen) in renew.into_iter().chain([("bypass_if", quote!(Bypass))]) {
        if let Some(condition) = options.expr(option) {
            let (copies, holds) = (pattern_copies(plan, condition), hidden("__memo_holds"));
            choice = quote!({
                let #holds: ::core::primitive::bool = { #copies #condition };
                if #holds { #private::Manner::#chosen } else { #choice }
            });
        }
    }
    let call = match in_background {
        true => background::call(plan, anchor, purpose, body),
        false => in_manner(plan, anchor, purpose, body, None),
    };
    quote!(let #manner = #choice; #call)
}

/// A call that goes as the variable `manner` says. `items` takes the place of a batch's list.
pub fn in_manner(
    plan: &Plan,
    anchor: &Anchor,
    purpose: Purpose,
    body: &Body,
    items: Option<TokenStream>,
) -> TokenStream {
    match &plan.batch {
        Some(list @ batch::Batch { name, .. }) => batch::call(
            plan,
            list,
            anchor,
            purpose,
            body,
            &items.unwrap_or(quote!(#name)),
        ),
        None => single(plan, anchor, purpose, body, true),
    }
}

/// What precedes each read under `persist`, where the engine and the query are in scope.
pub fn note_call(plan: &Plan, anchor: &Anchor) -> Option<TokenStream> {
    let (persist, function) = plan.persist.as_ref().zip(anchor.persisted.as_ref())?;
    let note = persist.note_call(plan, function, &anchor.marker);
    Some(quote!(#function.notice_fork(); #note))
}

fn single(
    plan: &Plan,
    anchor: &Anchor,
    purpose: Purpose,
    body: &Body,
    has_manner: bool,
) -> TokenStream {
    let Plan {
        private, function, ..
    } = plan;
    let [outcome, engine, query, start, done, miss] =
        locals(["outcome", "engine", "query", "start", "done", "miss"]);
    let persisted = hidden("__memo_persisted");
    let pick_hit = (purpose != Purpose::ValueAndStatus).then(|| quote!(.0));
    // Under `persist` a miss takes the same steps, from another module.
    let (slow, borrowed_engine, pick) = match &plan.persist {
        None => (private, quote!(&#engine), quote!(#pick_hit)),
        Some(persist) => {
            let pick = match purpose {
                Purpose::Value => quote!(.0),
                Purpose::ValueAndStatus => quote!(.with_status()),
                Purpose::Refresh => quote!(.or_failure()),
            };
            (&persist.path, quote!(#engine), pick)
        }
    };
    let note_call =
        (plan.persist.as_ref()).map(|it| it.note_call(plan, &persisted, &anchor.marker));
    let instance = note_call.as_ref().map(|_| hidden("__memo_instance"));
    let arguments = quote!(#query, &#outcome, #instance);
    let recurses = plan.recurses && !has_manner && plan.persist.is_none() && !function.is_async();
    let (go_on, manner) = match (&plan.persist, function.is_async()) {
        _ if recurses => (quote!(start_nested), None),
        (Some(_), _) => (quote!(start), None),
        (None, true) => (quote!(start), Some(quote!(#private::Manner::Wait))),
        (None, false) => (quote!(start), Some(quote!(#private::Manner::WaitOnThread))),
    };
    let nesting = (plan.persist.is_none()).then(|| quote!(::<#recurses, _, _>));
    let begin = match purpose {
        Purpose::Refresh => {
            let others = other_threads(plan);
            quote!(#note_call #others #slow::start_refresh(#borrowed_engine, #arguments))
        }
        _ if has_manner => {
            let [manner] = locals(["manner"]);
            let others = other_threads(plan)
                .map(|others| quote!(if #manner == #private::Manner::Renew { #others }));
            let start = if plan.persist.is_some() {
                quote!(start_as)
            } else {
                quote!(start)
            };
            quote! {
                #note_call #others
                match #private::try_hit_as(&#engine, #query, &#outcome, #manner) {
                    ::core::result::Result::Ok(#done) => return #done #pick_hit,
                    ::core::result::Result::Err(#miss) => #slow::#start(#borrowed_engine, #miss, #query, &#outcome, #manner, #instance),
                }
            }
        }
        _ => quote! {
            #note_call
            match #private::try_hit(&#engine, #query, &#outcome) {
                ::core::result::Result::Ok(#done) => return #done #pick_hit,
                ::core::result::Result::Err(#miss) => #slow::#go_on(#borrowed_engine, #miss, #arguments #manner),
            }
        },
    };
    let unless_bypassed =
        |lookup: TokenStream| match plan.options.expr("bypass_if").filter(|_| !has_manner) {
            None => lookup,
            Some(condition) => {
                let (copies, bypass) = (pattern_copies(plan, condition), hidden("__memo_bypass"));
                quote!({
                    let #bypass: ::core::primitive::bool = { #copies #condition };
                    if #bypass { #slow::Start::Miss(#slow::Miss::bypass()) } else { #lookup }
                })
            }
        };
    // Even a call that leaves the cache alone brings its references for the calls inside it.
    let is_within = matches!(plan.storage, Storage::Within(_));
    let (mut setup, lookup) = match is_within {
        true => with_engine(plan, anchor, &unless_bypassed(begin)),
        false => {
            let (setup, lookup) = with_engine(plan, anchor, &begin);
            (setup, unless_bypassed(lookup))
        }
    };
    if let Some(function) = &anchor.persisted {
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

/// What runs `inside` as the function's body.
pub fn closure_or_future(
    plan: &Plan,
    capture: Option<TokenStream>,
    inside: &TokenStream,
) -> TokenStream {
    let (output, [done]) = (plan.function.inferable_output(), locals(["done"]));
    if !plan.function.is_async() {
        return quote!(#capture || -> #output { #inside });
    }
    // The `return` that is never taken gives the block its type, so that `?` can infer.
    quote!(async #capture {
        if let ::core::option::Option::Some(#done) = ::core::option::Option::None::<#output> {
            return #done;
        }
        #inside
    })
}

pub fn locals<const N: usize>(names: [&str; N]) -> [Ident; N] {
    names.map(|name| hidden(&format!("__memo_{name}")))
}

/// Invalidates the key on the other threads, under `thread_local`.
pub fn other_threads(plan: &Plan) -> Option<TokenStream> {
    let [engine, query] = locals(["engine", "query"]);
    matches!(plan.storage, Storage::PerThread(_))
        .then(|| quote!(#engine.invalidate_on_other_threads(#query);))
}

/// Statements that declare the outcome and the engine, and an expression that evaluates `action`
/// with those and the query. The key's temporaries end with that expression's statement.
pub fn with_engine(
    plan: &Plan,
    Anchor { site, marker, .. }: &Anchor,
    action: &TokenStream,
) -> (TokenStream, TokenStream) {
    let Plan { private, key, .. } = plan;
    let [outcome, engine, query, cache] = locals(["outcome", "engine", "query", "cache"]);
    let common = quote!(#marker, #query, &#outcome);
    let mut setup = outcome_of(plan);
    // Asking about a type that is still being inferred would decide it.
    let heap = match has_impl_trait(&plan.function.output) {
        true => quote!(#private::guess),
        false => quote!({
            use #private::heap::*;
            #private::Probe::of(&#outcome).memo_heap()
        }),
    };
    let find = match &plan.storage {
        Storage::Shared(configure) => {
            quote!(#private::Site::shared(#site, #common, #configure, #heap))
        }
        Storage::PerThread(configure) => {
            quote!(#private::Site::local(#site, #common, #configure, #heap))
        }
        Storage::Within(configure) => {
            let within = plan.arguments.iter().filter(|argument| argument.is_within);
            let references = within
                .map(|Argument { cfg, name, .. }| quote!(#(#cfg)* #private::reference(#name)));
            let is_async = plan.function.is_async();
            quote!(#private::Site::within(#site, #common, #configure, #heap, (&[#(#references),*], #is_async)))
        }
        Storage::Given {
            cache: expr,
            configure,
            detach,
        } => {
            let copies = pattern_copies(plan, expr);
            let borrow = quote_spanned!(blame(ends(expr).0)=> &(#expr));
            if *detach {
                quote!({ #copies #private::Arc::clone(#private::Site::bind(#site, #common, #borrow, #configure)) })
            } else {
                setup.extend(quote!(#copies let #cache = #borrow;));
                let mut cache = cache;
                cache.set_span(cache.span().located_at(ends(expr).0));
                quote!(#private::Site::bind(#site, #common, #cache, #configure))
            }
        }
    };
    setup.extend(quote!(let #engine;));

    let make_query = &key.query;
    let lookup = quote!({
        let #query = &#make_query;
        #engine = #find;
        #action
    });
    (setup, with_computed_key(plan, key, lookup))
}

/// An expression that evaluates `lookup` with the parts of the key that are computed.
pub fn with_computed_key(plan: &Plan, key: &Key, mut lookup: TokenStream) -> TokenStream {
    if let Some(expr) = plan
        .options
        .expr("key")
        .filter(|_| !key.computed.is_empty())
    {
        let copies = pattern_copies(plan, expr);
        let (names, values): (Vec<_>, Vec<_>) = key.computed.iter().cloned().unzip();
        let result = hidden("__memo_result");
        lookup = quote!({
            #copies
            let #result = match (#(&(#values),)*) { (#(#names,)*) => #lookup };
            #result
        });
    }
    lookup
}

/// Binds the variables of those patterns that left the signature and that the expression uses.
pub fn pattern_copies(plan: &Plan, expr: &syn::Expr) -> TokenStream {
    let used = plan
        .arguments
        .iter()
        .filter(|argument| argument.bindings.iter().any(|name| may_mention(expr, name)));
    used.filter_map(|argument| {
        let (name, pattern) = (&argument.name, argument.pattern.as_ref()?);
        Some(quote! {
            #[allow(unused_variables, unused_mut)]
            let #pattern = ::core::clone::Clone::clone(&#name);
        })
    })
    .collect()
}
