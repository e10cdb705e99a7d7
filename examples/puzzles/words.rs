//! Word break: a borrowed word list, and a call for each of many texts.

use memo_core::memoize;

use crate::input::Line;
use crate::puzzle::{MODULUS, Problem, Puzzle, Result};

/// The ways to write `text`, from the byte `start` on, as a sequence of words.
#[memoize]
fn splits(words: &[String], text: &str, start: usize) -> u64 {
    if start == text.len() {
        return 1;
    }
    let mut ways = 0;
    for word in words {
        if text[start..].starts_with(word) {
            ways = (ways + splits(words, text, start + word.len())) % MODULUS;
        }
    }
    ways
}

pub const PUZZLE: Puzzle = Puzzle {
    name: "words",
    question: "ways to split the texts into words, modulo 1000000007",
    format: "the words on the first line, then a text on each line",
    default_size: 400,
    largest_size: 100_000,
    generate,
    parse,
};

fn generate(texts: usize, random: &mut fastrand::Rng) -> String {
    let mut text = |length| String::from_iter((0..length).map(|_| random.char('a'..='e')));
    let words = Vec::from_iter((0..400).map(|number| text(2 + number % 7)));
    let texts = Vec::from_iter((0..texts).map(|_| text(60)));
    format!("{}\n{}\n", words.join(", "), texts.join("\n"))
}

fn parse(lines: &[Line]) -> Result<Problem> {
    let mut words = Vec::from_iter(lines[0].fields().map(String::from));
    // A word that is listed twice would count its splits twice.
    words.sort_unstable();
    words.dedup();
    let texts = Vec::from_iter(lines[1..].iter().map(|line| line.text.to_owned()));
    let Some(longest) = texts.iter().map(String::len).max() else {
        return Err("no text follows the words".into());
    };
    Ok(Problem {
        depth: longest,
        most_states: longest as u64,
        answer: Box::new(move || {
            let ways = texts.iter().map(|text| splits(&words, text, 0));
            (ways.sum::<u64>() % MODULUS).to_string()
        }),
    })
}
