//! The predicate of `invalidate_if`, and `weigh`, may use any cache.

use memo_core::{Cache, memoize};

use crate::support::{Runs, finishes};

/// Sessions 0 to 19, of the users 100 to 119.
fn sessions() -> Cache<u32, u32> {
    let sessions = Cache::new(100);
    (0..20).for_each(|session| sessions.insert(session, session + 100));
    sessions
}

#[test]
fn a_predicate_reads_another_cache() {
    finishes(|| {
        let (sessions, banned) = (sessions(), Cache::new(100));
        (100..110).for_each(|user| banned.insert(user, ()));
        assert_eq!(
            sessions.invalidate_if(|_, user| banned.get(user).is_some()),
            10
        );
        assert_eq!([sessions.get(&9), sessions.get(&10)], [None, Some(110)]);
    });
}

#[test]
fn a_predicate_reads_its_own_cache() {
    finishes(|| {
        let sessions = sessions();
        let is_picked = |session: &u32, _: &u32| *session < 5 && sessions.peek(&19).is_some();
        assert_eq!((sessions.invalidate_if(is_picked), sessions.len()), (5, 15));
    });
}

#[test]
fn a_predicate_changes_another_cache() {
    finishes(|| {
        let (sessions, banned) = (sessions(), Cache::new(100));
        (100..110).for_each(|user| banned.insert(user, ()));
        assert_eq!(
            sessions.invalidate_if(|_, user| banned.invalidate(user)),
            10
        );
        assert!(banned.is_empty());
    });
}

#[test]
fn a_memoized_call_from_a_predicate_is_kept() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn is_banned(group: u32) -> bool {
        RUNS.tick();
        group == 0
    }
    let removed = finishes(|| sessions().invalidate_if(|_, user| is_banned(user % 2)));
    assert_eq!((removed, RUNS.get()), (10, 2));
}

#[test]
fn weigh_reads_and_changes_other_caches() {
    static SIZES: Cache<u32, u64> = Cache::new(10);
    static WEIGHED: Cache<u32, ()> = Cache::new(10);
    #[memoize(handle, max_weight = 1000_u64, weigh = |id, _| {
        WEIGHED.insert(*id, ());
        SIZES.get(id).unwrap_or(1)
    })]
    fn page(id: u32) -> u32 {
        id
    }
    SIZES.insert(1, 40);
    SIZES.insert(2, 300);
    finishes(|| (page(1), page::insert(2, 2)));
    assert_eq!((page::stats().weight, WEIGHED.len()), (340, 2));
}

#[test]
fn weigh_reads_its_own_cache() {
    #[memoize(handle, max_weight = 1000_u32, weigh = |_, _| page::peek(0).unwrap_or(1))]
    fn page(id: u32) -> u32 {
        id + 50
    }
    finishes(|| [0, 1].map(page));
    assert_eq!(page::stats().weight, 1 + 50);
}
