//! Background refreshes and updates, beside other changes.

use std::time::Duration;

use memo_models::Cache;
use memo_shim::check;

use crate::support::{Numbers, Shared, race};

/// It holds version 0, which is due for a refresh. Later versions never are.
fn due() -> Numbers {
    let age = |&version: &u32| {
        if version == 0 {
            Duration::ZERO
        } else {
            Duration::MAX
        }
    };
    let cache = Cache::builder().refresh_after_with(age).build();
    cache.insert(0, 0);
    cache
}

#[test]
fn an_invalidation_beats_a_background_refresh() {
    check(|| {
        let (cache, source) = (&due(), &Shared::default());
        source.raise();
        race(&[
            &|| _ = cache.refresh_if_claimed(0, || source.get()),
            &|| {
                source.raise();
                cache.invalidate(&0);
                assert_eq!(cache.get_or_insert_with(&0, || source.get()), 2);
            },
        ]);
        assert_eq!(cache.peek(&0), Some(2));
    });
}

#[test]
fn one_caller_claims_a_refresh() {
    check(|| {
        let (cache, claims) = (&due(), &Shared::default());
        let call = || _ = cache.refresh_if_claimed(0, || 1).then(|| claims.raise());
        race(&[&call, &call]);
        assert_eq!((cache.peek(&0), claims.get()), (Some(1), 1));
    });
}

#[test]
fn no_update_is_lost() {
    check(|| {
        let cache: &Numbers = &Cache::new(8);
        let add = || _ = cache.update(&0, |old| old.unwrap_or(0) + 1);
        race(&[&add, &add]);
        assert_eq!(cache.peek(&0), Some(2));
    });
}
