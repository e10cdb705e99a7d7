//! A cycle guard gives a placeholder, which must never be kept in place of the real result.

use memo_core::{Cache, memoize};

#[test]
fn under_the_attribute() {
    #[memoize(skip(is_visiting))]
    fn reach(node: u32, is_visiting: bool) -> u32 {
        match node {
            _ if is_visiting => 0,
            0 => (1..=5000).map(|next| reach(next, false)).sum(),
            _ => reach(node, true) + 1,
        }
    }
    assert_eq!(reach(0, false), 5000);
    assert!((1..=5000).all(|node| reach(node, false) == 1));
}

#[test]
fn by_hand_and_far_below_the_run_that_is_entered_again() {
    fn chain(cache: &Cache<u32, u32>, first: u32, node: u32) -> u32 {
        cache.get_or_insert_with(&node, || match node - first {
            99 => cache.get_or_insert_with(&(first + 10), || 0),
            _ => chain(cache, first, node + 1) + 1,
        })
    }
    let cache = Cache::new(100_000);
    let firsts = || (1..=200).map(|n| n * 100);
    cache.get_or_insert_with(&0, || {
        firsts().map(|first| chain(&cache, first, first)).sum()
    });
    assert!(firsts().all(|first| cache.get(&(first + 10)).is_none_or(|steps| steps == 89)));
}
