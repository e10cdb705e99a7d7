//! What the body's tokens suggest. Where they leave a doubt, a hint takes the side that only costs time.

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};

use crate::function::ParsedFunction;
use crate::tokens::{flatten, has_word, is_punct, is_word};

pub struct Hints {
    /// The names that the function passes on as they are, where it calls itself.
    passed_down: Vec<String>,
    /// It names itself, and so is worth the code that makes nested calls quick.
    pub recurses: bool,
    /// It may reach itself, also on another receiver or by a longer path.
    pub may_recurse: bool,
    /// It calls itself in another task or thread, where the runtime cannot see the nesting.
    pub recurses_in_tasks: bool,
    /// It may do so, and so cannot know all that a result was computed from.
    pub is_split: bool,
}

impl Hints {
    pub fn new(function: &ParsedFunction) -> Self {
        let tokens = flatten(function.body.stream());
        let word = |token: &TokenTree| match token {
            TokenTree::Ident(ident) => Some(ident.to_string()),
            _ => None,
        };
        let words: Vec<_> = tokens.iter().filter_map(word).collect();
        let own_name = function.sig.ident.to_string();
        let (mut passed_down, mut calls_itself, mut recurses) = (Vec::new(), false, false);
        let mut may_recurse = false;
        for at in (0..tokens.len()).filter(|&at| word(&tokens[at]).as_ref() == Some(&own_name)) {
            let is_method_call = at >= 2 && is_punct(&tokens[at - 1], '.');
            // A method may reach itself on any value, and a function by any path in its crate.
            may_recurse |= match function.sig.receiver() {
                Some(_) => !is_method_call || arguments_after(&tokens[at + 1..]).is_some(),
                None => path_start(&tokens[..at])
                    .is_some_and(|it| ["crate", "self", "super"].contains(&&*it)),
            };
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
        let is_parallel = |word: &String| {
            word.starts_with("spawn") || word.starts_with("par_") || word.contains("_par_")
        };
        may_recurse |= recurses;
        Self {
            is_split: may_recurse
                && (words.iter().any(is_parallel)
                    || is_handed_over(function.body.stream(), &own_name, true)),
            passed_down,
            recurses,
            may_recurse,
            recurses_in_tasks: calls_itself && words.iter().any(|word| word.starts_with("spawn")),
        }
    }

    pub fn is_passed_down(&self, name: &Ident) -> bool {
        self.passed_down.contains(&name.to_string())
    }
}

/// Methods of std that call a closure on the caller's thread.
const SEQUENTIAL: &str = "all and_then any filter filter_map find find_map flat_map fold for_each from_fn \
    is_none_or is_ok_and is_some_and map map_or map_or_else map_while max_by max_by_key min_by min_by_key \
    or_else or_insert_with position reduce retain scan skip_while sort_by sort_by_cached_key sort_by_key \
    sort_unstable_by sort_unstable_by_key take_while then try_fold try_for_each unwrap_or_else";

/// Whether the function, or a closure that names it, goes to code that may run it on any thread.
fn is_handed_over(tokens: TokenStream, name: &str, to_unknown_code: bool) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut is_in_closure = false;
    tokens.iter().enumerate().any(|(at, token)| {
        let before = at.checked_sub(1).map(|at| &tokens[at]);
        let begins_expression =
            before.is_none_or(|it| is_punct(it, ',') || is_punct(it, '=') || is_word(it, "move"));
        is_in_closure = (is_in_closure && !is_punct(token, ';'))
            || (to_unknown_code && begins_expression && is_punct(token, '|'));
        match token {
            TokenTree::Group(group) if is_in_closure => has_word(group.stream(), name),
            TokenTree::Group(group) => {
                let is_sequential = |callee| SEQUENTIAL.split(' ').any(|it| is_word(callee, it));
                is_handed_over(group.stream(), name, !before.is_some_and(is_sequential))
            }
            _ => {
                let is_argument = tokens.get(at + 1).is_none_or(|next| is_punct(next, ','));
                is_word(token, name) && (is_in_closure || (to_unknown_code && is_argument))
            }
        }
    })
}

/// The first segment of the path that these tokens end in.
fn path_start(mut tokens: &[TokenTree]) -> Option<String> {
    let mut start = None;
    while let [rest @ .., TokenTree::Ident(segment), a, b] = tokens
        && is_punct(a, ':')
        && is_punct(b, ':')
    {
        (start, tokens) = (Some(segment.to_string()), rest);
    }
    start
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
