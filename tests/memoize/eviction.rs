//! What a full cache keeps.

use std::time::{Duration, Instant};

use memo_core::{Cache, Policy, memoize};

const CAPACITY: u32 = 1000;

fn hit_ratio(policy: Policy, keys: impl Iterator<Item = u32>) -> f64 {
    let cache = Cache::builder()
        .capacity(CAPACITY as usize)
        .policy(policy)
        .build();
    for key in keys {
        if cache.get(&key).is_none() {
            cache.insert(key, ());
        }
    }
    cache.stats().hit_ratio()
}

#[test]
fn lru_is_exact() {
    #[memoize(handle, capacity = 3, policy = LRU)]
    fn echo(n: u8) -> u8 {
        n
    }
    let (mut random, mut recent) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..1000 {
        let n = echo(random.u8(..6));
        recent.retain(|other| *other != n);
        recent.insert(0, n);
        recent.truncate(3);
        assert!(recent.iter().all(|&n| echo::peek(n) == Some(n)));
    }
}

#[test]
fn a_loop_longer_than_the_cache_still_hits() {
    let ratio = hit_ratio(Policy::Adaptive, (0..CAPACITY * 2).cycle().take(100_000));
    assert!(ratio > 0.45, "{ratio}");
}

#[test]
fn a_scan_does_not_flush_the_popular_keys() {
    let popular = || (0..CAPACITY / 2).cycle().take(5000);
    let cache = Cache::new(CAPACITY as usize);
    for key in popular().chain(CAPACITY..CAPACITY * 6) {
        cache.get_or_insert_with(&key, || ());
    }
    assert!(
        (0..CAPACITY / 2)
            .filter(|key| cache.peek(key).is_some())
            .count()
            > 490
    );
}

#[test]
fn pure_recency_does_about_as_well_as_lru() {
    let used_twice = || (0..50_000).flat_map(|n| [n + 400, n]);
    let drifting = || {
        let mut random = fastrand::Rng::with_seed(1);
        (0..100_000).map(move |n| n / 10 + random.u32(..800))
    };
    assert!(
        hit_ratio(Policy::Adaptive, used_twice()) > hit_ratio(Policy::Lru, used_twice()) - 0.03
    );
    assert!(hit_ratio(Policy::Adaptive, drifting()) > hit_ratio(Policy::Lru, drifting()) - 0.03);
}

#[test]
fn expensive_values_stay_longer_and_still_age_out() {
    #[memoize(handle, capacity = 200)]
    fn work(n: u32) -> u32 {
        let start = Instant::now();
        while n.is_multiple_of(10) && n < 1000 && start.elapsed() < Duration::from_millis(1) {}
        n
    }
    let expensive_held = || {
        (0..1000)
            .step_by(10)
            .filter(|&n| work::peek(n).is_some())
            .count()
    };
    let mut random = fastrand::Rng::with_seed(1);
    (0..20_000).for_each(|_| _ = work(random.u32(..1000)));
    assert!(
        expensive_held() > 80,
        "{} held, where chance would hold 20",
        expensive_held()
    );

    (0..40_000).for_each(|_| _ = work(random.u32(1000..1190)));
    assert!(expensive_held() < 25, "{} never aged out", expensive_held());
}
