//! Lifetimes, on a clock that the test moves.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::{block_on, yield_now, zip};
use memo_core::test_util::Sandbox;
use memo_core::{Cache, Cause, Status, memoize};

use crate::support::poll_once;

const TICK: Duration = Duration::from_nanos(1);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// What the source answers now.
type Source = Cell<Result<u8, &'static str>>;

#[test]
fn a_ttl_ends_exactly_and_starts_when_the_body_ends() {
    #[memoize(handle, ttl = "1m 30s", skip(clock))]
    fn slow(clock: &Sandbox) {
        clock.advance(seconds(500));
    }
    let clock = Sandbox::new();
    slow(&clock);
    clock.advance(seconds(90) - TICK);
    assert_eq!(slow::with_status(&clock).1, Status::Hit);
    clock.advance(TICK);
    assert_eq!(
        (slow::peek(), slow::with_status(&clock).1),
        (None, Status::Computed)
    );
    assert_eq!((slow::stats().expirations, slow::len()), (1, 1));
}

#[test]
fn each_value_may_have_its_own_ttl() {
    #[memoize(handle, ttl = |found| if found.is_some() { "1h" } else { "10s" })]
    fn find(id: u8) -> Result<Option<u8>, ()> {
        Ok(id.checked_sub(1))
    }
    let clock = Sandbox::new();
    assert_eq!([find(0), find(1)], [Ok(None), Ok(Some(0))]);
    clock.advance(seconds(10));
    assert_eq!([find::peek(0), find::peek(1)], [None, Some(Some(0))]);
}

#[test]
fn use_extends_idle_but_not_past_the_ttl() {
    #[memoize(handle, idle = "10s", ttl = seconds(30))]
    fn echo(n: u8) -> u8 {
        n
    }
    let clock = Sandbox::new();
    echo(1);
    echo(2);
    for held in [Some(2), None, None] {
        clock.advance(seconds(9));
        assert_eq!((echo::with_status(1).1, echo::peek(2)), (Status::Hit, held));
    }
    clock.advance(seconds(3));
    assert_eq!(echo::peek(1), None);
}

#[memoize(handle, skip(source), ttl = "60s", refresh_after = "10s")]
async fn refreshed(source: &Source) -> Result<u8, &'static str> {
    yield_now().await;
    source.get()
}

#[test]
fn one_caller_refreshes_while_the_others_get_the_current_value() {
    let (clock, source) = (Sandbox::new(), &Source::new(Ok(1)));
    assert_eq!(block_on(refreshed(source)), Ok(1));
    source.set(Ok(2));
    clock.advance(seconds(10));
    let mut refresher = Box::pin(refreshed::with_status(source));
    assert_eq!(poll_once(&mut refresher), None);
    assert_eq!(poll_once(&mut Box::pin(refreshed(source))), Some(Ok(1)));
    assert_eq!(poll_once(&mut refresher), Some((Ok(2), Status::Computed)));
    clock.advance(seconds(59));
    assert_eq!(refreshed::peek(), Some(2));
}

#[test]
fn a_refresh_that_fails_or_hangs_does_not_outlive_the_ttl() {
    let (clock, source) = (Sandbox::new(), &Source::new(Ok(1)));
    assert_eq!(block_on(refreshed(source)), Ok(1));
    source.set(Err("down"));
    for _ in 0..5 {
        clock.advance(seconds(10));
        assert_eq!(
            block_on(refreshed::with_status(source)),
            (Ok(1), Status::Stale)
        );
    }
    let mut hung = Box::pin(refreshed(source));
    assert_eq!(poll_once(&mut hung), None);
    clock.advance(seconds(10));
    let mut waiter = Box::pin(refreshed(source));
    assert_eq!(poll_once(&mut waiter), None);
    assert_eq!(block_on(zip(hung, waiter)), (Err("down"), Err("down")));
}

#[memoize(handle, skip(source), ttl = "10s", stale_if_error = "60s")]
fn resilient(source: &Source) -> Result<u8, &'static str> {
    source.get()
}

#[test]
fn an_error_gives_way_to_the_last_good_value_for_a_while() {
    let (clock, source) = (Sandbox::new(), &Source::new(Ok(1)));
    assert_eq!(resilient(source), Ok(1));
    source.set(Err("down"));
    clock.advance(seconds(70) - TICK);
    assert_eq!((resilient::purge_expired(), resilient::peek()), (0, None));
    assert_eq!(resilient::with_status(source), (Ok(1), Status::Stale));
    assert_eq!(resilient::refresh(source), Err("down"));
    clock.advance(TICK);
    assert_eq!(resilient(source), Err("down"));
}

#[test]
fn an_invalidated_value_is_never_served_stale() {
    let removals: [fn(); 3] = [
        || _ = resilient::invalidate(),
        resilient::clear,
        || _ = resilient::invalidate_if(|(), _| true),
    ];
    for remove in removals {
        let clock = Sandbox::new();
        assert_eq!(resilient(&Source::new(Ok(1))), Ok(1));
        clock.advance(seconds(20));
        remove();
        assert_eq!(resilient(&Source::new(Err("down"))), Err("down"));
    }
}

