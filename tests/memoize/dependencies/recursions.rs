//! Calls of a function to itself, and long chains.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memo_core::{Cache, memoize};
use rayon::prelude::*;

use crate::support::Runs;

#[test]
fn a_change_to_one_state_reaches_the_states_and_other_functions_above_it() {
    #[memoize(handle)]
    fn sum(n: u32) -> u32 {
        if n.is_multiple_of(1000) {
            n
        } else {
            sum(n - 1) + 1
        }
    }
    #[memoize]
    fn report(n: u32) -> u32 {
        sum(n)
    }
    assert_eq!((report(50), report(40), sum(2000)), (50, 40, 2000));
    sum::insert(10, 110);
    assert_eq!((report(50), report(40)), (150, 140));
    assert_eq!(sum::peek(2000), Some(2000), "it is no part of a recursion");
}

#[test]
fn a_refreshed_state_is_kept() {
    #[memoize(handle)]
    fn sum(n: u32) -> u32 {
        if n == 0 { 0 } else { sum(n - 1) + 1 }
    }
    sum(20);
    assert_eq!(
        (sum::refresh(10), sum::peek(10), sum::peek(20)),
        (10, Some(10), None)
    );
    sum::insert(5, 105);
    assert_eq!(sum(10), 110);
}

#[test]
fn a_table_filled_by_hand_inside_its_own_run_is_not_emptied() {
    static TABLE: Cache<u32, u64> = Cache::new(1000);
    static RUNS: Runs = Runs::new();
    fn fibonacci(n: u32) -> u64 {
        TABLE.get_or_insert_with(&n, || {
            RUNS.tick();
            TABLE.insert(500 + n, 0);
            if n < 2 {
                1
            } else {
                fibonacci(n - 1) + fibonacci(n - 2)
            }
        })
    }
    assert_eq!((fibonacci(25), RUNS.get()), (121_393, 26));
}

#[test]
fn a_recursion_follows_what_its_states_read_however_many_they_are() {
    static TOLLS: Cache<u32, u64> = Cache::new(1000);
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn cost(x: u32, y: u32) -> u64 {
        RUNS.tick();
        match (x, y) {
            (0, _) | (_, 0) => TOLLS.get(&(x + y)).unwrap_or(0),
            _ => cost(x - 1, y).max(cost(x, y - 1)),
        }
    }
    for (size, toll) in [(10, 1), (200, 2)] {
        cost(size, size);
        TOLLS.insert(size - 1, toll);
        let before = RUNS.get();
        assert_eq!(cost(size, size), toll);
        let states = (size as usize + 1).pow(2);
        assert!(RUNS.get() - before <= if size == 10 { 38 } else { states });
    }
}

#[test]
fn a_split_recursion_needs_no_tracker() {
    static LEAF: AtomicU64 = AtomicU64::new(1);
    #[memoize(handle)]
    fn leaf(_id: u32) -> u64 {
        LEAF.load(SeqCst)
    }
    fn elsewhere(work: impl FnOnce() -> u64 + Send) -> u64 {
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    #[memoize(handle)]
    fn sum(from: u32, to: u32) -> u64 {
        let middle = from.midpoint(to);
        match to - from {
            1 => leaf(from),
            _ => elsewhere(|| sum(from, middle)) + elsewhere(|| sum(middle, to)),
        }
    }
    #[memoize]
    fn report() -> u64 {
        sum(0, 8)
    }
    assert_eq!(report(), 8);
    LEAF.store(11, SeqCst);
    leaf::invalidate(3);
    assert_eq!(report(), 18);
    leaf::insert(5, 101);
    assert_eq!(report(), 118);
}

#[test]
fn a_split_recursion_is_known_as_a_method_and_by_its_path_and_follows_inserted_values() {
    static LEAVES: Cache<(), u64> = Cache::new(1);
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Tree(Vec<Tree>, u8);
    impl Tree {
        #[memoize]
        fn total(&self) -> u64 {
            match self.0.is_empty() {
                true => LEAVES.get(&()).unwrap_or(0),
                false => self.0.par_iter().map(|child| child.total()).sum(),
            }
        }
    }
    let tree = Tree((0..4).map(|id| Tree(Vec::new(), id)).collect(), 9);
    assert_eq!(tree.total(), 0);
    LEAVES.insert((), 1);
    assert_eq!(tree.total(), 4);

    by_path::insert(0, 100);
    assert_eq!(by_path(2), 102);
    super::tags::invalidate("by path:0");
    assert_eq!(by_path(2), 2);
}

#[memoize(handle, tags = [format!("by path:{n}")])]
fn by_path(n: u32) -> u32 {
    match n {
        0 => 0,
        _ => {
            std::thread::spawn(move || super::recursions::by_path(n - 1))
                .join()
                .unwrap()
                + 1
        }
    }
}

#[test]
fn a_chain_a_million_deep_is_invalidated_and_dropped() {
    static START: Cache<(), u32> = Cache::new(1);
    #[memoize(handle, unbounded)]
    fn even(n: u32) -> u32 {
        if n == 0 {
            START.get(&()).unwrap_or(0)
        } else {
            odd(n - 1) + 1
        }
    }
    #[memoize(handle, unbounded)]
    fn odd(n: u32) -> u32 {
        even(n - 1) + 1
    }
    for n in 0..=1_000_000 {
        assert_eq!(if n % 2 == 0 { even(n) } else { odd(n) }, n);
    }
    assert_eq!(even::len() + odd::len(), 1_000_001);
    START.insert((), 1);
    assert_eq!(even::len() + odd::len(), 0);
}
