//! Questions about code that is kept as tokens.

use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};

/// A local variable of the expansion, which the user's code cannot name.
pub fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// Such variables, by the role that they have throughout an expansion.
pub fn locals<const N: usize>(names: [&str; N]) -> [Ident; N] {
    names.map(|name| hidden(&format!("__memo_{name}")))
}

/// Errors on this span point at the user's code, while lints know that the macro wrote it.
pub fn blame(span: Span) -> Span {
    Span::call_site().located_at(span)
}

/// The spans of the first and the last token.
pub fn ends(code: impl ToTokens) -> (Span, Span) {
    let mut spans = code
        .into_token_stream()
        .into_iter()
        .map(|token| token.span());
    let first = spans.next().unwrap_or_else(Span::call_site);
    (first, spans.last().unwrap_or(first))
}

/// Wraps an expression so that an unmet bound on its type is reported on the user's code. A span
/// cannot be joined on stable Rust, but an expression's runs from its first token to its last.
pub fn blamed_on(code: impl ToTokens, expr: TokenStream) -> TokenStream {
    let (first, last) = ends(code);
    let mut callee = quote_spanned!(blame(first)=> ::core::convert::identity);
    group(Delimiter::Parenthesis, blame(last), expr).to_tokens(&mut callee);
    callee
}

pub fn group(delimiter: Delimiter, span: Span, content: TokenStream) -> Group {
    let mut group = Group::new(delimiter, content);
    group.set_span(span);
    group
}

/// All tokens in order, with the groups opened.
pub fn flatten(code: impl ToTokens) -> Vec<TokenTree> {
    let open = |token| match token {
        TokenTree::Group(group) => {
            let inner = flatten(group.stream());
            [TokenTree::Group(group)].into_iter().chain(inner).collect()
        }
        other => vec![other],
    };
    code.into_token_stream()
        .into_iter()
        .flat_map(open)
        .collect()
}

pub fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

pub fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

pub fn has_word(code: impl ToTokens, word: &str) -> bool {
    flatten(code).iter().any(|token| is_word(token, word))
}

/// Whether the name may occur in the code, also in a format string.
pub fn may_mention(code: impl ToTokens, name: &Ident) -> bool {
    let text = name.to_string();
    flatten(code).iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Literal(literal) => literal.to_string().contains(&text),
        _ => false,
    })
}

/// A use of the variable in an expression that does not declare one of the same name. In doubt it
/// finds none: the compiler refuses a real use anyway, in less helpful words.
pub fn find_use(expr: impl ToTokens, name: &Ident) -> Option<Ident> {
    let tokens = flatten(expr);
    let punct = |at: usize, wanted| tokens.get(at).is_some_and(|it| is_punct(it, wanted));
    let joint =
        |at: usize| matches!(&tokens[at], TokenTree::Punct(p) if p.spacing() == Spacing::Joint);
    let (mut found, mut in_closure_head, mut in_let) = (None, false, false);
    let has_match_arms =
        (1..tokens.len()).any(|at| punct(at - 1, '=') && joint(at - 1) && punct(at, '>'));
    // Patterns in a match, or in a macro such as `matches!`, may declare the name.
    let has_patterns = has_match_arms
        || (1..tokens.len())
            .any(|at| punct(at - 1, '!') && matches!(tokens[at], TokenTree::Group(_)));
    for (at, token) in tokens.iter().enumerate() {
        let before = at.wrapping_sub(1);
        match token {
            TokenTree::Punct(p) if p.as_char() == '|' => in_closure_head = !in_closure_head,
            TokenTree::Punct(p) if p.as_char() == '=' => in_let = false,
            TokenTree::Ident(ident) if ident == "let" || ident == "for" => in_let = true,
            TokenTree::Ident(ident) if ident == name => {
                if in_closure_head || in_let || has_patterns {
                    return None;
                }
                let is_member = punct(before, '.') || punct(at + 1, ':') || punct(at + 1, '!');
                let in_path = punct(before, ':') && punct(at.wrapping_sub(2), ':');
                if !is_member && !in_path {
                    found = found.or(Some(ident.clone()));
                }
            }
            _ => {}
        }
    }
    found
}

/// The type with every lifetime made `'static`, unless a function type in it may declare some.
pub fn with_static_lifetimes(ty: TokenStream) -> TokenStream {
    let function_words = ["Fn", "FnMut", "FnOnce", "fn", "for"];
    if function_words.iter().any(|word| has_word(&ty, word)) {
        return ty;
    }
    let mut output = TokenStream::new();
    let mut tokens = ty.into_iter().peekable();
    while let Some(token) = tokens.next() {
        output.extend(match token {
            TokenTree::Group(inner) => group(
                inner.delimiter(),
                inner.span(),
                with_static_lifetimes(inner.stream()),
            )
            .into_token_stream(),
            _ if is_punct(&token, '\'') && tokens.next().is_some() => quote!('static),
            _ if is_punct(&token, '&')
                && !tokens.peek().is_some_and(|next| is_punct(next, '\'')) =>
            {
                quote!(&'static)
            }
            _ => token.into(),
        });
    }
    output
}

pub fn has_impl_trait(code: impl ToTokens) -> bool {
    has_word(code, "impl")
}
