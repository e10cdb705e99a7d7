//! What the puzzles have in common, and how one is run and measured.

use std::error::Error;
use std::thread;
use std::time::{Duration, Instant};

use crate::input::{self, Line};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Counts of paths and splits outgrow any integer, so they are taken modulo this prime.
pub const MODULUS: u64 = 1_000_000_007;

pub struct Puzzle {
    pub name: &'static str,
    pub question: &'static str,
    pub format: &'static str,
    pub default_size: usize,
    /// The limit on generated input.
    pub largest_size: usize,
    /// Makes a file's text for an input of this size.
    pub generate: fn(usize, &mut fastrand::Rng) -> String,
    /// Gets at least one line.
    pub parse: fn(&[Line]) -> Result<Problem>,
}

impl Puzzle {
    pub fn read(&self, text: &str) -> Result<Problem> {
        let problem = match input::lines(text).as_slice() {
            [] => Err("the input is empty".into()),
            lines => (self.parse)(lines),
        };
        problem.map_err(|error| format!("{error}\n`{}` reads {}", self.name, self.format).into())
    }
}

/// A puzzle with its input.
pub struct Problem {
    /// How deep the recursion can go.
    pub depth: usize,
    pub most_states: u64,
    pub answer: Box<dyn FnOnce() -> String + Send>,
}

pub struct Solution {
    pub answer: String,
    pub states: u64,
    pub time: Duration,
}

impl Problem {
    /// Runs on a thread whose stack fits the recursion. Only the part that is used takes memory.
    pub fn solve(self) -> Result<Solution> {
        const BYTES_A_LEVEL: usize = if cfg!(debug_assertions) { 4096 } else { 1024 };
        let stack = (self.depth.saturating_add(1000)).saturating_mul(BYTES_A_LEVEL);
        let (runs_before, start) = (body_runs(), Instant::now());
        let thread = thread::Builder::new().stack_size(stack).spawn(self.answer);
        let thread = thread
            .map_err(|error| format!("no stack for a recursion {} deep: {error}", self.depth))?;
        let answer = thread.join().map_err(|_| "the solver panicked")?;
        let (time, states) = (start.elapsed(), body_runs() - runs_before);
        // Nothing will ask about this input again.
        memo_core::clear_all();
        Ok(Solution {
            answer,
            states,
            time,
        })
    }
}

fn body_runs() -> u64 {
    let caches = memo_core::caches();
    caches.iter().map(|cache| cache.stats().misses).sum()
}
