//! The function as written. Its body stays tokens, so a half-typed one is the compiler's to report.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{
    AttrStyle, Attribute, Error, GenericArgument, PathArguments, Result, ReturnType, Signature,
    Type, TypeParamBound, Visibility, parse_quote, token,
};

use crate::syntax::{bare, name_and_arguments};
use crate::tokens::group;

pub struct Function {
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

impl Parse for Function {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut attrs = input.call(Attribute::parse_outer)?;
        let vis = input.parse()?;
        let sig: Signature = input
            .parse()
            .map_err(|_| Error::new(Span::call_site(), "`#[memoize]` goes on a function"))?;
        if let Some(constness) = sig.constness {
            return Err(Error::new(
                constness.span,
                "a cache cannot be used at compile time; remove `const`",
            ));
        }
        if !input.peek(token::Brace) {
            let message = "`#[memoize]` needs a body; put it on each implementation of this method";
            return Err(Error::new(sig.ident.span(), message));
        }
        let mut body = braces(input.parse()?)?;
        let split = |body: ParseStream| Ok((body.call(Attribute::parse_inner)?, body.parse()?));
        let (inner_attrs, statements) = split.parse2(body.stream())?;
        if !inner_attrs.is_empty() {
            body = group(Delimiter::Brace, body.span(), statements);
            attrs.extend(inner_attrs.into_iter().map(|attr| Attribute {
                style: AttrStyle::Outer,
                ..attr
            }));
        }
        let output = match &sig.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, output) => (**output).clone(),
        };
        let mode = if sig.asyncness.is_some() {
            Mode::Async
        } else {
            Mode::Sync
        };
        let mut function = Self {
            attrs,
            vis,
            sig,
            body,
            output,
            mode,
        };
        function.look_inside_future()?;
        Ok(function)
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

impl Function {
    fn look_inside_future(&mut self) -> Result<()> {
        let (Mode::Sync, Some(output)) = (&self.mode, future_output(&self.output)) else {
            return Ok(());
        };
        let mut wrapper: Vec<_> = self.body.stream().into_iter().collect();
        let block = match wrapper.last() {
            Some(TokenTree::Group(call)) if call.delimiter() == Delimiter::Parenthesis => {
                let block = call.stream();
                wrapper.pop();
                block
            }
            _ => wrapper.drain(..).collect(),
        };
        let wrapper: TokenStream = wrapper.into_iter().collect();
        let is_path = wrapper.is_empty() || syn::parse2::<syn::Path>(wrapper.clone()).is_ok();
        match syn::parse2::<syn::ExprAsync>(block) {
            Ok(block) if is_path => {
                let statements = block.block.stmts;
                (self.output, self.body) = (
                    output.clone(),
                    group(Delimiter::Brace, self.body.span(), quote!(#(#statements)*)),
                );
                self.mode = Mode::ReturnsFuture(wrapper);
                Ok(())
            }
            _ => Err(Error::new_spanned(
                &self.output,
                "a future cannot be kept, but its output can; write this as an `async fn`",
            )),
        }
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
            (name, arguments) if name == "Future" => match arguments.first()? {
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
