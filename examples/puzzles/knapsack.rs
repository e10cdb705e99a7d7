//! The 0/1 knapsack: a borrowed list of the caller's own type.

use memo_core::memoize;

use crate::input::Line;
use crate::puzzle::{Problem, Puzzle, Result};

#[derive(Clone, PartialEq, Eq, Hash)]
struct Item {
    weight: u32,
    value: u32,
}

/// The greatest value of items from `next` on that together weigh at most `room`.
#[memoize]
fn best_value(items: &[Item], next: usize, room: u32) -> u64 {
    let Some(item) = items.get(next) else {
        return 0;
    };
    let without = best_value(items, next + 1, room);
    match room.checked_sub(item.weight) {
        Some(left) => without.max(u64::from(item.value) + best_value(items, next + 1, left)),
        None => without,
    }
}

pub const PUZZLE: Puzzle = Puzzle {
    name: "knapsack",
    question: "greatest value that fits",
    format: "the weight limit on the first line, then a weight and a value on each line",
    default_size: 200,
    largest_size: 2000,
    generate,
    parse,
};

fn generate(items: usize, random: &mut fastrand::Rng) -> String {
    let item = |_| format!("{} {}\n", random.u32(1..100), random.u32(1..100));
    format!(
        "{}\n{}",
        items * 20,
        String::from_iter((0..items).map(item))
    )
}

fn parse(lines: &[Line]) -> Result<Problem> {
    let room = lines[0].exactly(1)?[0];
    let item = |line: &Line| {
        let numbers = line.exactly(2)?;
        Ok(Item {
            weight: numbers[0],
            value: numbers[1],
        })
    };
    let items = lines[1..].iter().map(item).collect::<Result<Vec<_>>>()?;
    let total_weight = items.iter().map(|item| u64::from(item.weight)).sum();
    let rooms = u64::from(room).min(total_weight) + 1;
    let subsets = 2_u64 << items.len().min(62);
    Ok(Problem {
        depth: items.len(),
        most_states: rooms.saturating_mul(items.len() as u64).min(subsets),
        answer: Box::new(move || best_value(&items, 0, room).to_string()),
    })
}
