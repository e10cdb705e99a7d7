//! The code that a [`Plan`] becomes. Nothing here can fail.

use proc_macro2::TokenStream;
use quote::quote;

use self::body::Body;
use self::engine::{Locator, new_site};
use self::single::CallKind;
use super::plan::Plan;

mod background;
mod batch;
mod body;
mod call;
mod engine;
mod handle;
mod outcome;
mod persist;
mod single;
mod sources;

pub fn function(plan: &Plan) -> TokenStream {
    if let Some(name) = &plan.handle {
        return handle::expand(plan, name);
    }
    let locator = Locator {
        site: new_site(plan),
        marker: quote!(|| ()),
        persisted: (plan.persist.as_ref()).map(|persist| persist.function.clone()),
    };
    let call = call::expand(plan, &locator, CallKind::Value, &Body::as_written(plan));
    plan.function.with_body(call)
}
