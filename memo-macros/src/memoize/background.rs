//! `background`: which functions and arguments it can take.

use syn::{Error, Result, Type};

use super::argument::ArgumentPlan;
use super::key::borrows;
use crate::function::ParsedFunction;
use crate::options::GivenOptions;
use crate::syntax::{shared_reference, wrapped_in};

/// How a job holds an argument.
pub enum Capture {
    Value,
    Reference,
    OptionalReference,
}

pub fn capture(ty: &Type) -> Option<Capture> {
    let is_plain_reference = |ty: &Type| shared_reference(ty).is_some_and(|it| !borrows(&it.elem));
    if !borrows(ty) {
        return Some(Capture::Value);
    }
    if let Some(inner) = wrapped_in(ty, &["Option"]) {
        return is_plain_reference(inner).then_some(Capture::OptionalReference);
    }
    is_plain_reference(ty).then_some(Capture::Reference)
}

pub fn check(
    options: &GivenOptions,
    function: &ParsedFunction,
    arguments: &[ArgumentPlan],
) -> Result<()> {
    let Some(given) = options.get("background") else {
        return Ok(());
    };
    let problem = match (function.is_async(), &given.value) {
        (true, None) => {
            "say what spawns the refreshes of an async function, as in `background = tokio::spawn`"
        }
        (false, Some(_)) => {
            "a function that is not async is refreshed on a shared pool; write `background` alone"
        }
        _ => "",
    };
    if !problem.is_empty() {
        return Err(Error::new(given.name.span(), problem));
    }
    match arguments
        .iter()
        .find(|argument| capture(&argument.ty).is_none())
    {
        None => Ok(()),
        Some(ArgumentPlan { written, label, .. }) => Err(Error::new_spanned(
            written,
            format!(
                "`background` cannot keep a copy of `{label}` for a refresh that outlives the call; pass an owned value, or a plain `&` reference to one that is `Clone`"
            ),
        )),
    }
}
