//! The key: which parts it has, and where each borrows.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Expr, GenericArgument, Lit, Result, Type};

use super::argument::{ArgumentPlan, InputKind};
use crate::syntax::{
    bare, name_and_arguments, plain_name, shared_reference, ungrouped, wrapped_in,
};
use crate::tokens::{blamed_on, find_use, has_word, hidden};

/// The longest tuple that `std` and the runtime have impls for.
const MAX_TUPLE: usize = 12;

/// A key, or a part of one.
pub struct KeyPlan {
    /// Makes the runtime's `Query`.
    pub query: TokenStream,
    /// The owned form, if the macro can name it.
    pub stored: Option<TokenStream>,
    /// Expressions to borrow first, under the names that `query` uses.
    pub computed: Vec<(Ident, TokenStream)>,
    cfg: Option<TokenStream>,
}

impl KeyPlan {
    pub fn of_arguments<'a>(
        arguments: impl Iterator<Item = &'a ArgumentPlan>,
        private: &TokenStream,
    ) -> Result<Self> {
        let mut parts = arguments
            .map(|argument| Self::of_argument(argument, private))
            .collect::<Result<Vec<_>>>()?;
        Ok(if parts.len() == 1 && parts[0].cfg.is_none() {
            parts.remove(0)
        } else {
            Self::tuple(parts)
        })
    }

    fn of_argument(argument: &ArgumentPlan, private: &TokenStream) -> Result<Self> {
        let is_receiver = argument.name == "self";
        let (shape, stored) = shape_of(argument.item.as_ref().unwrap_or(&argument.ty), private).map_err(|problem| {
            let name = &argument.label;
            let is_shared = shared_reference(&argument.ty).is_some();
            let advice = if is_receiver {
                "name what tells instances apart with `key = (self.id, ...)`, or give each a `Cache` with `cache = self.field`".to_owned()
            } else if is_shared {
                format!("share results among the calls that get this very reference with `within({name})`, compute the key with `key = ...`, or leave it out with `skip({name})` if it does not affect the result")
            } else {
                format!("compute the key with `key = ...`, or leave it out with `skip({name})` if it does not affect the result")
            };
            Error::new_spanned(&argument.written, format!("`{name}` cannot be part of the key: {problem}; {advice}"))
        })?;
        let check = Ident::new(
            if is_receiver { "receiver" } else { "argument" },
            Span::call_site(),
        );
        let shape = blamed_on(&argument.written, quote!(#private::PhantomData::<#shape>));
        let name = &argument.name;
        let cfg = &argument.cfg;
        // Where a batch makes a key, the name of its list stands for a reference to one item.
        let borrow = argument.item.is_none().then(|| quote!(&));
        let part = quote!(#private::#check(#borrow #name, #shape));
        let query = match &argument.input {
            Some(InputKind::Reference(holding)) => {
                quote!(#private::input(#part, #private::#holding))
            }
            Some(InputKind::Arc) => quote!(#private::Infer::of(&#name).memo_input(#part)),
            None => part,
        };
        Ok(Self {
            query,
            stored: cfg.is_empty().then_some(stored),
            computed: Vec::new(),
            cfg: (!cfg.is_empty()).then(|| quote!(#(#cfg)*)),
        })
    }

    pub fn of_option(
        expr: &Expr,
        arguments: &[ArgumentPlan],
        private: &TokenStream,
    ) -> Result<Self> {
        match ungrouped(expr) {
            Expr::Closure(_) => Err(Error::new_spanned(
                expr,
                "`key` sees the arguments by name; write it without `|...|`",
            )),
            Expr::Lit(text) if matches!(text.lit, Lit::Str(_)) => Err(Error::new_spanned(
                expr,
                "this would give all calls one key; write the expression without quotes, or `key = ()` if one value is meant",
            )),
            _ => Ok(Self::of_expression(expr, arguments, private, &mut 0)),
        }
    }

    /// The key of an item under `key = ...`, and the same without the item.
    pub fn of_batch_option(
        expr: &Expr,
        list: &ArgumentPlan,
        arguments: &[ArgumentPlan],
        private: &TokenStream,
    ) -> Result<[Self; 2]> {
        let is_list = |part: &Expr| plain_name(part) == Some(&list.name);
        let mut parts = match ungrouped(expr) {
            Expr::Tuple(tuple) => tuple.elems.iter().cloned().collect(),
            _ => vec![expr.clone()],
        };
        let others: Vec<_> = parts
            .iter()
            .filter(|part| !is_list(part))
            .cloned()
            .collect();
        if let Some(used) = others.iter().find_map(|part| find_use(part, &list.name)) {
            let message = format!(
                "each item has a key of its own; write `{used}` alone for the item, as in `key = (user.id, {used})`"
            );
            return Err(Error::new(used.span(), message));
        }
        if others.len() == parts.len() {
            parts.push(Expr::Path(syn::parse2(list.name.to_token_stream())?));
        }
        let key = |parts: Vec<Expr>| {
            Self::of_option(&syn::parse_quote!((#(#parts),*)), arguments, private)
        };
        Ok([key(parts)?, key(others)?])
    }

    fn of_expression(
        expr: &Expr,
        arguments: &[ArgumentPlan],
        private: &TokenStream,
        count: &mut usize,
    ) -> Self {
        let declared = match ungrouped(expr) {
            Expr::Paren(inner) => {
                return Self::of_expression(&inner.expr, arguments, private, count);
            }
            Expr::Tuple(tuple) => {
                let parts = tuple
                    .elems
                    .iter()
                    .map(|part| Self::of_expression(part, arguments, private, count));
                return Self::tuple(parts.collect());
            }
            Expr::Path(path) => arguments
                .iter()
                .find(|argument| path.path.is_ident(&argument.name)),
            _ => None,
        };
        if let Some(Ok(key)) = declared.map(|argument| Self::of_argument(argument, private)) {
            return key;
        }
        *count += 1;
        let name = hidden(&format!("__memo_key{count}"));
        let shape = blamed_on(expr, quote!(#private::Infer::of(#name).memo_shape()));
        let stored = match ungrouped(expr) {
            Expr::Cast(cast) => shape_of(&cast.ty, private).ok().map(|(_, stored)| stored),
            _ => None,
        };
        Self {
            query: quote!(#private::argument(#name, #shape)),
            stored,
            computed: vec![(name, expr.to_token_stream())],
            cfg: None,
        }
    }

    fn tuple(mut parts: Vec<Self>) -> Self {
        if parts.len() > MAX_TUPLE {
            let rest = Self::tuple(parts.split_off(MAX_TUPLE - 1));
            parts.push(rest);
        }
        let (queries, cfgs) = (
            parts.iter().map(|part| &part.query),
            parts.iter().map(|part| &part.cfg),
        );
        let stored: Option<Vec<_>> = parts.iter().map(|part| part.stored.as_ref()).collect();
        Self {
            query: quote!((#(#cfgs #queries,)*)),
            stored: stored.map(|stored| quote!((#(#stored,)*))),
            computed: parts
                .iter()
                .flat_map(|part| part.computed.clone())
                .collect(),
            cfg: None,
        }
    }
}

/// The runtime's `Shape` for a type, and the type that it stores; or why there is none.
fn shape_of(
    ty: &Type,
    private: &TokenStream,
) -> std::result::Result<(TokenStream, TokenStream), &'static str> {
    let wrap = |outer: &str, inner: &Type| {
        let outer = Ident::new(outer, Span::call_site());
        shape_of(inner, private).map(|(shape, stored)| (quote!(#private::#outer<#shape>), stored))
    };
    if matches!(bare(ty), Type::Path(path) if path.path.is_ident("str")) {
        return Ok((quote!(#private::Text), ty.to_token_stream()));
    }
    if !borrows(ty) && !parts_of(ty).into_iter().any(has_path) {
        return Ok((quote!(#private::Whole<_>), ty.to_token_stream()));
    }
    let behind = |target: &Type| match wrap("Behind", target)? {
        (shape, stored) if borrows(target) => Ok((shape, stored)),
        (shape, _) => Ok((shape, quote!(<#target as #private::ToOwned>::Owned))),
    };
    match bare(ty) {
        Type::Reference(reference) if reference.mutability.is_some() => {
            Err("a hit would not change it")
        }
        Type::Reference(reference) => behind(&reference.elem),
        Type::Slice(slice) => {
            wrap("Each", &slice.elem).map(|(shape, item)| (shape, quote!(#private::Vec<#item>)))
        }
        Type::Array(array) => {
            let len = &array.len;
            wrap("Each", &array.elem).map(|(shape, item)| (shape, quote!([#item; #len])))
        }
        Type::Tuple(tuple) => {
            let parts = tuple.elems.iter().map(|part| shape_of(part, private));
            let (shapes, stored): (Vec<_>, Vec<_>) =
                parts.collect::<std::result::Result<_, _>>()?;
            Ok((quote!((#(#shapes,)*)), quote!((#(#stored,)*))))
        }
        Type::Path(path) => {
            let (name, arguments) = name_and_arguments(&path.path);
            match (name.as_str(), arguments.last()) {
                ("Cow" | "Box", Some(GenericArgument::Type(target))) => behind(target),
                ("Vec", Some(GenericArgument::Type(item))) => behind(&syn::parse_quote!([#item])),
                ("Option", Some(GenericArgument::Type(item))) => wrap("Maybe", item)
                    .map(|(shape, item)| (shape, quote!(::core::option::Option<#item>))),
                (name, _) if name.ends_with("Map") || name.ends_with("Set") => {
                    Err("a map or set is kept only with owned items, such as `String` for `&str`")
                }
                _ => Err("it borrows, and has no owned form to keep"),
            }
        }
        _ => Err("it borrows, and has no owned form to keep"),
    }
}

/// The types inside one that a shape can spell out.
fn parts_of(ty: &Type) -> Vec<&Type> {
    match bare(ty) {
        Type::Slice(slice) => vec![&slice.elem],
        Type::Array(array) => vec![&array.elem],
        Type::Tuple(tuple) => tuple.elems.iter().collect(),
        _ => wrapped_in(ty, &["Vec", "Option"]).into_iter().collect(),
    }
}

/// A path is compared by its bytes only where the runtime sees it, and not inside a tuple's `Eq`.
fn has_path(ty: &Type) -> bool {
    has_word(ty, "Path") || has_word(ty, "PathBuf")
}

/// Whether a value of the type holds a reference that is mutable or not `'static`, or a `Cow`.
pub fn borrows(ty: &Type) -> bool {
    match bare(ty) {
        Type::Reference(reference) => {
            reference.mutability.is_some()
                || reference
                    .lifetime
                    .as_ref()
                    .is_none_or(|lifetime| lifetime.ident != "static")
        }
        Type::Slice(slice) => borrows(&slice.elem),
        Type::Array(array) => borrows(&array.elem),
        Type::Tuple(tuple) => tuple.elems.iter().any(borrows),
        Type::Path(path) => {
            let (name, arguments) = name_and_arguments(&path.path);
            name == "Cow"
                || arguments.iter().any(|argument| match argument {
                    GenericArgument::Lifetime(lifetime) => lifetime.ident != "static",
                    GenericArgument::Type(inner) => borrows(inner),
                    _ => false,
                })
        }
        _ => false,
    }
}
