//! `jitter`, `refresh_after` for each value, resting a source, and `peek_entry`.

use std::time::Duration;

use memo_core::test_util::Sandbox;
use memo_core::{Cache, Status, memoize};

use crate::support::Runs;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn jitter_spreads_expiries_evenly_over_its_part() {
    #[memoize(handle, ttl = "1000s", jitter = 0.1)]
    fn rate(id: u32) -> u32 {
        id
    }
    let sandbox = Sandbox::new();
    (0..10_000).for_each(|id| _ = rate(id));
    sandbox.advance(900 * SECOND - Duration::from_nanos(1));
    assert_eq!(rate::purge_expired(), 0);
    for _ in 0..10 {
        sandbox.advance(10 * SECOND);
        let expired = rate::purge_expired();
        assert!((980..=1020).contains(&expired), "{expired}");
    }
    sandbox.advance(Duration::from_nanos(1));
    assert_eq!(rate::keys(), []);
}

#[test]
fn jitter_spreads_refreshes_too() {
    static RUNS: Runs = Runs::new();
    #[memoize(refresh_after = "100s", jitter = 0.5)]
    fn rate(id: u32) -> usize {
        RUNS.tick() + id as usize
    }
    let sandbox = Sandbox::new();
    (0..1000).for_each(|id| _ = rate(id));
    sandbox.advance(75 * SECOND);
    (0..1000).for_each(|id| _ = rate(id));
    assert!((1490..=1510).contains(&RUNS.get()), "{}", RUNS.get());
}

#[test]
#[should_panic = "`jitter` is a part of a lifetime, from 0 to 1, and not 10"]
fn a_jitter_over_one_is_refused() {
    let _ = Cache::<u32, u32>::builder().jitter(10.0);
}

#[test]
fn refresh_after_may_depend_on_the_value() {
    static RUNS: Runs = Runs::new();
    #[memoize(refresh_after = |&(seconds, _)| seconds * SECOND)]
    fn token(seconds: u32) -> (u32, usize) {
        (seconds, RUNS.tick())
    }
    let sandbox = Sandbox::new();
    assert_eq!([token(1), token(2)], [(1, 1), (2, 2)]);
    sandbox.advance(SECOND);
    assert_eq!([token(1), token(2)], [(1, 3), (2, 2)]);
}

#[test]
fn error_ttl_rests_a_source_whose_error_cannot_be_cloned() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, ttl = "1s", stale_if_error = "10s", error_ttl = "5s")]
    fn rate() -> Result<u32, std::io::Error> {
        (RUNS.tick() == 1)
            .then_some(7)
            .ok_or(std::io::Error::other("down"))
    }
    let sandbox = Sandbox::new();
    rate().unwrap();
    for second in 0..10 {
        sandbox.advance(SECOND);
        assert!(matches!(rate::with_status(), (Ok(7), Status::Stale)));
        assert_eq!(RUNS.get(), 2 + second / 5);
    }
    sandbox.advance(SECOND);
    assert!(rate().is_err() && rate().is_err());
    assert_eq!(RUNS.get(), 5);
}

#[test]
fn an_error_that_can_be_cloned_is_still_kept_beside_stale_if_error() {
    static RUNS: Runs = Runs::new();
    #[memoize(ttl = "1s", stale_if_error = "10s", error_ttl = "5s")]
    fn named() -> Result<u32, usize> {
        Err(RUNS.tick())
    }
    #[memoize(ttl = "1s", stale_if_error = "10s", error_ttl = "5s")]
    fn opaque() -> Result<impl Clone + Send + Sync, usize> {
        Err::<u32, _>(RUNS.tick())
    }
    let _sandbox = Sandbox::new();
    assert_eq!([named(), named()], [Err(1); 2]);
    assert_eq!([opaque().err(), opaque().err()], [Some(2); 2]);
}

#[test]
fn peek_entry_gives_the_age_and_the_time_left() {
    #[memoize(handle, ttl = "60s", idle = "20s")]
    fn rate(id: u32) -> u32 {
        id
    }
    let sandbox = Sandbox::new();
    assert_eq!((rate::peek_entry(1), rate(1)), (None, 1));
    for (age, left) in [(15, 5), (30, 5), (45, 5), (60, 0)] {
        sandbox.advance(15 * SECOND);
        let entry = rate::peek_entry(1).map(|entry| (entry.value, entry.age, entry.time_left));
        assert_eq!(
            entry,
            (left > 0).then_some((1, Some(age * SECOND), Some(left * SECOND)))
        );
        rate(1);
    }
}
