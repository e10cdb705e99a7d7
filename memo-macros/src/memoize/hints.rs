//! What the body's tokens suggest. A hint changes what a call costs, and never what it returns.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};

use super::function::Function;
use crate::tokens::flatten;

pub struct Hints {
    /// The names that the function passes on as they are, where it calls itself.
    passed_down: Vec<String>,
    /// It names itself, and so is worth the code that makes nested calls quick.
    pub recurses: bool,
    /// It calls itself in another task or thread, where the runtime cannot see the nesting.
    pub recurses_in_tasks: bool,
}

impl Hints {
    pub fn new(function: &Function) -> Self {
        let tokens = flatten(function.body.stream());
        let word = |token: &TokenTree| match token {
            TokenTree::Ident(ident) => Some(ident.to_string()),
            _ => None,
        };
        let words: Vec<_> = tokens.iter().filter_map(word).collect();
        let own_name = function.sig.ident.to_string();
        let (mut passed_down, mut calls_itself, mut recurses) = (Vec::new(), false, false);
        for at in (0..tokens.len()).filter(|&at| word(&tokens[at]).as_ref() == Some(&own_name)) {
            let is_method_call = at >= 2 && is_punct(&tokens[at - 1], '.');
            // `map.get(key)` in a function named `get` is no call to itself.
            if is_method_call {
                if word(&tokens[at - 2]).as_deref() != Some("self")
                    || (at >= 3 && is_punct(&tokens[at - 3], '.'))
                {
                    continue;
                }
                passed_down.push("self".to_owned());
            }
            // Nor is `Api::get(key)`.
            let is_in_path =
                at >= 3 && is_punct(&tokens[at - 1], ':') && is_punct(&tokens[at - 2], ':');
            let is_own = |owner: String| ["Self", "self", "crate", "super"].contains(&&*owner);
            if is_in_path && !word(&tokens[at - 3]).is_some_and(is_own) {
                continue;
            }
            recurses = true;
            if let Some(arguments) = arguments_after(&tokens[at + 1..]) {
                calls_itself = true;
                passed_down.extend(bare_names(arguments));
            }
        }
        Self {
            passed_down,
            recurses,
            recurses_in_tasks: calls_itself && words.iter().any(|word| word.starts_with("spawn")),
        }
    }

    pub fn is_passed_down(&self, name: &Ident) -> bool {
        self.passed_down.contains(&name.to_string())
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// The arguments of a call whose name came just before these tokens.
fn arguments_after(tokens: &[TokenTree]) -> Option<TokenStream> {
    let has_turbofish = is_punct(tokens.first()?, ':');
    let mut candidates = tokens
        .iter()
        .take(if has_turbofish { usize::MAX } else { 1 });
    candidates.find_map(|token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis => {
            Some(group.stream())
        }
        _ => None,
    })
}

/// The arguments that are a variable alone, or a new borrow of one.
fn bare_names(arguments: TokenStream) -> Vec<String> {
    let is_borrow = |token: &TokenTree| is_punct(token, '&') || is_punct(token, '*');
    let tokens: Vec<_> = arguments
        .into_iter()
        .filter(|token| !is_borrow(token))
        .collect();
    let name = |argument: &[TokenTree]| match argument {
        [name] => Some(name.to_string()),
        _ => None,
    };
    tokens
        .split(|token| is_punct(token, ','))
        .filter_map(name)
        .collect()
}
