//! The function under either attribute. Its body stays tokens, so a half-typed one is the compiler's
//! to report.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::{
    AttrStyle, Attribute, Error, GenericArgument, PathArguments, Result, ReturnType, Signature,
    Token, Type, TypeParamBound, Visibility, parse_quote, token,
};

use crate::syntax::{bare, name_and_arguments};
use crate::tokens::{group, locals};

pub struct ParsedFunction {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    pub body: Group,
    /// What a call gives, once awaited if it is async.
    pub output: Type,
    pub mode: Mode,
}

pub enum Mode {
    Sync,
    Async,
    /// A plain function whose body is one `async` block, as `#[async_trait]` writes. Holds the
    /// function around that block, such as `Box::pin`.
    ReturnsFuture(TokenStream),
}

/// An attribute's words for the functions that it cannot take.
pub struct Refusals {
    pub attribute: &'static str,
    pub const_fn: &'static str,
    /// It returns a future, and its body is not one `async` block.
    pub opaque_future: &'static str,
}

impl ParsedFunction {
    pub fn parse(item: TokenStream, refusals: &Refusals) -> Result<Self> {
        let parser = |input: ParseStream| Self::parse_as_written(input, refusals);
        let mut function = parser.parse2(item)?;
        if let (Mode::Sync, Some(output)) = (&function.mode, future_output(&function.output)) {
            let Some((wrapper, block)) = async_block(&function.body) else {
                return Err(Error::new_spanned(&function.output, refusals.opaque_future));
            };
            function.output = output.clone();
            function.body = hoist_attributes(block, &mut function.attrs)?;
            function.mode = Mode::ReturnsFuture(wrapper);
        }
        Ok(function)
    }

