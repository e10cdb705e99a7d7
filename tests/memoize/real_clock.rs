//! Expiry on the real clock. Each check holds however slowly the test runs.

use std::time::{Duration, Instant};

use memo_core::{Cache, Status, memoize};

use crate::support::{sleep_ms, wait_until};

#[test]
fn a_value_is_never_served_past_its_deadline() {
    // Shorter than a tick of the coarse clock, and longer than the margin in which it is not used.
    for ttl in [1, 7, 300].map(Duration::from_millis) {
        let cache = Cache::builder().ttl(ttl).build();
        let earliest = Instant::now() + ttl;
        cache.insert(1, ());
        let latest = Instant::now() + ttl;
        loop {
            let asked = Instant::now();
            if cache.get(&1).is_none() {
                break;
            }
            assert!(asked < latest);
        }
        assert!(Instant::now() >= earliest);
    }
}

#[test]
fn an_unused_value_goes_idle() {
    #[memoize(handle, idle = "20ms")]
    fn echo(n: u8) -> u8 {
        n
    }
    echo(1);
    wait_until(|| echo::peek(1).is_none());
    echo(1);
    sleep_ms(21);
    assert_eq!(echo::with_status(1).1, Status::Computed);
}

#[test]
fn extreme_durations_do_not_panic() {
    for time in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
        let builders = [
            Cache::builder()
                .ttl(time)
                .stale_if_error(time)
                .error_ttl(time),
            Cache::builder().ttl_with(move |_| time).refresh_after(time),
            Cache::builder()
                .idle(time)
                .max_wait(time)
                .stale_if_error(Duration::MAX),
        ];
        for cache in builders.map(|builder| builder.build()) {
            for n in [1, 1, 2, 2] {
                assert_eq!(
                    cache.try_get_or_insert_keeping_errors(&n, || Ok::<_, ()>(n)),
                    Ok(n)
                );
                assert_eq!(
                    cache.try_get_or_insert_keeping_errors(&0, || Err(())),
                    Err(())
                );
            }
            cache.purge_expired();
            assert_eq!(cache.peek(&1).is_some(), time == Duration::MAX);
        }
    }
}
