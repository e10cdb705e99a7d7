//! Classic dynamic programs, each a plain recursion under the bare attribute.
//!
//! ```sh
//! cargo run --release --example puzzles                          # all, on generated input
//! cargo run --release --example puzzles -- maze --size 1000
//! cargo run --release --example puzzles -- knapsack items.txt
//! cargo run --release --example puzzles -- --help                # the formats of the files
//! ```

mod arguments;
mod coins;
mod edit;
mod input;
mod knapsack;
mod maze;
mod puzzle;
#[cfg(test)]
mod tests;
mod tour;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;

use arguments::Arguments;
use puzzle::{Puzzle, Result};

const PUZZLES: &[Puzzle] = &[
    edit::PUZZLE,
    knapsack::PUZZLE,
    maze::PUZZLE,
    words::PUZZLE,
    coins::PUZZLE,
    tour::PUZZLE,
];

/// About as many small states as fit the memory that a recursion may hold.
const MANY_STATES: u64 = 20_000_000;

fn run() -> Result<()> {
    let arguments = Arguments::parse(std::env::args_os().skip(1))?;
    let mut output = io::stdout();
    if arguments.help {
        return Ok(write!(output, "{}", arguments::help())?);
    }
    for puzzle in arguments.puzzles {
        let text = match &arguments.file {
            Some(path) => input::read(path)?,
            None => {
                let random = &mut fastrand::Rng::with_seed(arguments.seed);
                (puzzle.generate)(arguments.size.unwrap_or(puzzle.default_size), random)
            }
        };
        if arguments.print {
            write!(output, "{text}")?;
            continue;
        }
        let problem = puzzle.read(&text)?;
        if problem.most_states > MANY_STATES {
            eprintln!(
                "warning: {} may have up to {} states; those that do not fit in memory are \
                 computed again, which can take very long",
                puzzle.name, problem.most_states
            );
        }
        let solution = problem.solve()?;
        writeln!(
            output,
            "{:<8} {:>9} states {:>9.1?}   {}: {}",
            puzzle.name, solution.states, solution.time, puzzle.question, solution.answer
        )?;
    }
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
