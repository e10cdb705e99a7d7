//! Body runs of recursions whose table is larger than a stated capacity.

use std::cell::Cell;

use memo_core::{Cache, Policy};

fn knapsack(items: u32, room: u32, mut best: impl FnMut(u32, u32) -> u32) -> u32 {
    let Some(item) = items.checked_sub(1) else {
        return 0;
    };
    let with = room
        .checked_sub(item * 37 % 89 + 3)
        .map(|left| best(item, left) + item % 50);
    best(item, room).max(with.unwrap_or(0))
}

/// One step of a recursion on two numbers, given the recursion itself.
type Step = fn(u32, u32, &mut dyn FnMut(u32, u32) -> u32) -> u32;

fn edit_distance(i: u32, j: u32, distance: &mut dyn FnMut(u32, u32) -> u32) -> u32 {
    if i == 0 || j == 0 {
        return i + j;
    }
    let (delete, insert) = (distance(i - 1, j), distance(i, j - 1));
    (distance(i - 1, j - 1) + u32::from(i * 7 % 5 != j * 3 % 5))
        .min(delete + 1)
        .min(insert + 1)
}

fn partitions(n: u32, largest: u32, count: &mut dyn FnMut(u32, u32) -> u32) -> u32 {
    match (n, largest) {
        (0, _) => 1,
        (_, 0) => 0,
        _ => count(n, largest - 1).wrapping_add(
            n.checked_sub(largest)
                .map_or(0, |rest| count(rest, largest)),
        ),
    }
}

/// A run that would take longer than this many bodies is cut short.
const MOST_RUNS: u64 = 10_000_000;

fn solve(cache: &Cache<(u32, u32), u32>, runs: &Cell<u64>, step: Step, a: u32, b: u32) -> u32 {
    cache.get_or_insert_with(&(a, b), || {
        runs.set(runs.get() + 1);
        if runs.get() > MOST_RUNS {
            0
        } else {
            step(a, b, &mut |a, b| solve(cache, runs, step, a, b))
        }
    })
}

pub fn report() {
    println!("\n### Body runs in a full cache that is smaller than the table\n");
    println!("| recursion | capacity | runs | runs under LRU | ratio |\n|---|--:|--:|--:|--:|");
    let problems: [(_, Step, _, &[usize]); 3] = [
        (
            "edit distance, 600 x 600",
            edit_distance,
            (600, 600),
            &[1210, 2000, 10_000],
        ),
        (
            "knapsack, 40 items",
            |items, room, best| knapsack(items, room, best),
            (40, 1000),
            &[12_000, 15_000, 18_000],
        ),
        (
            "partitions of 1500 into parts up to 60",
            partitions,
            (1500, 60),
            &[45_000, 60_000],
        ),
    ];
    for (name, step, (a, b), capacities) in problems {
        for &capacity in capacities {
            let [ours, lru] = [Policy::Adaptive, Policy::Lru].map(|policy| {
                let (cache, runs) = (
                    Cache::builder().capacity(capacity).policy(policy).build(),
                    Cell::new(0),
                );
                for n in (0..capacity as u32).cycle().take(capacity * 5) {
                    cache.get_or_insert_with(&(u32::MAX, n), || 0);
                }
                solve(&cache, &runs, step, a, b);
                runs.get()
            });
            let show = |runs: u64| {
                if runs > MOST_RUNS {
                    format!("over {MOST_RUNS}")
                } else {
                    runs.to_string()
                }
            };
            println!(
                "| {name} | {capacity} | {} | {} | {:.2} |",
                show(ours),
                show(lru),
                ours as f64 / lru as f64
            );
        }
    }
}
