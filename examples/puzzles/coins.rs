//! Making change: one call, or a loop of calls that fills the table from the bottom up.

use memo_core::memoize;

use crate::input::Line;
use crate::puzzle::{Problem, Puzzle, Result};

/// The fewest coins that add up to `amount`, if any do.
#[memoize]
fn fewest(coins: &[u32], amount: u32) -> Option<u32> {
    if amount == 0 {
        return Some(0);
    }
    let with = |&coin| Some(1 + fewest(coins, amount.checked_sub(coin)?)?);
    coins.iter().filter_map(with).min()
}

pub const PUZZLE: Puzzle = Puzzle {
    name: "coins",
    question: "fewest coins that make the amount",
    format: "the amount on the first line, then the values of the coins",
    default_size: 200_000,
    largest_size: 100_000_000,
    generate,
    parse,
};

fn generate(amount: usize, random: &mut fastrand::Rng) -> String {
    let coins = String::from_iter((0..5).map(|_| format!(" {}", random.u32(2..500))));
    format!("{amount}\n1{coins}\n")
}

fn parse(lines: &[Line]) -> Result<Problem> {
    let amount = lines[0].exactly(1)?[0];
    let mut coins = Vec::new();
    for line in &lines[1..] {
        coins.extend(line.numbers()?);
        if coins.contains(&0) {
            return line.error("a coin cannot be worth 0");
        }
    }
    let Some(&smallest) = coins.iter().min() else {
        return Err("no coins follow the amount".into());
    };
    // A loop from the bottom up keeps each call shallow, but visits amounts that no coins reach. It
    // is needed only where one call would go very deep.
    let deepest = amount / smallest;
    let first = if deepest > DEEPEST_CALL { 0 } else { amount };
    Ok(Problem {
        depth: deepest.min(DEEPEST_CALL) as usize,
        most_states: amount.into(),
        answer: Box::new(move || {
            for smaller in first..amount {
                fewest(&coins, smaller);
            }
            fewest(&coins, amount).map_or("impossible".into(), |count| count.to_string())
        }),
    })
}

const DEEPEST_CALL: u32 = 100_000;
