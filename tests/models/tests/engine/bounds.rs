//! Shards draw on one budget. These caches have two, and each check counts the entries themselves.

use memo_models::{Builder, Cache};
use memo_shim::check;

use crate::support::{Numbers, race};

const MEGABYTE: u64 = 1 << 20;

fn two_shards() -> Builder<u32, u32> {
    Cache::builder().capacity(1_024)
}

/// Checks a model with and without a listener, on pairs of keys in one shard and in two.
fn check_pairs(capacity: usize, model: fn(&Numbers, u32, u32)) {
    for (key, listens) in (0..4).flat_map(|key| [(key, false), (key, true)]) {
        check(move || {
            let cache = match listens {
                true => two_shards().on_evict(|_, _, _| ()).build(),
                false => two_shards().build(),
            };
            cache.set_capacity(capacity);
            model(&cache, key, key + 1);
        });
    }
}

fn assert_holds(cache: &Numbers, entries: usize) {
    assert_eq!((cache.iter().count(), cache.len()), (entries, entries));
}

#[test]
fn racing_insertions_fill_the_capacity_and_no_more() {
    check_pairs(1, |cache, first, second| {
        race(&[
            &|| {
                cache.insert(first, 0);
                assert!(cache.len() <= 1);
            },
            &|| {
                cache.get_or_insert_with(&second, || 0);
                assert!(cache.len() <= 1);
            },
        ]);
        assert_holds(cache, 1);
        assert_eq!(cache.stats().evictions, 1);
    });
}

#[test]
fn heavy_values_stay_within_the_weight() {
    for key in 0..4 {
        check(move || {
            let weigh = |_: &u32, &percent: &u32| MEGABYTE * u64::from(percent) / 100;
            let cache = &two_shards().max_weight(MEGABYTE, weigh).build();
            cache.insert(key + 2, 50);
            let add = |key| {
                cache.get_or_insert_with(&key, || 60);
                assert!(cache.stats().weight <= MEGABYTE);
            };
            race(&[&|| add(key), &|| add(key + 1)]);
            assert_holds(cache, 1);
            assert_eq!(cache.stats().weight, weigh(&0, &60));
        });
    }
}

#[test]
fn an_insertion_cannot_slip_past_a_new_capacity() {
    check_pairs(2, |cache, first, second| {
        cache.insert(first, 0);
        race(&[&|| cache.insert(second, 0), &|| {
            cache.set_capacity(1);
            assert!(cache.len() <= 1);
        }]);
        assert!(cache.iter().count() <= 1);
    });
}

#[test]
fn clearing_gives_back_exactly_the_room_that_it_frees() {
    check_pairs(1, |cache, first, second| {
        cache.insert(first, 0);
        race(&[&|| cache.insert(second, 0), &|| cache.clear()]);
        assert_eq!(cache.peek(&first), None);
        assert_holds(cache, usize::from(cache.peek(&second).is_some()));
    });
}

#[test]
fn a_new_capacity_binds_a_recursion_under_way() {
    fn descend(cache: &Numbers, key: u32) -> u32 {
        cache.get_or_insert_with(&key, || match key {
            0 => 0,
            _ => descend(cache, key - 1) + 1,
        })
    }
    check(|| {
        let cache = &Cache::default();
        race(&[&|| assert_eq!(descend(cache, 2), 2), &|| {
            cache.set_capacity(1);
            assert!(cache.len() <= 1);
        }]);
        // Both threads may evict for the same excess, which leaves nothing.
        assert_holds(cache, cache.len().min(1));
    });
}
