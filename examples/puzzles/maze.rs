//! Paths through a maze: a borrowed grid and a position.

use memo_core::memoize;

use crate::input::Line;
use crate::puzzle::{MODULUS, Problem, Puzzle, Result};

/// The paths from this cell to the bottom right one, in steps down or right.
#[memoize]
fn paths(walls: &[Vec<bool>], row: usize, column: usize) -> u64 {
    let (rows, columns) = (walls.len(), walls[0].len());
    if row == rows || column == columns || walls[row][column] {
        0
    } else if (row + 1, column + 1) == (rows, columns) {
        1
    } else {
        (paths(walls, row + 1, column) + paths(walls, row, column + 1)) % MODULUS
    }
}

pub const PUZZLE: Puzzle = Puzzle {
    name: "maze",
    question: "paths down and right, modulo 1000000007",
    format: "rows of equal length, with `.` for an open cell and `#` for a wall",
    default_size: 500,
    largest_size: 10_000,
    generate,
    parse,
};

fn generate(side: usize, random: &mut fastrand::Rng) -> String {
    let mut text = String::new();
    for row in 0..side {
        // The diagonal stays open, so that there is a path.
        let is_wall = |column: usize| row.abs_diff(column) > 1 && random.u8(..10) == 0;
        text.extend(
            (0..side)
                .map(is_wall)
                .map(|wall| if wall { '#' } else { '.' }),
        );
        text.push('\n');
    }
    text
}

fn parse(lines: &[Line]) -> Result<Problem> {
    let mut walls: Vec<Vec<bool>> = Vec::new();
    for line in lines {
        let cells = line.fields().flat_map(str::chars).map(|cell| match cell {
            '.' | '#' => Ok(cell == '#'),
            _ => line.error(format!("`{cell}` is neither `.` nor `#`")),
        });
        let row = cells.collect::<Result<Vec<_>>>()?;
        if let Some(first) = walls.first().filter(|first| first.len() != row.len()) {
            return line.error(format!(
                "expected {} cells, found {}",
                first.len(),
                row.len()
            ));
        }
        walls.push(row);
    }
    Ok(Problem {
        depth: walls.len() + walls[0].len(),
        most_states: (walls.len() * walls[0].len()) as u64,
        answer: Box::new(move || paths(&walls, 0, 0).to_string()),
    })
}
