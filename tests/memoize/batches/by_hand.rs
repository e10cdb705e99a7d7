use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures_lite::future::block_on;
use memo_core::Cache;

use super::{Loads, tens};
use crate::support::{finishes, on_threads};

#[test]
fn it_shares_entries_with_the_other_methods() {
    let (cache, loads) = (Cache::<u64, u64>::new(100), Loads::new());
    let get = |ids: &[u64]| cache.get_many_or_insert_with(ids, |ids| loads.load(ids));
    cache.insert(1, 10);
    assert_eq!(
        [get(&[1, 2, 7, 2]), get(&[1, 2, 7])],
        [tens([1, 2]), tens([1, 2])]
    );
    assert_eq!((cache.get(&2), cache.get(&7)), (Some(20), None));
    cache.invalidate(&7);
    assert_eq!((get(&[7]), get(&[])), (tens([]), tens([])));
    assert_eq!(loads.take(), [vec![2, 7], vec![7]]);
    assert_eq!(cache.get_or_insert_with(&7, || 70), 70);
    assert_eq!(get(&[7]), tens([7]));
}

#[test]
fn a_failed_load_keeps_nothing() {
    let cache = Cache::new(100);
    let keys = ["a".to_owned(), "bc".to_owned()];
    let failed = cache.try_get_many_or_insert_with(&keys, |_| Err::<BTreeMap<_, _>, _>("down"));
    assert_eq!((failed, cache.len()), (Err("down"), 0));
    let found = cache.try_get_many_or_insert_with_async(&keys, |keys| async {
        Ok::<BTreeMap<_, _>, ()>(
            keys.into_iter()
                .map(|key| (key.clone(), key.len()))
                .collect(),
        )
    });
    assert_eq!(
        Vec::from_iter(block_on(found).unwrap().into_values()),
        [1, 2]
    );
}

#[tokio::test]
async fn a_task_can_be_spawned_with_it() {
    static CACHE: Cache<u64, u64> = Cache::new(100);
    let task = tokio::spawn(async {
        CACHE
            .get_many_or_insert_with_async(&[1, 2], |ids| async { tens(ids) })
            .await
    });
    assert_eq!((task.await.unwrap(), CACHE.len()), (tens([1, 2]), 2));
}

#[test]
fn the_builder_splits_and_gathers() {
    let loads = finishes(|| {
        let cache = Cache::builder()
            .max_batch(4)
            .gather(Duration::from_secs(3600))
            .build();
        let loads = Loads::new();
        on_threads(4, |thread| {
            let ids = [thread as u64 + 1, thread as u64 + 100];
            let found: HashMap<_, _> = cache.get_many_or_insert_with(&ids, |ids| loads.load(ids));
            assert_eq!(found, tens(ids));
        });
        loads.take()
    });
    assert_eq!(Vec::from_iter(loads.iter().map(Vec::len)), [4, 4]);
}

#[test]
#[should_panic = "`max_batch` must be at least 1"]
fn a_batch_of_none_is_refused() {
    let _ = Cache::<u64, u64>::builder().max_batch(0);
}
