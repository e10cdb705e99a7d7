//! Links take memory only while their dependent results live.

use memo_core::memoize;

use crate::allocator::Heap;

#[memoize(handle, capacity = 100, tags = [key])]
fn source(key: u64) -> u64 {
    key
}

/// The heap after the last of four rounds, less that after the second.
fn growth(mut round: impl FnMut(u64)) -> usize {
    let heap = Heap::measure();
    let held = [0, 1, 2, 3].map(|number| {
        (number * 10_000..(number + 1) * 10_000).for_each(&mut round);
        heap.held()
    });
    held[3].saturating_sub(held[1])
}

#[test]
fn ever_new_keys_and_tags_leave_nothing_behind() {
    #[memoize(capacity = 100, tags = ["every result"])]
    fn dependent(key: u64) -> u64 {
        source(0) + source(key)
    }
    let growth = growth(|key| assert_eq!(dependent(key), key));
    assert!(growth < 40_000, "{growth}");
}

#[test]
fn functions_that_call_each_other_leave_nothing_behind() {
    fn apply(work: impl FnOnce() -> u64) -> u64 {
        work()
    }
    #[memoize]
    fn split(n: u64) -> u64 {
        match n {
            0 => source(1),
            1 => other(0),
            _ => apply(|| split(n - 1)),
        }
    }
    #[memoize]
    fn other(n: u64) -> u64 {
        split(n)
    }
    let growth = growth(|_| assert!(split(2) == 1 && source::invalidate(1)));
    assert!(growth < 40_000, "{growth}");
}
