//! Levenshtein distance: two borrowed texts and a position in each.

use memo_core::memoize;

use crate::input::Line;
use crate::puzzle::{Problem, Puzzle, Result};

/// The fewest edits that turn the first `i` characters of `a` into the first `j` of `b`.
#[memoize]
fn distance(a: &[char], b: &[char], i: usize, j: usize) -> usize {
    if i == 0 || j == 0 {
        return i + j;
    }
    if a[i - 1] == b[j - 1] {
        return distance(a, b, i - 1, j - 1);
    }
    let replace = distance(a, b, i - 1, j - 1);
    let delete = distance(a, b, i - 1, j);
    let insert = distance(a, b, i, j - 1);
    1 + replace.min(delete).min(insert)
}

pub const PUZZLE: Puzzle = Puzzle {
    name: "edit",
    question: "fewest edits between two texts",
    format: "two lines, each a text",
    default_size: 800,
    largest_size: 10_000,
    generate,
    parse,
};

fn generate(length: usize, random: &mut fastrand::Rng) -> String {
    let mut text = || String::from_iter((0..length).map(|_| random.char('a'..='f')));
    format!("{}\n{}\n", text(), text())
}

fn parse(lines: &[Line]) -> Result<Problem> {
    let [a, b] = lines else {
        return Err(format!("expected 2 lines, found {}", lines.len()).into());
    };
    let [a, b] = [a, b].map(|line| Vec::from_iter(line.text.chars()));
    Ok(Problem {
        depth: a.len() + b.len(),
        most_states: (a.len() as u64).saturating_mul(b.len() as u64),
        answer: Box::new(move || distance(&a, &b, a.len(), b.len()).to_string()),
    })
}
