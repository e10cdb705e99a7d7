//! The option parser that both attributes share. Each attribute brings a [`Grammar`].

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token, parenthesized, token};

use crate::syntax::ungrouped;

/// How an option is written.
#[derive(Clone, Copy, PartialEq)]
pub enum OptionForm {
    /// `unbounded`
    Flag,
    /// `capacity = EXPR`
    Value,
    /// `handle` or `handle = EXPR`
    FlagOrValue,
    /// `skip(a, self)`
    Names,
    /// `untracked` or `untracked(path)`
    FlagOrNames,
}

/// An option's name, its form, and an example to show when it is written wrongly.
pub struct Spec(pub &'static str, pub OptionForm, pub &'static str);

/// The options of one attribute.
pub struct Grammar {
    pub attribute: &'static str,
    pub options: &'static [Spec],
    /// Spellings from other crates, each with what to write here.
    pub foreign: &'static [(&'static str, &'static str)],
}

/// One option as the user wrote it.
pub struct Given {
    pub name: Ident,
    pub value: Option<Expr>,
    pub names: Vec<Ident>,
}

/// The options on one function, each known, well formed and given once.
#[derive(Default)]
pub struct GivenOptions(Vec<Given>);

impl Grammar {
    pub fn parse(&self, tokens: TokenStream) -> Result<GivenOptions> {
        let parser = |input: ParseStream| {
            let mut options = GivenOptions::default();
            while !input.is_empty() {
                let given = self.parse_one(input)?;
                if options.has(&given.name.to_string()) {
                    let message = format!("`{}` is given twice; remove one", given.name);
                    return Err(Error::new(given.name.span(), message));
                }
                options.0.push(given);
                if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                    return Err(input.error("put a comma between options"));
                }
            }
            Ok(options)
        };
        parser.parse2(tokens)
    }

    fn parse_one(&self, input: ParseStream) -> Result<Given> {
        let name = Ident::parse_any(input).map_err(|error| {
            let message = format!("expected an option, such as `{}`", self.options[0].2);
            Error::new(error.span(), message)
        })?;
        let Some(Spec(_, form, example)) = self.options.iter().find(|spec| name == spec.0) else {
            return Err(Error::new(name.span(), self.unknown(&name.to_string())));
        };
        let misspelt = || {
            Error::new(
                name.span(),
                format!("write `{name}` like this: `{example}`"),
            )
        };
        let at_end = |input: ParseStream| input.is_empty() || input.peek(Token![,]);

        let (mut value, mut names) = (None, Vec::new());
        match form {
            OptionForm::Flag | OptionForm::FlagOrValue | OptionForm::FlagOrNames
                if at_end(input) || input.peek(Ident::peek_any) => {}
            OptionForm::Value | OptionForm::FlagOrValue if input.peek(Token![=]) => {
                input.parse::<Token![=]>()?;
                if at_end(input) {
                    return Err(misspelt());
                }
                value = Some(input.parse()?);
            }
            OptionForm::Names | OptionForm::FlagOrNames if input.peek(token::Paren) => {
                let list;
                parenthesized!(list in input);
                let list: TokenStream = list.parse()?;
                let parser = |list: ParseStream| {
                    Punctuated::<_, Token![,]>::parse_terminated_with(list, Ident::parse_any)
                };
                names.extend(parser.parse2(list).map_err(|_| misspelt())?);
            }
            _ => return Err(misspelt()),
        }
        Ok(Given { name, value, names })
    }

    fn unknown(&self, name: &str) -> String {
        let start = format!("`#[{}]` has no option `{name}`", self.attribute);
        if let Some((_, advice)) = self.foreign.iter().find(|(theirs, _)| *theirs == name) {
            return format!("{start}; {advice}");
        }
        let known = || self.options.iter().map(|spec| spec.0);
        match nearest(name, known()) {
            Some(nearest) => format!("{start}; did you mean `{nearest}`?"),
            None => format!(
                "{start}; it takes {}",
                known().collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

/// The candidate that `typed` most resembles, if it is close enough to be a typo.
pub fn nearest<'a>(typed: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .map(|candidate| (strsim::damerau_levenshtein(&typed, candidate), candidate))
        .filter(|(distance, _)| *distance <= typed.len().div_ceil(3))
        .min()
        .map(|(_, candidate)| candidate)
}

impl GivenOptions {
    pub fn get(&self, name: &str) -> Option<&Given> {
        self.0.iter().find(|given| given.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn expr(&self, name: &str) -> Option<&Expr> {
        self.get(name)?.value.as_ref()
    }

    pub fn names(&self, name: &str) -> &[Ident] {
        self.get(name).map_or(&[], |given| &given.names)
    }

    /// The option's value, which must be a string literal that is not blank.
    pub fn string(&self, name: &str) -> Result<Option<&LitStr>> {
        let Some(expr) = self.expr(name) else {
            return Ok(None);
        };
        match ungrouped(expr) {
            Expr::Lit(ExprLit {
                lit: Lit::Str(text),
                ..
            }) if !text.value().trim().is_empty() => Ok(Some(text)),
            _ => Err(Error::new_spanned(
                expr,
                format!("`{name}` takes some text in quotes"),
            )),
        }
    }

    /// The path of the runtime crate: `crate = PATH`, or `::memo_core`.
    pub fn runtime(&self) -> Result<TokenStream> {
        match self.expr("crate").map(ungrouped) {
            None => Ok(quote!(::memo_core)),
            Some(Expr::Path(path)) => Ok(path.to_token_stream()),
            Some(Expr::Lit(ExprLit {
                lit: Lit::Str(text),
                ..
            })) => Ok(text.parse::<syn::Path>()?.to_token_stream()),
            Some(other) => Err(Error::new_spanned(
                other,
                "write a path, as in `crate = memo`",
            )),
        }
    }

    /// Fails, on whichever came later, if both options are given.
    pub fn refuse_together(&self, a: &str, b: &str, advice: &str) -> Result<()> {
        let mut both = self
            .0
            .iter()
            .filter(|given| given.name == a || given.name == b);
        match (both.next(), both.next()) {
            (Some(first), Some(second)) => Err(Error::new(
                second.name.span(),
                format!(
                    "`{}` cannot be used with `{}`; {advice}",
                    second.name, first.name
                ),
            )),
            _ => Ok(()),
        }
    }
}
