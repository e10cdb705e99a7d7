//! Nested runs that are too quick to reserve a slot. Time stands still here, so all are quick.

use memo_models::Cache;
use memo_shim::check;

use crate::support::{Numbers, race};

/// Makes enough nested runs that the thread's next ones reserve nothing, and then calls `inner`.
fn inside_a_quick_recursion(cache: &Numbers, inner: impl FnOnce()) {
    cache.get_or_insert_with(&100, || {
        (101..120).for_each(|key| _ = cache.get_or_insert_with(&key, || 0));
        inner();
        0
    });
}

/// The change is made in the middle of the run, which is where it must not be missed.
#[test]
fn a_change_beats_a_run_that_has_no_slot() {
    let changes: [fn(&Numbers); 3] = [
        |cache| _ = cache.invalidate(&0),
        |cache| _ = cache.invalidate_if(|&key, _| key == 0),
        Cache::clear,
    ];
    for (change, has_hit) in changes
        .into_iter()
        .flat_map(|change| [(change, false), (change, true)])
    {
        check(move || {
            let cache = &Cache::default();
            // A shard that has never been used cannot show that the key is absent.
            cache.invalidate(&0);
            inside_a_quick_recursion(cache, || {
                cache.get_or_insert_with(&0, || {
                    if has_hit {
                        cache.get(&101);
                    }
                    change(cache);
                    0
                });
            });
            assert_eq!(cache.peek(&0), None);
        });
    }
}

#[test]
fn a_run_that_has_no_slot_and_another_leave_one_entry() {
    check(|| {
        let cache = &Cache::new(100);
        let other = || _ = cache.get_or_insert_with(&0, || 0);
        inside_a_quick_recursion(cache, || {
            cache.get_or_insert_with(&0, || {
                // It would wait for ever if this run had a slot.
                race(&[&other, &other]);
                0
            });
        });
        assert_eq!(cache.iter().filter(|&(key, _)| key == 0).count(), 1);
    });
}
