//! An input that a recursion passes down is hashed and copied once for each outermost call.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use futures_lite::future::{block_on, yield_now};
use memo_core::memoize;

use crate::support::Runs;

struct Counts {
    hashes: Runs,
    clones: Runs,
    comparisons: Runs,
}

/// A number that counts what is done with it and its copies.
struct Input(u64, Arc<Counts>);

impl Input {
    fn new(number: u64) -> Self {
        let [hashes, clones, comparisons] = [const { Runs::new() }; 3];
        Self(
            number,
            Arc::new(Counts {
                hashes,
                clones,
                comparisons,
            }),
        )
    }

    #[track_caller]
    fn assert_costs_at_most(&self, limit: usize) {
        let Counts {
            hashes,
            clones,
            comparisons,
        } = &*self.1;
        let costs = [hashes, clones, comparisons].map(Runs::get);
        assert!(
            costs.iter().all(|cost| *cost <= limit),
            "hashes, clones and comparisons: {costs:?}"
        );
    }
}

impl Hash for Input {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.hashes.tick();
        self.0.hash(hasher);
    }
}

impl Clone for Input {
    fn clone(&self) -> Self {
        self.1.clones.tick();
        Self(self.0, self.1.clone())
    }
}

impl PartialEq for Input {
    fn eq(&self, other: &Self) -> bool {
        self.1.comparisons.tick();
        self.0 == other.0
    }
}

impl Eq for Input {}

const SIDE: u32 = 20;
/// 40 choose 20.
const PATHS: u64 = 137_846_528_820;

/// The paths across a lattice, times `edge`.
fn lattice(edge: u64, x: u32, y: u32, paths: impl Fn(u32, u32) -> u64) -> u64 {
    if x == 0 || y == 0 {
        edge
    } else {
        paths(x - 1, y) + paths(x, y - 1)
    }
}

#[test]
fn a_reference() {
    #[memoize]
    fn paths(input: &Input, x: u32, y: u32) -> u64 {
        lattice(input.0, x, y, |x, y| paths(input, x, y))
    }
    let input = Input::new(3);
    assert_eq!(paths(&input, SIDE, SIDE), 3 * PATHS);
    input.assert_costs_at_most(1);
}

#[test]
fn a_grid_and_a_second_input_among_the_other_arguments() {
    #[memoize]
    fn paths(x: u32, grid: &[Vec<Input>], y: u32, other: &Input) -> u64 {
        lattice(grid[0][0].0 * other.0, x, y, |x, y| {
            paths(x, grid, y, other)
        })
    }
    let (grid, other) = ([vec![Input::new(3)]], Input::new(5));
    assert_eq!(paths(SIDE, &grid, SIDE, &other), 15 * PATHS);
    grid[0][0].assert_costs_at_most(1);
    other.assert_costs_at_most(1);
}

#[test]
fn an_arc() {
    #[memoize(handle)]
    fn paths(input: Arc<Input>, x: u32, y: u32) -> u64 {
        lattice(input.0, x, y, |x, y| paths(input.clone(), x, y))
    }
    #[memoize]
    async fn stairs(inputs: Arc<[Input]>, n: u32) -> u64 {
        if n < 2 {
            return inputs[0].0;
        }
        Box::pin(stairs(Arc::clone(&inputs), n - 1)).await
            + Box::pin(stairs(Arc::clone(&inputs), n - 2)).await
    }
    let (input, inputs) = (Arc::new(Input::new(3)), Arc::<[_]>::from([Input::new(5)]));
    assert_eq!(paths(input.clone(), SIDE, SIDE), 3 * PATHS);
    assert_eq!(block_on(stairs(inputs.clone(), 10)), 5 * 89);
    input.assert_costs_at_most(1);
    inputs[0].assert_costs_at_most(1);

    assert_eq!(paths::peek(Arc::new(Input::new(3)), 1, 1), Some(6));
    paths::clear();
    assert_eq!(Arc::strong_count(&input), 1);
}