    fn parse_as_written(input: ParseStream, refusals: &Refusals) -> Result<Self> {
        let attribute = refusals.attribute;
        let mut attrs = input.call(Attribute::parse_outer)?;
        let vis = input.parse()?;
        let sig: Signature = input.parse().map_err(|_| {
            let message = format!("`#[{attribute}]` goes on a function");
            Error::new(Span::call_site(), message)
        })?;
        if let Some(constness) = sig.constness {
            return Err(Error::new(constness.span, refusals.const_fn));
        }
        if !input.peek(token::Brace) {
            let message = format!(
                "`#[{attribute}]` needs a body; put it on each implementation of this method"
            );
            return Err(Error::new(sig.ident.span(), message));
        }
        let body = hoist_attributes(braces(input.parse()?)?, &mut attrs)?;
        let output = match &sig.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, output) => (**output).clone(),
        };
        let mode = match sig.asyncness {
            Some(_) => Mode::Async,
            None => Mode::Sync,
        };
        Ok(Self {
            attrs,
            vis,
            sig,
            body,
            output,
            mode,
        })
    }

    pub fn is_async(&self) -> bool {
        !matches!(self.mode, Mode::Sync)
    }

    /// The output as an expression may name it: each `impl Trait` is left to inference.
    pub fn inferable_output(&self) -> TokenStream {
        let mut output = self.output.clone();
        infer_opaque_types(&mut output);
        output.into_token_stream()
    }

    /// A `return` that is never taken. At the top of an `async` block it gives the block its type, so
    /// that `?` and coercions can infer.
    pub fn declare_output(&self) -> TokenStream {
        let (output, [done]) = (self.inferable_output(), locals(["done"]));
        quote! {
            if let ::core::option::Option::Some(#done) = ::core::option::Option::None::<#output> {
                return #done;
            }
        }
    }

    /// The function with other statements, which may await if it is async in any way.
    pub fn with_body(&self, mut statements: TokenStream) -> TokenStream {
        if let Mode::ReturnsFuture(wrapper) = &self.mode {
            statements = quote!(async move { #statements });
            if !wrapper.is_empty() {
                statements = quote!(#wrapper(#statements));
            }
        }
        let Self {
            attrs, vis, sig, ..
        } = self;
        let body = group(Delimiter::Brace, self.body.span(), statements);
        quote!(#(#attrs)* #vis #sig #body)
    }
}

/// The body's own group, so that a syntax error in it is reported at the same place, and so once.
fn braces(token: TokenTree) -> Result<Group> {
    match token {
        TokenTree::Group(body) if body.delimiter() == Delimiter::Brace => Ok(body),
        TokenTree::Group(invisible) => braces(syn::parse2(invisible.stream())?),
        other => Err(Error::new(other.span(), "expected the function's body")),
    }
}

/// Moves the body's inner attributes to the function, since statements will come before it.
fn hoist_attributes(body: Group, attrs: &mut Vec<Attribute>) -> Result<Group> {
    let split = |body: ParseStream| Ok((body.call(Attribute::parse_inner)?, body.parse()?));
    let (inner, statements) = split.parse2(body.stream())?;
    if inner.is_empty() {
        return Ok(body);
    }
    attrs.extend(inner.into_iter().map(|attr| Attribute {
        style: AttrStyle::Outer,
        ..attr
    }));
    Ok(group(Delimiter::Brace, body.span(), statements))
}

/// The path and the block of `{ PATH(async move { ... }) }`. The path and its call are optional.
fn async_block(body: &Group) -> Option<(TokenStream, Group)> {
    let mut wrapper: Vec<_> = body.stream().into_iter().collect();
    let expression = match wrapper.last()? {
        TokenTree::Group(call) if call.delimiter() == Delimiter::Parenthesis => {
            let argument = call.stream();
            wrapper.pop();
            argument
        }
        _ => wrapper.drain(..).collect(),
    };
    let wrapper: TokenStream = wrapper.into_iter().collect();
    let is_path = wrapper.is_empty() || syn::parse2::<syn::Path>(wrapper.clone()).is_ok();
    let block = |input: ParseStream| {
        input.call(Attribute::parse_outer)?;
        input.parse::<Token![async]>()?;
        input.parse::<Option<Token![move]>>()?;
        let block = braces(input.parse()?)?;
        input.parse::<Option<Token![,]>>()?;
        Ok(block)
    };
    is_path.then_some((wrapper, block.parse2(expression).ok()?))
}

/// `T` in `impl Future<Output = T>`, `Pin<Box<dyn Future<Output = T>>>` and `BoxFuture<T>`.
fn future_output(ty: &Type) -> Option<&Type> {
    let bounds = match bare(ty) {
        Type::ImplTrait(opaque) => &opaque.bounds,
        Type::TraitObject(object) => &object.bounds,
        Type::Path(ty) => {
            let (name, arguments) = name_and_arguments(&ty.path);
            return match (name.as_str(), arguments.last()?) {
                ("Pin" | "Box", GenericArgument::Type(inner)) => future_output(inner),
                ("BoxFuture" | "LocalBoxFuture", GenericArgument::Type(output)) => Some(output),
                _ => None,
            };
        }
        _ => return None,
    };
    bounds.iter().find_map(|bound| {
        let TypeParamBound::Trait(bound) = bound else {
            return None;
        };
        match name_and_arguments(&bound.path) {
            (name, arguments) if name.ends_with("Future") => match arguments.first()? {
                GenericArgument::AssocType(output) => Some(&output.ty),
                _ => None,
            },
            _ => None,
        }
    })
}

fn infer_opaque_types(ty: &mut Type) {
    match ty {
        Type::ImplTrait(_) => *ty = parse_quote!(_),
        Type::Array(array) => infer_opaque_types(&mut array.elem),
        Type::Group(group) => infer_opaque_types(&mut group.elem),
        Type::Paren(paren) => infer_opaque_types(&mut paren.elem),
        Type::Reference(reference) => infer_opaque_types(&mut reference.elem),
        Type::Slice(slice) => infer_opaque_types(&mut slice.elem),
        Type::Tuple(tuple) => tuple.elems.iter_mut().for_each(infer_opaque_types),
        Type::Path(ty) => {
            for segment in &mut ty.path.segments {
                let PathArguments::AngleBracketed(arguments) = &mut segment.arguments else {
                    continue;
                };
                for argument in &mut arguments.args {
                    if let GenericArgument::Type(inner) = argument {
                        infer_opaque_types(inner);
                    }
                }
            }
        }
        _ => {}
    }
}
