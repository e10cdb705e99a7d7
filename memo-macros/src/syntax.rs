//! Questions about parsed code, which both attributes ask.

use syn::{Attribute, Expr, GenericArgument, Ident, Pat, PathArguments, Type, TypeReference};

/// Looks through the invisible group that `macro_rules!` puts around an `$expr`.
pub fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        other => other,
    }
}

pub fn plain_name(expr: &Expr) -> Option<&Ident> {
    match ungrouped(expr) {
        Expr::Path(path) => path.path.get_ident(),
        _ => None,
    }
}

/// The `app` in `&app.stores().main`.
pub fn root(expr: &Expr) -> Option<&Ident> {
    match ungrouped(expr) {
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) => root(&index.expr),
        Expr::MethodCall(call) => root(&call.receiver),
        Expr::Paren(inner) => root(&inner.expr),
        Expr::Reference(inner) => root(&inner.expr),
        Expr::Try(inner) => root(&inner.expr),
        Expr::Unary(inner) => root(&inner.expr),
        other => plain_name(other),
    }
}

/// The type without parentheses, or the invisible group of a `$ty`.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        other => other,
    }
}

/// The last name of a path type, and its arguments.
pub fn name_and_arguments(path: &syn::Path) -> (String, Vec<&GenericArgument>) {
    let last = path.segments.last().expect("a path has a segment");
    let arguments = match &last.arguments {
        PathArguments::AngleBracketed(arguments) => arguments.args.iter().collect(),
        _ => Vec::new(),
    };
    (last.ident.to_string(), arguments)
}

/// The `T` in `Wrapper<T, ...>`, if the type is spelled with one of these names.
pub fn wrapped_in<'a>(ty: &'a Type, wrappers: &[&str]) -> Option<&'a Type> {
    let Type::Path(path) = bare(ty) else {
        return None;
    };
    let (name, arguments) = name_and_arguments(&path.path);
    match arguments.first()? {
        GenericArgument::Type(inner) if wrappers.contains(&&*name) => Some(inner),
        _ => None,
    }
}

/// The last name of the type, if it is a path.
pub fn type_name(ty: &Type) -> Option<String> {
    match bare(ty) {
        Type::Path(path) => Some(name_and_arguments(&path.path).0),
        _ => None,
    }
}

/// The type, if it is a `&` and not a `&mut`.
pub fn shared_reference(ty: &Type) -> Option<&TypeReference> {
    match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_none() => Some(reference),
        _ => None,
    }
}

/// The patterns directly inside one. Alternatives bind the same names, so the first stands for all.
pub fn subpatterns(pattern: &Pat) -> Vec<&Pat> {
    match pattern {
        Pat::Ident(binding) => binding.subpat.iter().map(|(_, inner)| &**inner).collect(),
        Pat::Or(or) => or.cases.iter().take(1).collect(),
        Pat::Paren(paren) => vec![&paren.pat],
        Pat::Reference(reference) => vec![&reference.pat],
        Pat::Slice(slice) => slice.elems.iter().collect(),
        Pat::Struct(fields) => fields.fields.iter().map(|field| &*field.pat).collect(),
        Pat::Tuple(tuple) => tuple.elems.iter().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter().collect(),
        _ => Vec::new(),
    }
}

/// A parameter's `#[cfg]` attributes, which each use of it must repeat.
pub fn cfgs(attrs: &[Attribute]) -> Vec<Attribute> {
    let is_cfg = |attr: &&Attribute| attr.path().is_ident("cfg");
    attrs.iter().filter(is_cfg).cloned().collect()
}
