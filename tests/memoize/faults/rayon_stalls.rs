//! A rayon worker that waits for a cold key may be on top of work that the key's run needs.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use memo_core::Cache;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::support::{finishes, sleep_ms, wait_until};

/// So many that stalls of several seconds each add up to a hang.
const COLD_CACHES: usize = 20;

#[test]
fn a_worker_takes_a_job_for_the_key_in_the_middle_of_the_keys_body() {
    let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let once = || {
        let (cache, started) = (Cache::new(10), AtomicBool::new(false));
        let job = || {
            started.store(true, SeqCst);
            assert_eq!(cache.get_or_insert_with(&1, || 7), 7);
        };
        cache.get_or_insert_with(&1, || {
            // The first half stays busy, so the other worker takes the second half and the job.
            let busy = || wait_until(|| started.load(SeqCst));
            rayon::join(busy, || rayon::scope(|scope| scope.spawn(|_| job())));
            7
        })
    };
    let answers: Vec<_> = finishes(move || (0..COLD_CACHES).map(|_| pool.install(once)).collect());
    assert_eq!(answers, [7; COLD_CACHES]);
}

#[test]
fn many_jobs_ask_for_a_key_whose_body_uses_par_iter() {
    let pool = ThreadPoolBuilder::new().num_threads(16).build().unwrap();
    let once = || {
        let cache = Cache::new(10);
        let body = || {
            (0..64_u32)
                .into_par_iter()
                .inspect(|_| sleep_ms(1))
                .sum::<u32>()
        };
        let job = |number: u64| {
            sleep_ms(number % 8);
            cache.get_or_insert_with(&1, body)
        };
        (0..64).into_par_iter().map(job).all(|sum| sum == 2016)
    };
    assert!(finishes(
        move || (0..COLD_CACHES).all(|_| pool.install(once))
    ));
}
