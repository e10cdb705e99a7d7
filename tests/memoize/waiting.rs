//! Waiting never adds a hang. Where `max_wait = "1h"`, a wait that began would fail the test.

use std::sync::{Barrier, Mutex};
use std::thread;

use futures_lite::future::{block_on, pending, yield_now, zip};
use memo_core::{Status, memoize};
use rayon::prelude::*;

use crate::support::{Gate, Runs, finishes, on_threads, poll_once, sleep_ms, wait_until};

#[test]
fn re_entry_runs_the_body() {
    static RUNS: Runs = Runs::new();
    #[memoize(max_wait = "1h")]
    fn again(n: u8) -> u8 {
        if RUNS.tick() < 3 { again(n) + 1 } else { n }
    }
    #[memoize(max_wait = "1h")]
    async fn again_later(n: u8) -> u8 {
        yield_now().await;
        if RUNS.tick() < 6 {
            Box::pin(again_later(n)).await + 1
        } else {
            n
        }
    }
    assert_eq!(
        finishes(|| [again(0), again(0), block_on(again_later(0))]),
        [2, 2, 2]
    );
    assert_eq!(RUNS.get(), 6);
}

#[test]
fn recursion_on_many_threads_runs_each_state_once() {
    #[memoize(handle, max_wait = "1h")]
    fn even_paths(n: u32) -> u64 {
        if n < 2 {
            1
        } else {
            odd_paths(n - 1) + even_paths(n - 2)
        }
    }
    #[memoize(handle, max_wait = "1h")]
    fn odd_paths(n: u32) -> u64 {
        if n < 2 {
            1
        } else {
            even_paths(n - 1) + odd_paths(n - 2)
        }
    }
    assert_eq!(
        finishes(|| on_threads(16, |_| even_paths(80))),
        [37_889_062_373_143_906; 16]
    );
    assert_eq!(even_paths::stats().misses + odd_paths::stats().misses, 81);
}

#[test]
fn a_cycle_between_threads_computes_at_once() {
    static ALL_INSIDE: Barrier = Barrier::new(3);
    static RUNS: Runs = Runs::new();
    #[memoize(max_wait = "1h")]
    fn ring(n: usize) -> usize {
        if RUNS.tick() <= 3 {
            ALL_INSIDE.wait();
            ring((n + 1) % 3);
        }
        n
    }
    assert_eq!(finishes(|| on_threads(3, ring)), [0, 1, 2]);
    assert_eq!(RUNS.get(), 4);
}

#[test]
fn a_cycle_between_tasks_and_functions_computes_at_once() {
    static RUNS: Runs = Runs::new();
    #[memoize(max_wait = "1h")]
    async fn ping() -> u8 {
        if RUNS.tick() <= 2 {
            yield_now().await;
            Box::pin(pong()).await;
        }
        1
    }
    #[memoize(max_wait = "1h")]
    async fn pong() -> u8 {
        if RUNS.tick() <= 2 {
            yield_now().await;
            Box::pin(ping()).await;
        }
        2
    }
    assert_eq!(finishes(|| block_on(zip(ping(), pong()))), (1, 2));
    assert_eq!(RUNS.get(), 3);
}

/// With nothing known about the function, this takes the full ten seconds.
#[test]
fn a_waiter_may_hold_a_lock_that_the_body_needs() {
    static OUTPUT: Mutex<()> = Mutex::new(());
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn prints(n: u8) -> u8 {
        // Stands for a lock that its holder may take again, as standard output's is.
        if RUNS.tick() == 1 {
            drop(OUTPUT.lock());
        }
        n
    }
    let results = finishes(|| {
        let held = OUTPUT.lock();
        let leader = thread::spawn(|| prints(7));
        wait_until(|| RUNS.get() == 1);
        let result = prints(7);
        drop(held);
        [result, leader.join().unwrap()]
    });
    assert_eq!(results, [7, 7]);
}

#[test]
fn a_leader_that_is_no_longer_polled_is_overtaken_and_the_result_serves_all() {
    static RUNS: Runs = Runs::new();
    #[memoize(handle)]
    async fn echo(n: u8) -> usize {
        let run = if n == 0 { RUNS.tick() } else { 0 };
        if run == 1 {
            yield_now().await;
        }
        run
    }
    (1..=10).for_each(|n| _ = block_on(echo(n)));
    let mut leader = Box::pin(echo(0));
    assert_eq!(poll_once(&mut leader), None);
    assert_eq!(
        finishes(|| block_on(zip(echo(0), zip(echo(0), echo(0))))),
        (2, (2, 2))
    );
    assert_eq!(poll_once(&mut leader), Some(1));
    assert_eq!(echo::peek(0), Some(2));
}

#[test]
fn if_the_first_helper_is_stuck_too_another_follows() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    async fn echo(n: u8) -> u8 {
        if n == 0 && RUNS.tick() <= 2 {
            pending::<()>().await;
        }
        n
    }
    (1..=10).for_each(|n| _ = block_on(echo(n)));
    let calls = || futures_lite::future::or(futures_lite::future::or(echo(0), echo(0)), echo(0));
    assert_eq!((finishes(move || block_on(calls())), RUNS.get()), (0, 3));
}

#[test]
fn a_body_that_uses_rayon_finishes_under_par_iter() {
    #[memoize(handle)]
    fn nested(n: u64) -> u64 {
        let part = |part| {
            sleep_ms(1);
            part * n
        };
        (0..32_u64).into_par_iter().map(part).sum()
    }
    finishes(|| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(16)
            .build()
            .unwrap();
        for _ in 0..10 {
            nested::clear();
            let sum = pool.install(|| (0..400).into_par_iter().map(|n| nested(n % 8)).sum::<u64>());
            assert_eq!(sum, 50 * 28 * 496);
        }
    });
}

#[test]
fn max_wait_limits_the_wait() {
    static RELEASE: Gate = Gate::new();
    static RUNS: Runs = Runs::new();
    #[memoize(handle, max_wait = "20ms")]
    fn impatient(n: u8) -> u8 {
        if RUNS.tick() == 1 {
            RELEASE.pass();
        }
        n
    }
    #[memoize(handle, max_wait = "0s")]
    async fn never_waits(n: u8) -> u8 {
        yield_now().await;
        n
    }
    let leader = thread::spawn(|| impatient(7));
    wait_until(|| RUNS.get() == 1);
    assert_eq!(impatient::with_status(7), (7, Status::Computed));
    RELEASE.open();
    assert_eq!(leader.join().unwrap(), 7);

    assert_eq!(block_on(zip(never_waits(1), never_waits(1))), (1, 1));
    assert_eq!((never_waits::stats().misses, never_waits::len()), (2, 1));
}
