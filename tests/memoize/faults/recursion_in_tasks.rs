//! A recursion whose calls are spawned as tasks.

use std::pin::Pin;

use memo_core::memoize;

use crate::support::{Runs, finishes};

const SIDE: usize = 300;
const STATES: usize = (SIDE + 1) * (SIDE + 1) - 1;
const MOST_RUNS: usize = STATES * 3 / 2;

static RUNS: Runs = Runs::new();

#[memoize]
async fn paths(x: usize, y: usize) -> u64 {
    // Past the limit the answer no longer matters, and the recursion might never end.
    if RUNS.tick() > MOST_RUNS || x == 0 || y == 0 {
        return 1;
    }
    let (left, below) = (tokio::spawn(boxed(x - 1, y)), tokio::spawn(boxed(x, y - 1)));
    left.await.unwrap().wrapping_add(below.await.unwrap())
}

/// The compiler cannot infer that a recursive future is `Send`.
fn boxed(x: usize, y: usize) -> Pin<Box<dyn Future<Output = u64> + Send>> {
    Box::pin(paths(x, y))
}

#[test]
fn each_state_runs_about_once() {
    let answer = finishes(|| {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime
            .worker_threads(2)
            .build()
            .unwrap()
            .block_on(paths(SIDE, SIDE))
    });
    assert!(RUNS.get() <= MOST_RUNS, "too many runs for {STATES} states");
    let mut row = [1_u64; SIDE + 1];
    for _ in 0..SIDE {
        (1..=SIDE).for_each(|x| row[x] = row[x].wrapping_add(row[x - 1]));
    }
    assert_eq!(answer, row[SIDE]);
}
