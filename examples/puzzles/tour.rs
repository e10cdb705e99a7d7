//! The travelling salesman, by Held and Karp's method: a borrowed matrix and a set of bits.

use memo_core::memoize;

use crate::input::Line;
use crate::puzzle::{Problem, Puzzle, Result};

/// The shortest way from `city` through every city that is not yet visited, and back to the first.
#[memoize]
fn shortest(distances: &[Vec<u32>], city: usize, visited: u32) -> u64 {
    let by = |next: usize| {
        u64::from(distances[city][next]) + shortest(distances, next, visited | (1 << next))
    };
    let unvisited = (0..distances.len()).filter(|next| visited & (1 << next) == 0);
    unvisited.map(by).min().unwrap_or(distances[city][0].into())
}

/// Each further city doubles the states, and these already have 96 million.
const MOST_CITIES: usize = 24;

pub const PUZZLE: Puzzle = Puzzle {
    name: "tour",
    question: "shortest round trip through all cities",
    format: "a line for each city, with its distance to every city",
    default_size: 16,
    largest_size: MOST_CITIES,
    generate,
    parse,
};

fn generate(cities: usize, random: &mut fastrand::Rng) -> String {
    let places = Vec::from_iter((0..cities).map(|_| (random.u32(..1000), random.u32(..1000))));
    let row = |from: &(u32, u32)| {
        let distance = |to: &(u32, u32)| from.0.abs_diff(to.0) + from.1.abs_diff(to.1);
        String::from_iter(places.iter().map(|to| format!("{:5}", distance(to)))) + "\n"
    };
    places.iter().map(row).collect()
}

fn parse(lines: &[Line]) -> Result<Problem> {
    let cities = lines.len();
    if cities > MOST_CITIES {
        return Err(format!("{cities} cities are too many; the limit is {MOST_CITIES}").into());
    }
    let rows = lines.iter().map(|line| line.exactly(cities));
    let distances = rows.collect::<Result<Vec<_>>>()?;
    Ok(Problem {
        depth: cities,
        most_states: ((cities as u64 - 1) << cities) / 4 + 1,
        answer: Box::new(move || shortest(&distances, 0, 1).to_string()),
    })
}
