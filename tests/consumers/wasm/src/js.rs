//! What needs JavaScript's clock and timers. Only lower bounds on time are asserted.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures_lite::future::{poll_once, zip};
use gloo_timers::future::sleep;
use memo_core::{Cache, Status, memoize};

use crate::run_number;

const MOMENT: Duration = Duration::from_millis(50);

#[memoize(ttl = |&(lasts, _): &(bool, u32)| if lasts { Duration::from_secs(3600) } else { MOMENT })]
fn dated(lasts: bool) -> (bool, u32) {
    (lasts, run_number())
}

#[memoize(handle, idle = "1s")]
fn idling(_id: u64) -> u32 {
    run_number()
}

#[memoize(handle)]
async fn fetch(_id: u64) -> u32 {
    sleep(4 * MOMENT).await;
    run_number()
}

crate::checks! {
    pub async fn check_ttl() {
        let (brief, lasting) = (dated(false), dated(true));
        sleep(2 * MOMENT).await;
        assert_ne!(dated(false), brief);
        assert_eq!(dated(true), lasting);
    }

    pub async fn check_idle() {
        let (used, unused) = (idling(1), idling(2));
        for _ in 0..25 {
            sleep(MOMENT).await;
            assert_eq!(idling(1), used);
        }
        assert_ne!(idling(2), unused);
        assert_eq!(idling::stats().expirations, 1);
    }

    pub async fn check_two_tasks_share_a_run_across_timers() {
        let (first, second) = zip(fetch(1), fetch::with_status(1)).await;
        assert_eq!(second, (first, Status::Joined));
        assert!(fetch::stats().time_computing >= 3 * MOMENT);
    }

    pub async fn check_a_timer_ends_the_wait_for_a_stalled_run() {
        fn sendable<F: Send>(future: F) -> F {
            future
        }
        let cache = Cache::<u32, u32>::builder().max_wait(MOMENT).build();
        let stalled = pin!(cache.get_or_insert_with_async(&1, pending));
        assert_eq!(poll_once(stalled).await, None);
        assert_eq!(sendable(cache.get_or_insert_with_async(&1, async || 7)).await, 7);
    }
}
