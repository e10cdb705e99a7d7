//! `persist` and `version`: the static that ties a function to its store.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, ExprLit, Lit, Result};

use crate::options::GivenOptions;
use crate::syntax::ungrouped;
use crate::tokens::{blame, ends, flatten};

pub struct Persist {
    /// The runtime's module for it.
    pub path: TokenStream,
    /// Declares the function's static, and gives a reference to it.
    pub function: TokenStream,
    /// Where the attribute says `persist`.
    pub option: Span,
}

impl Persist {
    pub fn new(options: &GivenOptions, private: &TokenStream) -> Result<Option<Self>> {
        let Some(given) = options.get("persist") else {
            return Ok(None);
        };
        let (path, option) = (quote!(#private::persist), given.name.span());
        let refuse = |message: &str| Err(Error::new(option, message));
        let source = match given.value.as_ref().map(ungrouped) {
            None if !cfg!(feature = "sqlite") => {
                return refuse("`persist` needs the `sqlite` feature of memo-core");
            }
            None => quote!(#path::StoreOrigin::File),
            Some(Expr::Lit(ExprLit {
                lit: Lit::Bool(_), ..
            })) => return refuse("write `persist` alone, or `persist = STORE`"),
            Some(Expr::Lit(ExprLit {
                lit: Lit::Str(url), ..
            })) if !url.value().contains(':') => {
                return refuse(
                    "write a store's URL, such as \"redis://localhost\" or \"sqlite://cache.db\"",
                );
            }
            Some(_) if !cfg!(feature = "store") => {
                return refuse(
                    "`persist = STORE` needs the `sqlite`, `postgres`, `redis` or `store` feature of memo-core",
                );
            }
            Some(_) if !options.has("version") => {
                return refuse(
                    "other builds and programs share this store, so add `version = 1`, and raise it whenever the function's results change",
                );
            }
            Some(store) => {
                let open = quote_spanned!(blame(ends(store).0)=> (&(#store)).memo_store());
                quote!(#path::StoreOrigin::Given(|| { use #path::StoreSource as _; #open }))
            }
        };
        let name = optional(options.string("name")?);
        let version = optional(options.expr("version").map(version).transpose()?);
        let has_handle = options.has("handle");
        let function = quote!({
            static __MEMO_PERSISTED: #path::Function = #path::Function::new(#path::Definition {
                location: || #path::CodeLocation::of(|| ()),
                name: #name,
                version: #version,
                origin: #source,
                has_handle: #has_handle,
            });
            #path::at_load!(#path::list, __MEMO_PERSISTED);
            &__MEMO_PERSISTED
        });
        Ok(Some(Self {
            path,
            function,
            option,
        }))
    }
}

/// Serde's own words for this are about lifetimes that the user never wrote.
pub fn refuse_static_references(ty: impl ToTokens) -> Result<()> {
    let words: Vec<_> = flatten(&ty).iter().map(ToString::to_string).collect();
    match words.windows(3).any(|words| words == ["&", "'", "static"]) {
        true => Err(Error::new_spanned(
            ty,
            "a store cannot give a `&'static` reference back; use an owned type, such as `String`",
        )),
        false => Ok(()),
    }
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

/// As text, so that `2` and `"2"` are one version.
fn version(expr: &Expr) -> Result<TokenStream> {
    let text = match ungrouped(expr) {
        Expr::Lit(ExprLit { lit, .. }) => match lit {
            Lit::Int(number) => Some(number.base10_digits().to_owned()),
            Lit::Float(number) => Some(number.base10_digits().to_owned()),
            Lit::Str(text) => Some(text.value()),
            _ => None,
        },
        // Such as `env!("CARGO_PKG_VERSION")`, which becomes a literal.
        Expr::Macro(call) => return Ok(call.to_token_stream()),
        _ => None,
    };
    let message = r#"write a number or some text, as in `version = 2` or `version = "2024-rates"`"#;
    let text = text.ok_or_else(|| Error::new_spanned(expr, message))?;
    Ok(text.to_token_stream())
}
