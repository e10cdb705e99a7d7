//! `within`: results are shared by the calls that get the very same reference, and go with it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_lite::future::{block_on, yield_now, zip};
use memo_core::memoize;

use crate::support::{Runs, on_threads, poll_once};

/// It has no traits.
struct Input(u64);

/// The 50th Fibonacci number.
const FIFTIETH: u64 = 12_586_269_025;

#[test]
fn a_map_with_borrowed_keys() {
    static RUNS: Runs = Runs::new();
    #[memoize(within(graph))]
    fn routes(graph: &HashMap<&str, Vec<&str>>, from: &str) -> u64 {
        RUNS.tick();
        graph
            .get(from)
            .map_or(1, |next| next.iter().map(|to| routes(graph, to)).sum())
    }
    let names: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let edges = names
        .windows(3)
        .map(|nodes| (&*nodes[0], vec![&*nodes[1], &*nodes[2]]));
    let mut graph: HashMap<_, _> = edges.collect();
    assert_eq!((routes(&graph, "0"), RUNS.get()), (FIFTIETH, 50));
    graph.remove("1");
    graph.remove("2");
    assert_eq!(routes(&graph, "0"), 2);
}

#[test]
fn a_receiver_with_a_lifetime_and_a_second_input() {
    static RUNS: Runs = Runs::new();
    struct Parser<'a>(&'a str);
    impl Parser<'_> {
        #[memoize(within(input, self))]
        fn splits(&self, input: &Input, at: usize) -> u64 {
            RUNS.tick();
            if at + 1 >= self.0.len() {
                input.0
            } else {
                self.splits(input, at + 1) + self.splits(input, at + 2)
            }
        }
    }
    let text = "a".repeat(49);
    let parser = Parser(&text);
    assert_eq!((parser.splits(&Input(1), 0), RUNS.get()), (FIFTIETH, 50));
    assert_eq!(parser.splits(&Input(2), 0), 2 * FIFTIETH);
    assert_eq!(Parser(&text[..9]).splits(&Input(1), 0), 55);
}

#[test]
fn results_go_when_the_call_that_brought_the_reference_ends() {
    #[memoize(within(token))]
    fn copy(token: &Arc<()>, depth: u32, panics: bool) -> Arc<()> {
        let Some(below) = depth.checked_sub(1) else {
            return token.clone();
        };
        let result = copy(token, below, panics);
        assert!(!(panics && depth == 20), "as planned");
        result
    }
    let token = Arc::new(());
    drop(copy(&token, 30, false));
    assert_eq!(Arc::strong_count(&token), 1);
    assert!(catch_unwind(AssertUnwindSafe(|| copy(&token, 30, true))).is_err());
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn an_input_that_a_nested_call_brings_has_its_own_results() {
    #[memoize(within(input))]
    fn leaves(input: &Input, depth: u8) -> u64 {
        let Some(below) = depth.checked_sub(1) else {
            return input.0;
        };
        let (mut child, mut sum) = (Input(0), 0);
        for digit in 0..3 {
            child.0 = input.0 * 3 + digit;
            sum += leaves(&child, below);
        }
        sum
    }
    assert_eq!(leaves(&Input(0), 6), (0..3_u64.pow(6)).sum());
}

#[test]
fn a_prefix_is_another_reference() {
    #[memoize(within(inputs))]
    fn total(inputs: &[Input]) -> u64 {
        inputs
            .split_last()
            .map_or(0, |(last, rest)| last.0 + total(rest))
    }
    assert_eq!(total(&[1, 2, 3, 4].map(Input)), 10);
}

#[test]
fn threads_with_their_own_inputs_and_a_pool_with_one() {
    static RUNS: Runs = Runs::new();
    #[memoize(within(input))]
    fn fibonacci(input: &Input, n: u32) -> u64 {
        assert!(RUNS.tick() < 100_000, "the workers share no results");
        if n <= 2 {
            return input.0;
        }
        let (a, b) = rayon::join(|| fibonacci(input, n - 1), || fibonacci(input, n - 2));
        a + b
    }
    on_threads(4, |thread| {
        for number in (0..10).map(|round| thread as u64 * 10 + round) {
            assert_eq!(fibonacci(&Input(number), 50), number * FIFTIETH);
        }
    });
    assert!(RUNS.get() <= 4 * 10 * 50 * 3 / 2, "{} runs", RUNS.get());
}

/// Finishes the states up to 48, and is then suspended.
#[memoize(within(input, runs))]
async fn suspended(input: &Input, runs: &Runs, n: u32) -> u64 {
    assert!(runs.tick() < 1000, "the calls share no results");
    if n <= 2 {
        return input.0;
    }
    let first = Box::pin(suspended(input, runs, n - 1)).await;
    if n == 49 {
        yield_now().await;
    }
    first + Box::pin(suspended(input, runs, n - 2)).await
}

#[test]
fn two_futures_on_one_thread() {
    let runs = Runs::new();
    let both = zip(
        suspended(&Input(1), &runs, 50),
        suspended(&Input(2), &runs, 50),
    );
    assert_eq!(
        (block_on(both), runs.get()),
        ((FIFTIETH, 2 * FIFTIETH), 100)
    );
}

#[test]
fn a_dropped_or_leaked_future_leaves_nothing_for_the_next_input_at_its_address() {
    for is_leaked in [false, true] {
        let (mut input, runs) = (Input(1), Runs::new());
        let mut call = Box::pin(suspended(&input, &runs, 50));
        assert_eq!(poll_once(&mut call), None);
        if is_leaked {
            std::mem::forget(call)
        } else {
            drop(call)
        }
        input.0 = 2;
        assert_eq!(block_on(suspended(&input, &runs, 10)), 2 * 55);
        assert_eq!(block_on(suspended(&input, &runs, 50)), 2 * FIFTIETH);
        let elsewhere = on_threads(1, |_| block_on(suspended(&input, &runs, 10)));
        assert_eq!(elsewhere, [2 * 55]);
    }
}

#[test]
fn a_future_that_a_body_leaks_leaves_nothing_either() {
    #[memoize(within(runs))]
    async fn outer(runs: &Runs) -> u64 {
        let mut input = Input(1);
        let mut call = Box::pin(suspended(&input, runs, 50));
        assert_eq!(futures_lite::future::poll_once(&mut call).await, None);
        std::mem::forget(call);
        input.0 = 2;
        suspended(&input, runs, 10).await
    }
    assert_eq!(block_on(outer(&Runs::new())), 2 * 55);
}
