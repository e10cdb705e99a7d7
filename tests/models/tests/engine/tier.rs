//! A value from a store answers a miss in two steps, between which anything may happen.

use memo_models::Cache;
use memo_shim::check;

use crate::support::{Numbers, Shared, race};

#[test]
fn callers_of_one_key_share_one_read() {
    check(|| {
        let (cache, reads) = (&Cache::new(8), &Shared::default());
        let call = || assert_eq!(cache.get_or_recall(0, || reads.raise()), 1);
        race(&[&call, &call, &call]);
    });
}

#[test]
fn a_change_beats_a_read() {
    let changes: [fn(&Numbers); 3] = [
        |cache| _ = cache.invalidate(&0),
        |cache| cache.insert(0, 1),
        Cache::clear,
    ];
    for tell in changes {
        check(move || {
            let (cache, store) = (&Cache::new(8), &Shared::default());
            let call = || cache.get_or_recall(0, || store.get());
            race(&[&|| _ = call(), &|| {
                store.raise();
                tell(cache);
                assert_eq!(call(), 1);
            }]);
            // A read that overlaps `clear` may serve both callers and not be stored.
            let held = (cache.peek(&0), cache.len());
            assert!(matches!(held, (Some(1), 1) | (None, 0)), "{held:?}");
        });
    }
}

#[test]
fn a_helpers_result_and_a_read_leave_one_entry() {
    check(|| {
        let cache = &Cache::builder().max_wait(Default::default()).build();
        race(&[&|| _ = cache.get_or_recall(0, || 1), &|| {
            _ = cache.get_or_insert_with(&0, || 1)
        }]);
        assert_eq!((cache.peek(&0), cache.len()), (Some(1), 1));
    });
}
