//! The names that the function's parameters bind, which options and the fingerprint refer to.

use syn::{Attribute, Error, FnArg, Ident, Pat, Result, Signature, Type};

use crate::syntax::{cfgs, subpatterns};

pub struct Binding {
    pub name: Ident,
    pub cfgs: Vec<Attribute>,
    /// Known if the name is a whole parameter other than `self`.
    pub ty: Option<Type>,
}

impl Binding {
    pub fn all(sig: &Signature) -> impl Iterator<Item = Self> {
        sig.inputs.iter().flat_map(Self::of_parameter)
    }

    pub fn find(sig: &Signature, name: &Ident) -> Result<Self> {
        let found = Self::all(sig).find(|binding| binding.name == *name);
        found.ok_or_else(|| {
            let message = format!("`{}` has no argument `{name}`", sig.ident);
            Error::new(name.span(), message)
        })
    }

    fn of_parameter(parameter: &FnArg) -> Vec<Self> {
        let (attributes, names, ty) = match parameter {
            FnArg::Receiver(receiver) => (&receiver.attrs, vec![receiver.self_token.into()], None),
            FnArg::Typed(typed) => {
                let ty = matches!(*typed.pat, Pat::Ident(_)).then_some(&*typed.ty);
                (&typed.attrs, outermost_names(&typed.pat), ty)
            }
        };
        let binding = |name| Self {
            name,
            cfgs: cfgs(attributes),
            ty: ty.cloned(),
        };
        names.into_iter().map(binding).collect()
    }
}

/// In `whole @ (a, b)` the whole stands for its parts.
fn outermost_names(pattern: &Pat) -> Vec<Ident> {
    match pattern {
        Pat::Ident(binding) => vec![binding.ident.clone()],
        _ => subpatterns(pattern)
            .into_iter()
            .flat_map(outermost_names)
            .collect(),
    }
}
