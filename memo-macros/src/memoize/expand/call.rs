//! Picks the form of a call: for one key or a batch, and with or without a background refresh.

use proc_macro2::TokenStream;
use quote::quote;

use super::body::Body;
use super::engine::Locator;
use super::single::{self, CallKind};
use super::{background, batch};
use crate::memoize::batch::BatchPlan;
use crate::memoize::plan::Plan;
use crate::tokens::locals;

pub fn expand(plan: &Plan, locator: &Locator, kind: CallKind, body: &Body) -> TokenStream {
    let options = plan.options;
    let has_mode =
        kind != CallKind::Refresh && (options.has("refresh_if") || options.has("background"));
    if !has_mode && plan.batch.is_none() {
        return single::call(plan, locator, kind, body, false);
    }
    let (private, [mode]) = (&plan.private, locals(["mode"]));
    let in_background = kind != CallKind::Refresh && options.has("background");
    let mut choice = match kind {
        CallKind::Refresh => quote!(#private::CallMode::Supersede),
        _ if in_background => quote!(#private::CallMode::ServeDue),
        _ => quote!(#private::CallMode::Wait),
    };
    let renew = (kind != CallKind::Refresh).then_some(("refresh_if", quote!(Renew)));
    for (option, chosen) in renew.into_iter().chain([("bypass_if", quote!(Bypass))]) {
        if let Some((declare, holds)) = plan.condition(option) {
            choice = quote!({
                #declare
                if #holds { #private::CallMode::#chosen } else { #choice }
            });
        }
    }
    let call = match in_background {
        true => background::call(plan, locator, kind, |locator, items| {
            in_mode(plan, locator, CallKind::ValueAndStatus, body, Some(items))
        }),
        false => in_mode(plan, locator, kind, body, None),
    };
    quote!(let #mode = #choice; #call)
}

/// A call that goes as the variable `mode` says. `items` takes the place of a batch's list.
fn in_mode(
    plan: &Plan,
    locator: &Locator,
    kind: CallKind,
    body: &Body,
    items: Option<TokenStream>,
) -> TokenStream {
    match &plan.batch {
        Some(list @ BatchPlan { name, .. }) => batch::call(
            plan,
            list,
            locator,
            kind,
            body,
            &items.unwrap_or(quote!(#name)),
        ),
        None => single::call(plan, locator, kind, body, true),
    }
}
