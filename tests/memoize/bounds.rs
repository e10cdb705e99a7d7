//! A stated bound is exact.

use std::sync::Arc;

use memo_core::{Cache, Policy, memoize};

use crate::support::on_threads;

#[test]
fn nothing_is_evicted_below_the_capacity_and_nothing_is_held_above_it() {
    for policy in [Policy::Adaptive, Policy::Lru] {
        for capacity in [0, 1, 2, 100, 1025, 40_000] {
            let cache = Cache::builder().capacity(capacity).policy(policy).build();
            for n in 0..capacity * 2 + 10 {
                assert_eq!(cache.get_or_insert_with(&n, || n), n);
                assert_eq!(cache.len(), capacity.min(n + 1));
                assert_eq!(
                    cache.peek(&n).is_some(),
                    capacity > 0,
                    "the newest entry is kept"
                );
            }
            assert_eq!(cache.iter().count(), capacity);
        }
    }
}

#[test]
fn the_bound_holds_while_threads_race() {
    #[memoize(handle, capacity = 5000)]
    fn echo(n: usize) -> usize {
        n
    }
    on_threads(8, |thread| {
        for n in 0..10_000 {
            assert_eq!(echo(n * 8 + thread % 6), n * 8 + thread % 6);
            assert!(echo::len() <= 5000);
        }
    });
    assert_eq!(
        (echo::len(), echo::invalidate_if(|_, _| true)),
        (5000, 5000)
    );
}

#[test]
fn the_bare_attribute_holds_ten_thousand_and_unbounded_holds_all() {
    #[memoize]
    fn bare(n: u32) -> u32 {
        n
    }
    #[memoize(handle, unbounded)]
    fn all(n: u32) -> u32 {
        n
    }
    #[memoize(handle, capacity = usize::MAX)]
    fn huge(n: u32) -> u32 {
        n
    }
    (0..25_000).for_each(|n| assert_eq!([bare(n), all(n), huge(n)], [n; 3]));
    let bare = memo_core::caches().find("bare").map(|cache| cache.len());
    assert_eq!(
        (bare, all::len(), huge::len()),
        (Some(10_000), 25_000, 25_000)
    );
}

#[test]
fn each_instantiation_has_its_own_bound() {
    #[memoize(handle, capacity = 3)]
    fn scale<const BY: u32>(n: u32) -> u32 {
        n * BY
    }
    (0..10).for_each(|n| assert_eq!(scale::<2>(n) + scale::<3>(n), n * 5));
    assert_eq!(scale::len(), 6);
}

#[test]
fn weight_replaces_the_default_bound() {
    const LIMIT: usize = 4 << 20;
    #[memoize(handle, max_weight = LIMIT, weigh = |_, size| *size)]
    fn blob(_id: u32, size: usize) -> usize {
        size
    }
    (0..20_000).for_each(|id| _ = blob(id, 100));
    assert_eq!((blob::len(), blob::stats().weight), (20_000, 2_000_000));

    assert_eq!(
        (blob(0, LIMIT + 1), blob::peek(0, LIMIT + 1), blob::len()),
        (LIMIT + 1, None, 20_000)
    );
    assert_eq!(
        (blob(0, LIMIT - 150), blob::peek(0, LIMIT - 150)),
        (LIMIT - 150, Some(LIMIT - 150))
    );
    assert_eq!((blob::len(), blob::stats().weight), (2, LIMIT as u64 - 50));

    blob::clear();
    blob(1, 0);
    assert_eq!(
        blob::stats().weight,
        1,
        "weightless entries would be unbounded"
    );
}

#[test]
fn heavy_values_on_many_threads_stay_within_the_weight() {
    const LIMIT: u64 = 16 << 20;
    let cache = Cache::builder()
        .max_weight(LIMIT, |_, weight: &u64| *weight)
        .capacity(3000)
        .build();
    on_threads(8, |thread| {
        let mut random = fastrand::Rng::with_seed(thread as u64);
        for _ in 0..3000 {
            cache.insert(random.u32(..10_000), LIMIT >> random.u32(..24));
            let stats = cache.stats();
            assert!(stats.weight <= LIMIT && stats.entries <= 3000);
        }
    });
    assert_eq!(
        cache.stats().weight,
        cache.iter().map(|(_, weight)| weight).sum::<u64>()
    );
}

#[test]
fn set_capacity_shrinks_and_grows() {
    let cache = Cache::new(20_000);
    let fill = || (0..30_000).for_each(|n| cache.insert(n, n));
    fill();
    for capacity in [9000, 50, 1, 0, 25_000] {
        let before = cache.len();
        cache.set_capacity(capacity);
        assert_eq!(
            (cache.len(), cache.capacity()),
            (before.min(capacity), Some(capacity))
        );
        assert!(
            cache
                .iter()
                .all(|(key, value)| cache.peek(&key) == Some(value))
        );
        fill();
        assert_eq!(cache.iter().count(), capacity);
    }
}

#[test]
fn a_value_is_dropped_as_soon_as_it_leaves() {
    let removals: [fn(&Cache<u8, Arc<()>>); 6] = [
        |cache| cache.insert(2, Arc::new(())),
        |cache| cache.insert(1, Arc::new(())),
        |cache| _ = cache.invalidate(&1),
        |cache| _ = cache.invalidate_if(|_, _| true),
        |cache| cache.set_capacity(0),
        Cache::clear,
    ];
    for remove in removals {
        let (cache, value) = (Cache::new(1), Arc::new(()));
        cache.insert(1, value.clone());
        on_threads(2, |_| cache.get(&1));
        remove(&cache);
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
