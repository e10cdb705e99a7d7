//! The attribute's options, checked against each other and the function.

use proc_macro2::{Span, TokenStream};
use syn::{Error, Expr, Ident, LitStr, Result, Type, TypeReference};

use super::binding::Binding;
use crate::duration;
use crate::function::ParsedFunction;
use crate::options::OptionForm::{Flag, Names, Value};
use crate::options::{GivenOptions, Grammar, Spec};
use crate::syntax::{bare, plain_name, root, ungrouped};

const GRAMMAR: Grammar = Grammar {
    attribute: "idempotent",
    options: &[
        Spec("name", Value, r#"name = "payout""#),
        Spec("store", Value, "store = self.store"),
        Spec("key", Value, "key = request_id"),
        Spec("scope", Value, "scope = user_id"),
        Spec("retry_if", Value, "retry_if = |e| e.is_declined()"),
        Spec("transaction", Value, "transaction = tx"),
        Spec("skip", Names, "skip(client, self)"),
        Spec("fingerprint", Value, "fingerprint = (payee, cents)"),
        Spec("retain", Value, r#"retain = "7d""#),
        Spec("lease", Value, r#"lease = "30s""#),
        Spec("max_wait", Value, r#"max_wait = "10s""#),
        Spec("rerun_unknown", Flag, "rerun_unknown"),
        Spec("recover", Value, "recover = |key| gateway.find(key)"),
        Spec("label", Value, r#"label = format!("{cents} to {payee}")"#),
        Spec(
            "on_replay",
            Value,
            "on_replay = |receipt| receipt.is_replay = true",
        ),
        Spec("tickets", Value, "tickets = self.tickets"),
        Spec("crate", Value, "crate = memo"),
    ],
    foreign: &[
        ("ttl", "`retain` says how long a result is kept"),
        ("tx", "write `transaction = tx`"),
    ],
};

pub struct CallPlan {
    pub runtime: TokenStream,
    pub name: LitStr,
    pub store: Expr,
    pub key: Expr,
    pub scope: Option<Expr>,
    pub tickets: Option<Expr>,
    pub label: Option<Expr>,
    pub recover: Option<Expr>,
    pub on_replay: Option<Expr>,
    pub safety: Safety,
    /// The arguments that are not part of the fingerprint.
    pub left_out: Vec<Ident>,
    /// What takes the place of all the arguments in it.
    pub fingerprint: Option<Expr>,
    pub retain: Option<Retain>,
    pub lease: Option<TokenStream>,
    pub max_wait: Option<TokenStream>,
    pub rerun_unknown: bool,
}

/// How it is known that a failed call had no effect.
pub enum Safety {
    RetryIf(Expr),
    Transaction(Ident, TypeReference),
}

pub enum Retain {
    For(TokenStream),
    Forever,
}

impl CallPlan {
    pub fn parse(tokens: TokenStream, function: &ParsedFunction) -> Result<CallPlan> {
        let options = GRAMMAR.parse(tokens)?;
        let name = name(&options)?;
        let store = required(&options, "store", "to say where records are kept")?;
        let key = required(
            &options,
            "key",
            "from the caller: equal arguments can be two orders",
        )?;
        let safety = safety(&options, function)?;

        let advice = "`fingerprint` takes the place of every argument";
        options.refuse_together("fingerprint", "skip", advice)?;
        for name in ["fingerprint", "label"] {
            if let Some(closure @ Expr::Closure(_)) = options.expr(name).map(ungrouped) {
                let message =
                    format!("`{name}` sees the arguments by name; write it without `|...|`");
                return Err(Error::new_spanned(closure, message));
            }
        }
        let mut left_out = options.names("skip").to_vec();
        for name in &left_out {
            Binding::find(&function.sig, name)?;
        }
        let tickets = options.expr("tickets");
        left_out.extend(tickets.into_iter().chain([store]).filter_map(root).cloned());
        if let Safety::Transaction(name, _) = &safety {
            left_out.push(name.clone());
        }
        if let Some(lease) = options.expr("lease")
            && duration::literal(lease)?.is_some_and(|lease| lease.is_zero())
        {
            return Err(Error::new_spanned(lease, "a lease cannot be zero"));
        }
        let span = |name| options.expr(name).map(duration::expand).transpose();
        Ok(CallPlan {
            runtime: options.runtime()?,
            name,
            store: store.clone(),
            key: key.clone(),
            scope: options.expr("scope").cloned(),
            tickets: tickets.cloned(),
            label: options.expr("label").cloned(),
            recover: options.expr("recover").cloned(),
            on_replay: options.expr("on_replay").cloned(),
            safety,
            left_out,
            fingerprint: options.expr("fingerprint").cloned(),
            retain: match options.expr("retain") {
                Some(value) if is_forever(value) => Some(Retain::Forever),
                _ => span("retain")?.map(Retain::For),
            },
            lease: span("lease")?,
            max_wait: span("max_wait")?,
            rerun_unknown: options.has("rerun_unknown"),
        })
    }
}

fn required<'a>(options: &'a GivenOptions, name: &str, reason: &str) -> Result<&'a Expr> {
    options.expr(name).ok_or_else(|| missing(name, reason))
}

fn missing(name: &str, reason: &str) -> Error {
    let message = format!("`#[idempotent]` needs `{name} = ...` {reason}");
    Error::new(Span::call_site(), message)
}

fn name(options: &GivenOptions) -> Result<LitStr> {
    let reason = "so that renaming the function forgets no records";
    let name = options.string("name")?;
    let name = name.ok_or_else(|| missing("name", reason))?;
    match name.value().len() {
        ..=255 => Ok(name.clone()),
        _ => Err(Error::new(name.span(), "a name has at most 255 bytes")),
    }
}

fn safety(options: &GivenOptions, function: &ParsedFunction) -> Result<Safety> {
    let Some(transaction) = options.expr("transaction") else {
        let reason = "to pick the errors which prove that nothing happened; \
                      if none does, write `retry_if = |_| false`";
        return required(options, "retry_if", reason)
            .cloned()
            .map(Safety::RetryIf);
    };
    for needless in ["retry_if", "lease", "rerun_unknown", "recover"] {
        let advice = "any failure is rolled back, so no outcome is unknown";
        options.refuse_together("transaction", needless, advice)?;
    }
    let misnamed = || {
        let message =
            "name the argument that borrows the transaction, as in `tx: &mut Transaction`";
        Error::new_spanned(transaction, message)
    };
    let name = plain_name(transaction).ok_or_else(misnamed)?;
    match Binding::find(&function.sig, name)?.ty.as_ref().map(bare) {
        Some(Type::Reference(ty)) => Ok(Safety::Transaction(name.clone(), ty.clone())),
        _ => Err(misnamed()),
    }
}

fn is_forever(value: &Expr) -> bool {
    match ungrouped(value) {
        Expr::Lit(literal) => matches!(&literal.lit,
            syn::Lit::Str(text) if text.value().trim().eq_ignore_ascii_case("forever")),
        other => plain_name(other).is_some_and(|name| name == "forever"),
    }
}
