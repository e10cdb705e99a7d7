//! Options that take a length of time.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Block, Error, Expr, ExprLit, Lit, Result, Stmt};

use crate::syntax::ungrouped;

const SPELLINGS: &str =
    r#"write a number and a unit, as in "250ms", "30s", "5m", "1h 30m" or "7d""#;

/// A `Duration` expression for the option's value. Strings are checked and converted here, also as
/// the result of a closure or of the branches of an `if` or `match`.
pub fn expand(value: &Expr) -> Result<TokenStream> {
    let mut value = value.clone();
    convert(&mut value)?;
    Ok(value.into_token_stream())
}

fn convert(value: &mut Expr) -> Result<()> {
    let convert_tail = |block: &mut Block| match block.stmts.last_mut() {
        Some(Stmt::Expr(tail, None)) => convert(tail),
        _ => Ok(()),
    };
    if let Some(duration) = literal(value)? {
        let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
        *value = Expr::Verbatim(quote!(::core::time::Duration::new(#seconds, #nanos)));
    }
    match value {
        Expr::Group(group) => convert(&mut group.expr),
        Expr::Closure(closure) => convert(&mut closure.body),
        Expr::Block(block) => convert_tail(&mut block.block),
        Expr::Match(choice) => choice
            .arms
            .iter_mut()
            .try_for_each(|arm| convert(&mut arm.body)),
        Expr::If(choice) => {
            convert_tail(&mut choice.then_branch)?;
            choice
                .else_branch
                .iter_mut()
                .try_for_each(|(_, otherwise)| convert(otherwise))
        }
        _ => Ok(()),
    }
}

/// The option's value, if it is a literal and so is known at compile time.
pub fn literal(value: &Expr) -> Result<Option<std::time::Duration>> {
    let Expr::Lit(ExprLit { lit, .. }) = ungrouped(value) else {
        return Ok(None);
    };
    let parsed = match lit {
        Lit::Str(text) => parse(&text.value()),
        _ => Err(format!(
            "a duration goes in quotes, with its unit; {SPELLINGS}"
        )),
    };
    parsed
        .map(Some)
        .map_err(|message| Error::new(lit.span(), message))
}

fn parse(text: &str) -> std::result::Result<std::time::Duration, String> {
    // `humantime` reads a lone `M` as months, where most people mean minutes.
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(format!(
            "{text:?} could mean minutes or months; write {:?} or {:?}",
            text.replace('M', "m"),
            text.replace('M', "months"),
        ));
    }
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|error| match error {
        humantime::DurationError::NumberOverflow => format!("{text:?} is too long or too precise"),
        _ => format!("{text:?} is not a duration; {SPELLINGS}"),
    })
}

#[cfg(test)]
mod tests {
    use super::parse;
    use std::time::Duration;

    #[test]
    fn case_and_spacing_do_not_matter() {
        for text in [
            "1h 30m",
            "1h30m",
            " 90 min ",
            "1H 30MIN",
            "1.5 Hours",
            "5400S",
        ] {
            assert_eq!(parse(text), Ok(Duration::from_secs(5400)), "{text}");
        }
    }

    #[test]
    fn doubtful_text_is_refused() {
        for text in [
            "5M",
            "1h 5M",
            "5",
            "",
            "-1s",
            "soon",
            "99999999999999999999s",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
