//! The function that the attribute is on.

use proc_macro2::TokenStream;
use syn::{
    Attribute, Error, Expr, ExprAsync, FnArg, GenericArgument, Ident, Item, ItemFn, Pat,
    PathArguments, Result, ReturnType, Stmt, Type, TypeParamBound,
};

use crate::syntax::{cfgs, subpatterns};

pub struct Function {
    pub item: ItemFn,
    pub kind: Kind,
    /// The `Result` that the body gives.
    pub output: Type,
    pub arguments: Vec<Argument>,
}

pub enum Kind {
    Plain,
    Async,
    /// The body is `Box::pin(async move { ... })`, as `#[async_trait]` leaves it.
    Boxed(Box<ExprAsync>),
}

/// A name that the parameters bind.
pub struct Argument {
    pub name: Ident,
    pub cfgs: Vec<Attribute>,
    /// Known if the name is a whole parameter other than `self`.
    pub ty: Option<Type>,
}

impl Function {
    pub fn parse(tokens: TokenStream) -> Result<Function> {
        let item = match syn::parse2(tokens)? {
            Item::Fn(item) => item,
            other => {
                let message = "`#[idempotent]` goes on a function that has a body";
                return Err(Error::new_spanned(other, message));
            }
        };
        if let Some(constness) = item.sig.constness {
            let message = "a `const fn` cannot reach a store; remove `const`";
            return Err(Error::new_spanned(constness, message));
        }
        let ReturnType::Type(_, output) = &item.sig.output else {
            let message = "an idempotent function returns a `Result`, since a repeat can fail";
            return Err(Error::new_spanned(&item.sig.ident, message));
        };
        let (kind, output) = match (boxed_body(&item), future_output(output)) {
            _ if item.sig.asyncness.is_some() => (Kind::Async, &**output),
            (Some(body), Some(output)) => (Kind::Boxed(Box::new(body.clone())), output),
            (None, Some(_)) => {
                let message = "`#[idempotent]` cannot see this future's body; write an `async fn`";
                return Err(Error::new_spanned(output, message));
            }
            (_, None) => (Kind::Plain, &**output),
        };
        Ok(Function {
            kind,
            output: output.clone(),
            arguments: item.sig.inputs.iter().flat_map(arguments).collect(),
            item,
        })
    }

    pub fn argument(&self, name: &Ident) -> Result<&Argument> {
        let found = self.arguments.iter().find(|known| known.name == *name);
        found.ok_or_else(|| {
            let message = format!("`{}` has no argument `{name}`", self.item.sig.ident);
            Error::new(name.span(), message)
        })
    }
}

fn arguments(parameter: &FnArg) -> Vec<Argument> {
    let (attributes, names, ty) = match parameter {
        FnArg::Receiver(receiver) => (&receiver.attrs, vec![receiver.self_token.into()], None),
        FnArg::Typed(typed) => {
            let ty = matches!(*typed.pat, Pat::Ident(_)).then_some(&*typed.ty);
            (&typed.attrs, bound_names(&typed.pat), ty)
        }
    };
    let argument = |name| Argument {
        name,
        cfgs: cfgs(attributes),
        ty: ty.cloned(),
    };
    names.into_iter().map(argument).collect()
}

/// In `whole @ (a, b)` the whole stands for its parts.
fn bound_names(pattern: &Pat) -> Vec<Ident> {
    match pattern {
        Pat::Ident(binding) => vec![binding.ident.clone()],
        _ => subpatterns(pattern)
            .into_iter()
            .flat_map(bound_names)
            .collect(),
    }
}

fn boxed_body(item: &ItemFn) -> Option<&ExprAsync> {
    let [Stmt::Expr(Expr::Call(call), None)] = &item.block.stmts[..] else {
        return None;
    };
    match (&*call.func, call.args.first()?) {
        (Expr::Path(pin), Expr::Async(body)) if pin.path.segments.last()?.ident == "pin" => {
            Some(body)
        }
        _ => None,
    }
}

/// The `R` in `Pin<Box<dyn Future<Output = R>>>` or `impl Future<Output = R>`.
fn future_output(ty: &Type) -> Option<&Type> {
    let bounds = match ty {
        Type::Path(path) => {
            let wrapper = path.path.segments.last();
            let wrapper = wrapper.filter(|last| last.ident == "Pin" || last.ident == "Box")?;
            return match first_argument(&wrapper.arguments)? {
                GenericArgument::Type(inner) => future_output(inner),
                _ => None,
            };
        }
        Type::TraitObject(object) => &object.bounds,
        Type::ImplTrait(opaque) => &opaque.bounds,
        _ => return None,
    };
    bounds.iter().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) => {
            match first_argument(&bound.path.segments.last()?.arguments)? {
                GenericArgument::AssocType(output) if output.ident == "Output" => Some(&output.ty),
                _ => None,
            }
        }
        _ => None,
    })
}

fn first_argument(arguments: &PathArguments) -> Option<&GenericArgument> {
    match arguments {
        PathArguments::AngleBracketed(list) => list.args.first(),
        _ => None,
    }
}
