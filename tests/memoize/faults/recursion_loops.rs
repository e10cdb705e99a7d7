//! Each state runs about once, however the outermost calls are arranged.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use memo_core::memoize;
use rayon::prelude::*;

use crate::support::Runs;

/// Defines `$name`, which runs `$calls` on the function under the bare attribute and under
/// `unbounded`, and compares their answers and body runs.
macro_rules! about_once {
    ($name:ident, fn $function:ident($($argument:ident: $type:ty),*) -> u64 { $($body:tt)* } $calls:block) => {
        #[test]
        fn $name() {
            static RUNS: Runs = Runs::new();
            let expected: u64 = {
                #[memoize(unbounded)]
                fn $function($($argument: $type),*) -> u64 {
                    RUNS.tick();
                    $($body)*
                }
                $calls
            };
            let states = RUNS.get();
            assert!(states > 30_000, "{states} states nearly fit the default bound");
            static MOST_RUNS: AtomicUsize = AtomicUsize::new(0);
            MOST_RUNS.store(states * 3 / 2, SeqCst);
            static BARE_RUNS: Runs = Runs::new();
            #[memoize]
            fn $function($($argument: $type),*) -> u64 {
                // Past the limit the answer no longer matters, and the recursion might never end.
                if BARE_RUNS.tick() > MOST_RUNS.load(SeqCst) {
                    return 0;
                }
                $($body)*
            }
            let answer: u64 = $calls;
            assert!(BARE_RUNS.get() <= MOST_RUNS.load(SeqCst), "too many runs for {states} states");
            assert_eq!(answer, expected);
        }
    };
}

fn knapsack(items: u32, limit: u32, best: impl Fn(u32, u32) -> u64) -> u64 {
    let Some(item) = items.checked_sub(1) else {
        return 0;
    };
    let left = limit.checked_sub(item * 37 % 41 + 1);
    let taken = left.map(|left| best(item, left) + u64::from(item % 50));
    best(item, limit).max(taken.unwrap_or(0))
}

fn collatz(n: u64, steps: impl Fn(u64) -> u64) -> u64 {
    match n {
        1 => 0,
        _ if n.is_multiple_of(2) => 1 + steps(n / 2),
        _ => 1 + steps(3 * n + 1),
    }
}

about_once! {
    a_call_for_each_limit,
    fn best(items: u32, limit: u32) -> u64 { knapsack(items, limit, best) }
    { (1..=500).map(|limit| best(100, limit)).sum() }
}

about_once! {
    a_few_large_calls,
    fn best(items: u32, limit: u32) -> u64 { knapsack(items, limit, best) }
    { (0..8).map(|call| best(100, 500 - call * 7)).sum() }
}

about_once! {
    many_small_calls,
    fn steps(n: u64) -> u64 { collatz(n, steps) }
    { (1..50_000).map(steps).sum() }
}

about_once! {
    bottom_up_with_rows_longer_than_the_default_bound,
    fn best(items: u32, limit: u32) -> u64 { knapsack(items, limit, best) }
    { (0..6).flat_map(|items| (0..15_000).map(move |limit| best(items, limit))).sum() }
}

about_once! {
    bottom_up_reaching_far_back,
    fn ways(n: u32) -> u64 {
        let earlier = [1, 12_000, 25_000].into_iter().filter_map(|step| n.checked_sub(step));
        (1 + earlier.map(ways).sum::<u64>()) % 1_000_003
    }
    { (0..60_000).map(ways).sum() }
}

about_once! {
    calls_spread_over_a_rayon_pool,
    fn steps(n: u64) -> u64 { collatz(n, steps) }
    { (1..50_000_u64).into_par_iter().map(steps).sum() }
}

about_once! {
    each_state_split_by_rayon,
    fn paths(x: u32, y: u32) -> u64 {
        if x == 0 || y == 0 {
            return 1;
        }
        let (left, below) = rayon::join(|| paths(x - 1, y), || paths(x, y - 1));
        left.wrapping_add(below)
    }
    {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).stack_size(64 << 20);
        pool.build().unwrap().install(|| paths(200, 200))
    }
}
