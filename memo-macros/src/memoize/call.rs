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
use syn::{Attribute, Type};

use super::argument::Argument;
use super::function::{Function, Mode};
use super::plan::Plan;
use super::sources;
use super::storage::Storage;
use crate::syntax::bare;
use crate::tokens::{blame, blamed_on, ends, group, has_impl_trait, hidden, may_mention};

/// How an expansion finds the function's cache.
pub struct Anchor {
    /// A `&'static Site`.
    pub site: TokenStream,
    /// A value whose type differs for each instantiation, `Self` and const parameters included.
    pub marker: TokenStream,
    /// Under `persist`, a `&'static Function`.
    pub persisted: Option<TokenStream>,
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
    let (block, sources) = (&plan.function.body, sources::declare(plan));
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
    let recurses = plan.recurses && plan.persist.is_none() && !function.is_async();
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
        _ => quote! {
            #note_call
            match #private::try_hit(&#engine, #query, &#outcome) {
                ::core::result::Result::Ok(#done) => return #done #pick_hit,
                ::core::result::Result::Err(#miss) => #slow::#go_on(#borrowed_engine, #miss, #arguments #manner),
            }
        },
    };
    let unless_bypassed = |lookup: TokenStream| match plan.options.expr("bypass_if") {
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
    let output = function.inferable_output();
    if !function.is_async() {
        return quote! {
            #setup
            let mut #start = #lookup;
            match #start {
                #slow::Start::Done(#done) => #done #pick,
                #slow::Start::Miss(ref mut #miss) => {
                    #before
                    #slow::run #nesting(#miss, &#outcome, move || -> #output { #inside }) #pick
                }
            }
        };
    }
    // The `return` that is never taken gives the block its type, so that `?` can infer.
    let mut future = quote!(async move {
        if let ::core::option::Option::Some(#done) = ::core::option::Option::None::<#output> {
            return #done;
        }
        #inside
    });
    if is_within {
        future = quote!(#engine.around(#future));
    }
    // The result of a hit is gone before the first `await`, so an error need not be `Send`.
    quote! {
        #setup
        let #miss = match #lookup {
            #slow::Start::Done(#done) => return #done #pick,
            #slow::Start::Miss(ref mut #miss) => #slow::take_task(#miss, &#outcome),
        };
        #before
        #slow::run_async(#miss, #outcome, #future).await #pick
    }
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
    let mut lookup = quote!({
        let #query = &#make_query;
        #engine = #find;
        #action
    });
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
    (setup, lookup)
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

fn outcome_of(
    Plan {
        private,
        function,
        options,
        storage,
        ..
    }: &Plan,
) -> TokenStream {
    let [outcome, returns] = locals(["outcome", "returns"]);
    let output = function.inferable_output();
    let mut kind = match bare(&function.output) {
        Type::ImplTrait(_) => quote!(#private::Plain),
        _ => quote!({
            use #private::NotAResult as _;
            #returns.memo_outcome()
        }),
    };
    kind = super::borrowing::check_outcome(function, kind, private);
    let about_errors = [
        ("error_ttl", quote!(KeepErrors)),
        ("stale_if_error", quote!(Fallible)),
    ];
    if let Some((given, wanted)) = about_errors
        .iter()
        .find_map(|(option, wanted)| Some((options.get(option)?, wanted)))
    {
        let kind_at_option = blamed_on(&given.name, kind);
        kind = quote!(#private::needs_result(#kind_at_option, #private::#wanted));
    }
    let kind = match &function.sig.output {
        syn::ReturnType::Default => kind,
        _ => blamed_on(&function.output, kind),
    };
    let checked = match storage {
        Storage::PerThread(_) => quote!(#private::local_return(&#returns, #kind)),
        _ => quote!(#private::shared_return(&#returns, #kind)),
    };
    quote! {
        let #outcome = {
            let #returns = #private::Returns::<#output>(#private::PhantomData);
            #checked
        };
    }
}
