//! Concurrent callers of one key share one run.

use std::panic::catch_unwind;
use std::thread;
use std::time::Duration;

use futures_lite::future::{block_on, pending, yield_now, zip};
use memo_core::{Status, memoize};
use rayon::prelude::*;

use crate::support::{Gate, Runs, on_threads, poll_once, sleep_ms, wait_until};

#[test]
fn sixty_four_threads_and_a_three_second_body_make_one_run() {
    #[memoize(handle)]
    fn slow(n: u8) -> u8 {
        sleep_ms(3000);
        n
    }
    assert_eq!(on_threads(64, |_| slow(7)), [7; 64]);
    let stats = slow::stats();
    assert_eq!((stats.misses, stats.waits + stats.hits), (1, 63));
}

#[tokio::test(flavor = "multi_thread")]
async fn sixty_four_tasks_make_one_run() {
    #[memoize(handle)]
    async fn slow(n: u8) -> u8 {
        tokio::time::sleep(Duration::from_secs(3)).await;
        n
    }
    for task in [(); 64].map(|()| tokio::spawn(slow(7))) {
        assert_eq!(task.await.unwrap(), 7);
    }
    assert_eq!(slow::stats().misses, 1);
}

#[test]
fn equal_calls_joined_in_one_task_make_one_run() {
    #[memoize(handle)]
    async fn inner(n: u8) -> u8 {
        yield_now().await;
        n
    }
    #[memoize]
    async fn outer(n: u8) -> [Status; 2] {
        let (first, second) = zip(inner::with_status(n), inner::with_status(n)).await;
        [first.1, second.1]
    }
    assert_eq!(block_on(zip(inner(1), inner(1))), (1, 1));
    assert_eq!(block_on(outer(2)), [Status::Computed, Status::Joined]);
    assert_eq!(inner::stats().misses, 2);
}

#[test]
fn repeated_keys_under_a_flat_par_iter_run_once_each() {
    #[memoize(handle)]
    fn slow(n: u32) -> u32 {
        sleep_ms(200);
        n
    }
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(16)
        .build()
        .unwrap();
    assert_eq!(
        pool.install(|| (0..256).into_par_iter().map(|n| slow(n % 4)).sum::<u32>()),
        384
    );
    assert_eq!(slow::stats().misses, 4);
}

#[test]
fn a_slow_miss_holds_up_no_other_key() {
    static RELEASE: Gate = Gate::new();
    #[memoize(handle, capacity = 16)]
    fn echo(n: u32) -> u32 {
        if n == 0 {
            RELEASE.pass();
        }
        n
    }
    let slow = thread::spawn(|| echo(0));
    wait_until(|| echo::stats().misses == 1);
    for n in 1..1000 {
        assert_eq!(
            [echo::with_status(n), echo::with_status(n)],
            [(n, Status::Computed), (n, Status::Hit)]
        );
    }
    RELEASE.open();
    assert_eq!(slow.join().unwrap(), 0);
}

#[test]
fn after_a_panic_one_waiter_takes_over() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn flaky(n: u8) -> u8 {
        let run = RUNS.tick();
        sleep_ms(200);
        assert!(run > 1, "the first run fails");
        n
    }
    let results = on_threads(16, |_| catch_unwind(|| flaky(7)).ok());
    assert_eq!(
        results.iter().filter(|result| **result == Some(7)).count(),
        15
    );
    assert_eq!((flaky(7), RUNS.get()), (7, 2));
}

#[test]
fn after_a_cancellation_one_waiter_takes_over() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    async fn stuck_at_first(n: u8) -> u8 {
        if RUNS.tick() == 1 {
            pending::<()>().await;
        }
        yield_now().await;
        n
    }
    let [mut leader, mut cancelled, mut a, mut b] = [(); 4].map(|()| Box::pin(stuck_at_first(7)));
    for call in [&mut leader, &mut cancelled, &mut a, &mut b] {
        assert_eq!(poll_once(call), None);
    }
    drop((cancelled, leader));
    assert_eq!([poll_once(&mut a), poll_once(&mut b)], [None, None]);
    assert_eq!([poll_once(&mut a), poll_once(&mut b)], [Some(7), Some(7)]);
    assert_eq!(RUNS.get(), 2);
}

#[test]
fn after_an_error_that_cannot_be_shared_a_hundred_waiters_compute_side_by_side() {
    #[derive(Debug, PartialEq)]
    struct Failure(usize);
    static RUNS: Runs = Runs::new();
    #[memoize(handle)]
    async fn fails(_n: u8) -> Result<usize, Failure> {
        let run = RUNS.tick();
        yield_now().await;
        if run == 101 {
            Ok(run)
        } else {
            Err(Failure(run))
        }
    }
    let mut calls: Vec<_> = (0..101).map(|_| Box::pin(fails(1))).collect();
    assert!(calls.iter_mut().all(|call| poll_once(call).is_none()));
    assert_eq!(
        (poll_once(&mut calls[0]), RUNS.get()),
        (Some(Err(Failure(1))), 1)
    );
    assert!(calls[1..].iter_mut().all(|call| poll_once(call).is_none()));
    assert_eq!(RUNS.get(), 101, "all began before any ended");
    assert!(calls[1..].iter_mut().all(|call| poll_once(call).is_some()));
    assert_eq!(fails::peek(1), Some(101), "a success among them is kept");
}

#[test]
fn waiters_are_served_even_if_the_cache_keeps_nothing() {
    #[memoize(handle, capacity = 0)]
    async fn no_room(n: u8) -> u8 {
        yield_now().await;
        n
    }
    #[memoize(handle, ttl = "0s")]
    async fn no_time(n: u8) -> u8 {
        yield_now().await;
        n
    }
    assert_eq!(
        block_on(zip(
            zip(no_room(1), no_room(1)),
            zip(no_time(2), no_time(2))
        )),
        ((1, 1), (2, 2))
    );
    for stats in [no_room::stats(), no_time::stats()] {
        assert_eq!((stats.misses, stats.waits, stats.entries), (1, 1, 0));
    }
}
