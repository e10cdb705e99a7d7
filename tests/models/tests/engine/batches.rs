//! Batches that overlap each other, or an invalidation.

use std::collections::BTreeMap;

use memo_models::Cache;
use memo_shim::check;

use crate::support::{Numbers, Shared, race};

fn get_many(cache: &Numbers, keys: &[u32], load: impl Fn(u32) -> u32) -> Vec<u32> {
    let found: BTreeMap<_, _> = cache.get_many_or_insert_with(keys, |keys| {
        keys.iter().map(|&key| (key, load(key))).collect()
    });
    found.into_values().collect()
}

/// Each may reserve one key and find the other taken. Neither waits until it gives up.
#[test]
fn overlapping_batches_load_each_item_once() {
    check(|| {
        let (cache, loads) = (&Cache::new(8), &[Shared::default(), Shared::default()]);
        let call = |keys| {
            assert_eq!(
                get_many(cache, keys, |key| loads[key as usize].raise()),
                [1, 1]
            )
        };
        race(&[&|| call(&[0, 1]), &|| call(&[1, 0])]);
        assert_eq!((cache.peek(&0), cache.peek(&1)), (Some(1), Some(1)));
    });
}

#[test]
fn an_invalidation_beats_its_item_and_spares_the_other() {
    check(|| {
        let (cache, source, others) = (&Cache::new(8), &Shared::default(), &Shared::default());
        let load = |key| {
            if key == 0 {
                source.get()
            } else {
                others.raise()
            }
        };
        race(&[&|| _ = get_many(cache, &[0, 1], load), &|| {
            source.raise();
            cache.invalidate(&0);
            assert_eq!(get_many(cache, &[1, 0], load), [1, 1]);
        }]);
        assert_eq!((cache.peek(&0), cache.peek(&1)), (Some(1), Some(1)));
    });
}

#[test]
fn a_failed_batch_frees_its_items() {
    check(|| {
        let cache: &Numbers = &Cache::new(8);
        let fail = |_: &[u32]| Err::<BTreeMap<_, _>, _>(());
        race(&[
            &|| _ = cache.try_get_many_or_insert_with(&[0, 1], fail),
            &|| {
                assert_eq!(get_many(cache, &[1, 0], |key| key), [0, 1]);
            },
        ]);
        assert_eq!(cache.len(), 2);
    });
}
