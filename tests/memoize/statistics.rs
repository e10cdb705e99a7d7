//! Counts are exact.

use std::time::Duration;

use memo_core::memoize;

use crate::support::{Runs, on_threads, sleep_ms};

#[test]
fn every_call_is_counted_once_also_after_its_thread_exits() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle, capacity = 2000)]
    fn echo(n: u32) -> u32 {
        RUNS.tick();
        n
    }
    // More threads than a lock has bits for, and enough hits for its readers to drop their fences.
    for keys in [100, 3000] {
        on_threads(80, |thread| {
            let mut random = fastrand::Rng::with_seed(thread as u64);
            (0..10_000)
                .map(|_| random.u32(..keys))
                .for_each(|n| assert_eq!(echo(n), n));
        });
    }
    let stats = echo::stats();
    assert_eq!(stats.hits + stats.misses + stats.waits, 1_600_000);
    assert_eq!((stats.misses, stats.entries), (RUNS.get() as u64, 2000));
    assert!(stats.evictions > 0 && stats.evictions <= stats.misses - 2000);
}

#[test]
fn time_is_counted_once_and_credited_to_each_hit() {
    #[memoize(handle)]
    fn slow(depth: u8) -> u8 {
        if depth == 0 {
            sleep_ms(30)
        } else {
            _ = slow(depth - 1)
        }
        depth
    }
    let start = std::time::Instant::now();
    slow(1);
    let elapsed = start.elapsed();
    (0..6).for_each(|_| _ = slow(1));

    let stats = slow::stats();
    assert!(Duration::from_millis(30) <= stats.time_computing && stats.time_computing <= elapsed);
    assert!(stats.time_saved.abs_diff(stats.time_computing * 3) < Duration::from_micros(1));
    assert!(
        stats
            .to_string()
            .starts_with("hits 6 (75.0%), misses 2, waits 0"),
        "{stats}"
    );
}

#[test]
fn a_slow_run_after_many_quick_ones_is_not_missed() {
    #[memoize(handle)]
    fn mostly_quick(n: u32) -> u32 {
        if n == 5003 {
            sleep_ms(100);
        }
        n
    }
    (0..=5003).for_each(|n| _ = mostly_quick(n));
    assert!(mostly_quick::stats().time_computing >= Duration::from_millis(50));
}