#[test]
fn an_error_is_kept_for_its_own_ttl_and_serves_the_waiters() {
    #[memoize(handle, skip(source), error_ttl = "5s")]
    async fn read(source: &Source) -> Result<u8, &'static str> {
        yield_now().await;
        source.get()
    }
    let (clock, source) = (Sandbox::new(), &Source::new(Err("down")));
    assert_eq!(
        block_on(zip(read(source), read(source))),
        (Err("down"), Err("down"))
    );
    source.set(Ok(1));
    clock.advance(seconds(5) - TICK);
    assert_eq!(
        (block_on(read::with_status(source)), read::peek()),
        ((Err("down"), Status::Hit), None)
    );
    clock.advance(TICK);
    assert_eq!((block_on(read(source)), read::stats().misses), (Ok(1), 2));
    clock.advance(Duration::MAX);
    assert_eq!(read::peek(), Some(1));
}

#[test]
fn with_both_options_a_failing_source_is_left_alone_and_the_stale_value_served() {
    static CACHE: std::sync::LazyLock<Cache<(), u8>> = std::sync::LazyLock::new(|| {
        Cache::builder()
            .ttl(seconds(10))
            .stale_if_error(seconds(60))
            .error_ttl(seconds(5))
            .build()
    });
    #[memoize(handle, skip(source), cache = CACHE, error_ttl)]
    fn read(source: &Source) -> Result<u8, &'static str> {
        source.get()
    }
    let clock = Sandbox::new();
    assert_eq!(read(&Source::new(Ok(1))), Ok(1));
    clock.advance(seconds(10));
    assert_eq!(
        read::with_status(&Source::new(Err("down"))),
        (Ok(1), Status::Stale)
    );
    assert_eq!(
        read::with_status(&Source::new(Ok(2))),
        (Ok(1), Status::Stale)
    );
    clock.advance(seconds(5));
    assert_eq!(read(&Source::new(Ok(2))), Ok(2));
}

#[test]
fn a_kept_error_of_another_type_is_a_miss() {
    let cache = Cache::<u8, u8>::builder().error_ttl(seconds(1000)).build();
    assert_eq!(
        cache.try_get_or_insert_keeping_errors(&1, || Err("text")),
        Err("text")
    );
    assert_eq!(
        cache.try_get_or_insert_keeping_errors(&1, || Err(7)),
        Err(7)
    );
    assert_eq!(
        (
            cache.get(&1),
            cache.get_or_insert_with(&1, || 3),
            cache.len()
        ),
        (None, 3, 1)
    );
}

#[test]
fn hits_misses_and_purge_each_reclaim_what_nobody_asks_for() {
    let traffic: [fn(&Cache<u32, Arc<u64>>); 4] = [
        |cache| (0..1000).for_each(|_| _ = cache.get(&0)),
        |cache| (0..1000).for_each(|_| _ = cache.get(&u32::MAX)),
        |cache| (0..1000).for_each(|_| _ = cache.try_get_or_insert_with(&u32::MAX, || Err(()))),
        |cache| assert_eq!(cache.purge_expired(), 5000),
    ];
    for traffic in traffic {
        let (clock, short) = (Sandbox::new(), Arc::new(1));
        let cache = Cache::builder()
            .ttl_with(|ttl: &Arc<u64>| seconds(**ttl))
            .build();
        cache.insert(0, Arc::new(100));
        (1..=5000).for_each(|key| cache.insert(key, short.clone()));
        clock.advance(seconds(1));
        traffic(&cache);
        assert_eq!(
            (
                Arc::strong_count(&short),
                cache.len(),
                cache.stats().expirations
            ),
            (1, 1, 5000)
        );
    }
}

#[test]
fn expired_entries_in_any_shard_go_before_a_live_one() {
    let clock = Sandbox::new();
    let cache = Cache::builder()
        .capacity(10_000)
        .ttl_with(|ttl| seconds(*ttl))
        .build();
    (0..10_000).for_each(|key| cache.insert(key, if key % 500 == 0 { 1 } else { 100 }));
    clock.advance(seconds(1));
    (10_000..10_020).for_each(|key| cache.insert(key, 100));
    let stats = cache.stats();
    assert_eq!(
        (stats.expirations, stats.evictions, stats.entries),
        (20, 0, 10_000)
    );
}

#[test]
fn random_lifetimes_agree_with_a_map() {
    const IDLE: u64 = 40;
    for seed in 0..4 {
        let (clock, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(seed));
        let causes = Arc::new(Mutex::new(Vec::new()));
        let log = causes.clone();
        let cache = Cache::builder()
            .ttl_with(|ttl| seconds(*ttl))
            .idle(seconds(IDLE))
            .on_evict(move |_, _, cause| log.lock().unwrap().push(cause))
            .build();
        // For each key: the value, when its TTL ends, and when it goes idle.
        let (mut model, mut now) = (HashMap::<u8, (u64, u64, u64)>::new(), 0);
        for _ in 0..5000 {
            let (key, ttl) = (random.u8(..60), random.u64(..100));
            model.retain(|_, (_, ends, idles)| now < *ends.min(idles));
            match random.u8(..20) {
                0 => {
                    now += ttl / 10;
                    clock.advance(seconds(ttl / 10));
                }
                1 => {
                    cache.purge_expired();
                    assert_eq!(cache.len(), model.len());
                }
                2..6 => assert_eq!(cache.peek(&key), model.get(&key).map(|entry| entry.0)),
                _ => {
                    let entry = model.entry(key).or_insert((ttl, now + ttl, 0));
                    entry.2 = now + IDLE;
                    assert_eq!(cache.get_or_insert_with(&key, || ttl), entry.0);
                }
            }
        }
        let causes = causes.lock().unwrap();
        assert!(causes.iter().all(|cause| *cause == Cause::Expired));
        assert_eq!(cache.stats().expirations, causes.len() as u64);
    }
}
