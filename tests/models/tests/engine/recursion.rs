//! Nested runs that begin and end at once, and are not on their thread's stack.

use memo_models::{Cache, nested_call};
use memo_shim::check;

use crate::support::{Numbers, race};

fn earn_room(cache: &Numbers) {
    for key in 101..200 {
        nested_call(cache, key, || cache.get(&(key - 1)).unwrap_or(0));
    }
}

/// Calls `inner` in a recursion that has earned room, and whose runs are quick: time stands still here.
fn inside_a_recursion(cache: &Numbers, inner: impl FnOnce()) {
    // A shard that has never been used cannot show that a key is absent.
    (0..200).for_each(|key| _ = cache.invalidate(&key));
    cache.get_or_insert_with(&100, || {
        earn_room(cache);
        inner();
        0
    });
}

/// The change is made in the middle of the run, which is where it must not be missed.
#[test]
fn a_change_beats_a_nested_run() {
    let changes: [fn(&Numbers); 3] = [
        |cache| _ = cache.invalidate(&0),
        |cache| _ = cache.invalidate_if(|&key, _| key == 0),
        Cache::clear,
    ];
    for change in changes {
        check(move || {
            let cache = &Cache::default();
            inside_a_recursion(cache, || {
                nested_call(cache, 0, || {
                    change(cache);
                    // The change took the recursion's room, and the run's slot goes to another key.
                    earn_room(cache);
                    7
                });
            });
            assert!((0..200).all(|key| cache.peek(&key) != Some(7)));
        });
    }
}

#[test]
fn nested_runs_that_wait_for_each_other_finish() {
    check(|| {
        let cache = &Cache::new(100);
        cache.invalidate(&0);
        let call = |root: u32, own: u32, other: u32| {
            cache.get_or_insert_with(&root, || {
                nested_call(cache, own, || nested_call(cache, other, || 7))
            })
        };
        race(&[&|| assert_eq!(call(10, 0, 1), 7), &|| {
            assert_eq!(call(11, 1, 0), 7)
        }]);
    });
}
