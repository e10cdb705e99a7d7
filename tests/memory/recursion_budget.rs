//! `set_recursion_budget` bounds the bytes of all recursions, while they run and between calls.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memo_core::{memoize, set_recursion_budget};

use crate::allocator::{Heap, MIB};

const SIDE: usize = 400;
const STATES: usize = (SIDE + 1) * (SIDE + 1) - 1;
/// With this, the states of one recursion take over 80 MiB.
const VALUE_BYTES: usize = 512;
/// The 10,000 entries that a function may hold anyway, and tables that are growing.
const ALLOWANCE: usize = 8 * MIB;

static RUNS: AtomicUsize = AtomicUsize::new(0);

/// Restores the default budget before the next test's turn.
struct Budget(Heap);

impl Budget {
    fn set(running: usize, kept: usize) -> Self {
        let heap = Heap::measure();
        set_recursion_budget(running, kept);
        RUNS.store(0, Relaxed);
        Self(heap)
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        set_recursion_budget(1024 * MIB, 256 * MIB);
    }
}

/// The paths across a lattice, in the first of many words. Each `WHICH` has its own cache.
#[memoize(handle)]
fn paths<const WHICH: u8>(x: usize, y: usize) -> Vec<u64> {
    assert!(
        RUNS.fetch_add(1, Relaxed) < 10 * STATES,
        "eviction made it exponential"
    );
    let mut value = vec![1; VALUE_BYTES / 8];
    if x > 0 && y > 0 {
        value[0] = paths::<WHICH>(x - 1, y)[0].wrapping_add(paths::<WHICH>(x, y - 1)[0]);
    }
    value
}

fn expected(side: usize) -> u64 {
    let mut row = vec![1_u64; side + 1];
    for _ in 0..side {
        (1..=side).for_each(|x| row[x] = row[x].wrapping_add(row[x - 1]));
    }
    row[side]
}

#[track_caller]
fn assert_under(bytes: usize, limit: usize) {
    assert!(
        bytes <= limit,
        "{} MiB, over {} MiB",
        bytes / MIB,
        limit / MIB
    );
}

#[test]
fn a_recursion_past_the_running_budget_evicts_and_finishes() {
    let budget = Budget::set(16 * MIB, 16 * MIB);
    assert_eq!(paths::<0>(SIDE, SIDE)[0], expected(SIDE));
    assert_under(budget.0.peak(), 16 * MIB + ALLOWANCE);
    assert!(paths::stats().evictions > 0);
}

#[test]
fn less_is_kept_between_calls_than_while_one_runs() {
    let budget = Budget::set(512 * MIB, 8 * MIB);
    assert_eq!(paths::<0>(SIDE, SIDE)[0], expected(SIDE));
    assert_eq!(RUNS.load(Relaxed), STATES);
    assert_under(budget.0.held(), 8 * MIB + ALLOWANCE);
}

#[test]
fn what_fits_is_kept_for_the_next_call_until_it_is_cleared() {
    let budget = Budget::set(512 * MIB, 256 * MIB);
    paths::<0>(SIDE, SIDE);
    assert_eq!(paths::<0>(100, 100)[0], expected(100));
    assert_eq!(RUNS.load(Relaxed), STATES);
    paths::clear();
    assert_under(budget.0.held(), MIB);
}

#[test]
fn all_functions_share_one_budget() {
    let budget = Budget::set(512 * MIB, 40 * MIB);
    // Each would fit by itself.
    for paths in [paths::<0>, paths::<1>, paths::<2>, paths::<3>] {
        assert_eq!(paths(230, 230)[0], expected(230));
    }
    assert_under(budget.0.held(), 40 * MIB + 4 * ALLOWANCE);
}

#[test]
fn the_heap_of_keys_counts_too() {
    #[memoize]
    fn by_name(name: String, x: usize, y: usize) -> u64 {
        assert!(
            RUNS.fetch_add(1, Relaxed) < 10 * STATES,
            "eviction made it exponential"
        );
        if x == 0 || y == 0 {
            return 1;
        }
        by_name(name.clone(), x - 1, y).wrapping_add(by_name(name, x, y - 1))
    }
    let budget = Budget::set(16 * MIB, 16 * MIB);
    assert_eq!(by_name("a".repeat(VALUE_BYTES), SIDE, SIDE), expected(SIDE));
    assert_under(budget.0.peak(), 16 * MIB + ALLOWANCE);
}

#[test]
fn with_no_budget_the_default_bound_is_left() {
    let budget = Budget::set(0, 0);
    assert_eq!(paths::<0>(200, 200)[0], expected(200));
    assert!(paths::len() <= 10_000);
    assert_under(budget.0.peak(), ALLOWANCE);
}

#[test]
fn a_stated_bound_is_exact_whatever_the_budget() {
    #[memoize(handle, capacity = 20_000)]
    fn bounded(x: usize, y: usize) -> u64 {
        assert!(bounded::len() <= 20_000);
        if x == 0 || y == 0 {
            1
        } else {
            bounded(x - 1, y).wrapping_add(bounded(x, y - 1))
        }
    }
    for bytes in [0, usize::MAX] {
        let _budget = Budget::set(bytes, bytes);
        assert_eq!((bounded(200, 200), bounded::len()), (expected(200), 20_000));
    }
}
