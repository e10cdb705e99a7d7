//! A source changes and the cache is told, while calls that read the source are under way.

use memo_models::{Cache, unlinked};
use memo_shim::check;

use crate::support::{KINDS, Numbers, Shared, check_each_kind, race};

/// Once `tell` has returned, the source's old version is neither returned nor stored.
fn check_change(tell: fn(&Numbers)) {
    let model = move |cache: &Numbers, callers| {
        let (source, told) = (&Shared::default(), &Shared::default());
        let call = || {
            let least = told.get();
            assert!(cache.get_or_insert_with(&0, || source.get()) >= least);
        };
        let change = || {
            source.raise();
            tell(cache);
            told.raise();
            call();
        };
        let parts: [&(dyn Fn() + Sync); 3] = [&change, &call, &call];
        race(&parts[..=callers]);
        assert_eq!((cache.peek(&0), cache.len()), (Some(1), 1));
    };
    check_each_kind(move |cache| model(cache, 1));
    // With a second caller, one may be waiting for the other.
    check(move || model(&KINDS[0](), 2));
}

#[test]
fn invalidate_beats_a_run() {
    check_change(|cache| _ = cache.invalidate(&0));
}

#[test]
fn invalidate_if_beats_a_run() {
    check_change(|cache| _ = cache.invalidate_if(|_, &version| version == 0));
}

#[test]
fn clear_beats_a_run() {
    check_change(Cache::clear);
}

#[test]
fn insert_beats_a_run() {
    check_change(|cache| cache.insert(0, 1));
}

#[test]
fn refresh_beats_a_run() {
    check_change(|cache| _ = cache.refresh(&0, || 1));
}

/// The successor's value is stored, however the older run ends and whenever it does.
#[test]
fn a_superseded_leader_leaves_its_successor_alone() {
    for ending in [Ok(0), Err(())] {
        check_each_kind(move |cache| {
            let source = &Shared::default();
            let read = || if source.get() == 0 { ending } else { Ok(1) };
            race(&[&|| _ = cache.try_get_or_insert_with(&0, read), &|| {
                source.raise();
                cache.invalidate(&0);
                assert_eq!(cache.get_or_insert_with(&0, || 1), 1);
            }]);
            assert_eq!((cache.peek(&0), cache.len()), (Some(1), 1));
        });
    }
}

/// Among these keys, some are in a shard that is cleared before the others'.
#[test]
fn a_value_derived_from_one_that_is_being_cleared_is_not_stored() {
    for (base, derived) in (0..4).flat_map(|key| [(key, key + 1), (key + 1, key)]) {
        for listens in [false, true] {
            check(move || {
                let builder = Cache::builder().capacity(1_024);
                let cache = &match listens {
                    true => builder.on_evict(|_, _, _| ()).build(),
                    false => builder.build(),
                };
                cache.insert(base, "old");
                // A link would beat the run too, and hide a fault in the pause.
                let derive = || unlinked(|| cache.peek(&base)).unwrap_or("new");
                race(&[&|| cache.clear(), &|| {
                    _ = cache.get_or_insert_with(&derived, derive)
                }]);
                assert_ne!(cache.peek(&derived), Some("old"));
            });
        }
    }
}