#[test]
fn a_receiver_in_an_arc() {
    #[derive(PartialEq, Eq, Hash)]
    struct Maze(Input);
    impl Maze {
        #[memoize]
        fn paths(self: Arc<Self>, x: u32, y: u32) -> u64 {
            lattice(self.0.0, x, y, |x, y| self.clone().paths(x, y))
        }
    }
    let maze = Arc::new(Maze(Input::new(3)));
    assert_eq!(maze.clone().paths(SIDE, SIDE), 3 * PATHS);
    maze.0.assert_costs_at_most(1);
}

#[test]
fn a_receiver() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Maze(Input);
    impl Maze {
        #[memoize]
        fn paths(&self, x: u32, y: u32) -> u64 {
            lattice(self.0.0, x, y, |x, y| self.paths(x, y))
        }
    }
    let maze = Maze(Input::new(3));
    assert_eq!(maze.paths(SIDE, SIDE), 3 * PATHS);
    maze.0.assert_costs_at_most(1);
}

#[test]
fn an_input_beside_a_text_that_shrinks() {
    #[memoize]
    fn splits(input: &Input, text: &str) -> u64 {
        match text.len() {
            0 | 1 => input.0,
            _ => splits(input, &text[1..]) + splits(input, &text[2..]),
        }
    }
    let input = Input::new(1);
    assert_eq!(splits(&input, &"a".repeat(49)), 12_586_269_025);
    input.assert_costs_at_most(1);
}

#[test]
fn under_other_options() {
    macro_rules! check {
        ($($options:tt)*) => {{
            #[memoize($($options)*)]
            fn paths(input: &Input, x: u32, y: u32) -> u64 {
                lattice(input.0, x, y, |x, y| paths(input, x, y))
            }
            let input = Input::new(3);
            assert_eq!(paths(&input, SIDE, SIDE), 3 * PATHS);
            input.assert_costs_at_most(1);
        }};
    }
    check!(handle);
    check!(unbounded);
    check!(thread_local);
    check!(capacity = 1000);
    check!(ttl = "1h");
}

#[test]
fn an_async_recursion_that_is_suspended() {
    #[memoize]
    async fn paths(input: &Input, x: u32, y: u32) -> u64 {
        if x == 0 || y == 0 {
            yield_now().await;
            return input.0;
        }
        Box::pin(paths(input, x - 1, y)).await + Box::pin(paths(input, x, y - 1)).await
    }
    let input = Input::new(3);
    assert_eq!(block_on(paths(&input, SIDE, SIDE)), 3 * PATHS);
    input.assert_costs_at_most(1);
}

#[test]
fn a_mutual_recursion_pays_once_for_each_function() {
    #[memoize]
    fn ping(input: &Input, x: u32, y: u32) -> u64 {
        lattice(input.0, x, y, |x, y| pong(input, x, y))
    }
    #[memoize]
    fn pong(input: &Input, x: u32, y: u32) -> u64 {
        lattice(input.0, x, y, |x, y| ping(input, x, y))
    }
    let input = Input::new(3);
    assert_eq!(ping(&input, SIDE, SIDE), 3 * PATHS);
    input.assert_costs_at_most(2);
}

#[test]
fn a_loop_pays_once_for_each_call_and_shares_its_states() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn paths(input: &Input, x: u32, y: u32) -> u64 {
        RUNS.tick();
        lattice(input.0, x, y, |x, y| paths(input, x, y))
    }
    let input = Input::new(3);
    let last = (1..=SIDE).fold(0, |_, side| paths(&input, side, side));
    assert_eq!((last, RUNS.get()), (3 * PATHS, 21 * 21 - 1));
    input.assert_costs_at_most(SIDE as usize);

    let equal = Input::new(3);
    assert_eq!(
        (paths(&equal, SIDE, SIDE), RUNS.get()),
        (3 * PATHS, 21 * 21 - 1)
    );
}

#[test]
fn work_on_another_thread_pays_at_most_once_more() {
    #[memoize]
    fn paths(input: &Input, x: u32, y: u32) -> u64 {
        if (x, y) == (SIDE, SIDE) {
            let (left, below) = rayon::join(|| paths(input, x - 1, y), || paths(input, x, y - 1));
            return left + below;
        }
        lattice(input.0, x, y, |x, y| paths(input, x, y))
    }
    let input = Input::new(3);
    assert_eq!(paths(&input, SIDE, SIDE), 3 * PATHS);
    input.assert_costs_at_most(1 + 2);
}
