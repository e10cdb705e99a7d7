//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::slice;

use crate::PUZZLES;
use crate::puzzle::{Puzzle, Result};

const USAGE: &str = "\
usage: puzzles [PUZZLE [FILE]] [--size N] [--seed N] [--print]

With no PUZZLE, all are solved. With no FILE, the input is generated; `-` is standard input.

  --size N   the size of the generated input
  --seed N   which input of that size
  --print    print the input instead of solving it
";

pub fn help() -> String {
    let describe = |puzzle: &Puzzle| {
        let Puzzle {
            name,
            question,
            format,
            default_size,
            ..
        } = puzzle;
        format!("\n{name}: {question}\n  reads {format}\n  default size: {default_size}\n")
    };
    USAGE.to_owned() + &PUZZLES.iter().map(describe).collect::<String>()
}

#[derive(Default)]
pub struct Arguments {
    pub puzzles: &'static [Puzzle],
    pub file: Option<PathBuf>,
    pub size: Option<usize>,
    pub seed: u64,
    pub print: bool,
    pub help: bool,
}

impl Arguments {
    pub fn parse(mut words: impl Iterator<Item = OsString>) -> Result<Self> {
        let mut parsed = Self::default();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let (option, attached) = match text.split_once('=') {
                Some((option, value)) => (option, Some(value.into())),
                None => (&*text, None),
            };
            match option {
                "-h" | "--help" => parsed.help = true,
                "--print" => parsed.print = true,
                "--seed" => parsed.seed = number(option, attached.or_else(|| words.next()))?,
                "--size" => {
                    let size = number(option, attached.or_else(|| words.next()))?;
                    parsed.size = Some(size.try_into()?);
                }
                _ if option.starts_with('-') && option != "-" => {
                    return Err(format!("unknown option `{option}`; try --help").into());
                }
                _ if parsed.puzzles.is_empty() => parsed.puzzles = slice::from_ref(find(&text)?),
                _ if parsed.file.is_none() => parsed.file = Some(word.clone().into()),
                _ => return Err(format!("unexpected `{text}`: a puzzle reads one file").into()),
            }
        }
        match (parsed.size, parsed.puzzles, &parsed.file) {
            (Some(_), [], _) => return Err("--size needs a puzzle's name".into()),
            (Some(_), _, Some(_)) => return Err("give a file or --size, not both".into()),
            (Some(size), [puzzle], _) if !(1..=puzzle.largest_size).contains(&size) => {
                let Puzzle {
                    name, largest_size, ..
                } = puzzle;
                return Err(format!("--size for `{name}` is from 1 to {largest_size}").into());
            }
            (_, [], _) => parsed.puzzles = PUZZLES,
            _ => {}
        }
        Ok(parsed)
    }
}

fn number(option: &str, value: Option<OsString>) -> Result<u64> {
    let number = value.and_then(|value| value.to_str()?.parse().ok());
    number.ok_or_else(|| format!("{option} needs a whole number").into())
}

pub fn find(name: &str) -> Result<&'static Puzzle> {
    PUZZLES
        .iter()
        .find(|puzzle| puzzle.name == name)
        .ok_or_else(|| {
            let names: Vec<_> = PUZZLES.iter().map(|puzzle| puzzle.name).collect();
            format!(
                "no puzzle is named `{name}`; choose from {}",
                names.join(", ")
            )
            .into()
        })
}
