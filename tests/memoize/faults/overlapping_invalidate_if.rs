//! An `invalidate_if` that overlaps a run costs that run only if it picks the result.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use memo_core::Cache;

use crate::support::{Runs, on_threads, sleep_ms, wait_until};

/// 50 callers ask for one key, whose value is 7, while another thread keeps invalidating the value
/// `picked`. Returns the number of runs, and the most of them that followed one another.
fn runs_beside_invalidations(cache: &Cache<u8, u8>, picked: u8) -> (usize, usize) {
    let (runs, invalidations) = (Runs::new(), Runs::new());
    let (in_a_row, done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let body = || {
        let earlier = in_a_row.load(SeqCst);
        runs.tick();
        sleep_ms(100);
        in_a_row.fetch_max(earlier + 1, SeqCst);
        7
    };
    let answers = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                cache.invalidate_if(|_, value| *value == picked);
                invalidations.tick();
                sleep_ms(20);
            }
        });
        wait_until(|| invalidations.get() > 0);
        let answers = on_threads(50, |_| cache.get_or_insert_with(&1, body));
        done.store(true, SeqCst);
        answers
    });
    assert_eq!(answers, [7; 50]);
    (runs.get(), in_a_row.into_inner())
}

#[test]
fn callers_share_one_run_if_nothing_matches() {
    let cache = Cache::new(10);
    let (runs, _) = runs_beside_invalidations(&cache, 8);
    assert_eq!((runs, cache.peek(&1)), (1, Some(7)));
}

#[test]
fn nobody_waits_through_more_than_two_runs_if_it_matches() {
    let (_, in_a_row) = runs_beside_invalidations(&Cache::new(10), 7);
    // Two of other callers, and one's own.
    assert!(in_a_row <= 3, "{in_a_row} runs in a row");
}

#[test]
fn a_result_that_matches_is_not_kept() {
    let (cache, runs, started) = (Cache::new(10), Runs::new(), AtomicBool::new(false));
    let body = || {
        runs.tick();
        wait_until(|| started.load(SeqCst));
        sleep_ms(100);
        7
    };
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(cache.get_or_insert_with(&1, body), 7));
        wait_until(|| runs.get() == 1);
        started.store(true, SeqCst);
        cache.invalidate_if(|_, value| *value == 7);
    });
    assert_eq!(cache.peek(&1), None);
}
