//! One set of options for memory and the store. Two functions with one name stand for two processes.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use futures_lite::future::{block_on, pending, poll_once};
use memo_core::Status::{Computed, Hit, Stale, Stored};
use memo_core::memoize;
use memo_core::test_util::Sandbox;

use crate::support::{eventually, together};
use crate::{STORE, restart};

fn sleep_until(time: Instant) {
    sleep(time.saturating_duration_since(Instant::now()));
}

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_stored_value_keeps_its_deadline_in_memory() {
    #[memoize(persist = STORE, version = 1, ttl = "3s", handle)]
    fn fixed_ttl() {}
    #[memoize(persist = STORE, version = 1, ttl = |_| 3 * SECOND, handle)]
    fn own_ttl() {}
    let statuses = || [fixed_ttl::with_status().1, own_ttl::with_status().1];
    assert_eq!(statuses(), [Computed; 2]);
    let written = Instant::now();
    sleep(SECOND);
    ["fixed_ttl", "own_ttl"].into_iter().for_each(restart);
    assert_eq!([statuses(), statuses()], [[Stored; 2], [Hit; 2]]);
    sleep_until(written + 3 * SECOND + SECOND / 20);
    assert_eq!(statuses(), [Computed; 2]);
}

#[test]
fn a_shorter_ttl_applies_to_what_is_stored_already() {
    #[memoize(persist = STORE, name = "shortened", version = 1)]
    fn before() {}
    #[memoize(persist = STORE, name = "shortened", version = 1, ttl = "50ms", handle)]
    fn after() {}
    before();
    sleep(SECOND / 10);
    assert_eq!(after::with_status().1, Computed);
}

#[test]
fn reads_keep_an_idle_value_in_the_store() {
    #[memoize(persist = STORE, version = 1, idle = "2s", capacity = 0, handle)]
    fn idling() {}
    idling();
    for _ in 0..6 {
        sleep(SECOND / 2);
        assert_eq!(idling::with_status().1, Stored);
    }
    sleep(2 * SECOND + SECOND / 20);
    assert_eq!(idling::with_status().1, Computed);
}

#[test]
fn one_process_refreshes_while_another_serves_the_old_value() {
    #[memoize(persist = STORE, name = "due", version = 1, refresh_after = "500ms", skip(body))]
    fn refresher(body: &dyn Fn() -> u32) -> u32 {
        body()
    }
    #[memoize(persist = STORE, name = "due", version = 1, refresh_after = "500ms", handle)]
    fn reader() -> u32 {
        99
    }
    refresher(&|| 1);
    sleep(SECOND * 6 / 10);
    let refreshed = refresher(&|| {
        assert_eq!(reader::with_status(), (1, Stored));
        sleep(SECOND * 3 / 10);
        assert_eq!(reader(), 1);
        2
    });
    assert_eq!(refreshed, 2);
    sleep(SECOND * 26 / 100);
    assert_ne!(reader(), 1);
}

#[test]
fn a_refresh_that_outlasts_the_old_value_is_kept() {
    #[memoize(persist = STORE, version = 1, ttl = |n| *n * SECOND, refresh_after = "100ms", skip(n), handle)]
    fn outlasting(key: u8, n: u32) -> u32 {
        sleep(if n > 1 {
            SECOND * 12 / 10
        } else {
            Duration::ZERO
        });
        u32::from(key > 0) * n
    }
    outlasting(1, 1);
    assert_eq!(outlasting::refresh(1, 60), Ok(60));
    outlasting(2, 1);
    sleep(SECOND / 5);
    assert_eq!(outlasting(2, 60), 60);
    restart("outlasting");
    for key in [1, 2] {
        assert_eq!(
            outlasting::invalidate_if(|&k, &n| (k, n) == (key, 60)),
            Ok(1)
        );
    }
}

#[test]
fn invalidate_if_beats_a_refresh_though_it_spares_the_old_value() {
    #[memoize(persist = STORE, name = "overtaken", version = 1, capacity = 0, skip(body), handle)]
    fn refresher(body: &dyn Fn() -> u8) -> u8 {
        body()
    }
    refresher(&|| 1);
    let overtaken = || {
        assert_eq!(refresher::invalidate_if(|(), value| *value == 2), Ok(0));
        2
    };
    assert_eq!(refresher::refresh(&overtaken), Ok(2));
    assert_eq!(refresher(&|| 3), 3);
}

#[test]
fn a_refresh_outdates_the_old_value_whatever_happens_meanwhile() {
    type Body<'a> = &'a (dyn Fn() -> Result<u8, ()> + Sync);
    #[memoize(persist = STORE, version = 1, skip(body), handle)]
    fn contested(body: Body) -> Result<u8, ()> {
        body()
    }
    let elsewhere =
        |work: &(dyn Fn() + Sync)| thread::scope(|scope| scope.spawn(work).join().unwrap());
    contested(&|| Ok(1)).unwrap();

    let read_meanwhile = || {
        restart("contested");
        elsewhere(&|| assert_eq!(contested::with_status(&|| Ok(0)), (Ok(1), Stored)));
        Ok(2)
    };
    assert_eq!(contested::refresh(&read_meanwhile), Ok(Ok(2)));
    assert_eq!(contested(&|| Ok(0)), Ok(2));

    let overtaken_by_a_failure = || {
        elsewhere(&|| assert_eq!(contested::refresh(&|| Err(())), Ok(Err(()))));
        Ok(3)
    };
    assert_eq!(contested::refresh(&overtaken_by_a_failure), Ok(Ok(3)));
    assert_eq!(contested(&|| Ok(4)), Ok(4));
}

#[test]
fn a_stored_value_takes_the_room_of_an_expired_one_first() {
    #[memoize(persist = STORE, version = 1, capacity = 2, policy = lru, ttl = |ttl| *ttl, handle)]
    fn roomy(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }
    roomy(900_000);
    restart("roomy");
    roomy(800_000);
    roomy(50);
    sleep(SECOND / 10);
    assert_eq!(roomy::with_status(900_000).1, Stored);
    assert!(roomy::peek(800_000).is_some());
}

#[test]
fn a_run_that_memory_has_forgotten_is_still_waited_for() {
    #[memoize(persist = STORE, version = 1, skip(body), handle)]
    fn forgotten(body: &dyn Fn()) {
        body();
    }
    thread::scope(|scope| {
        forgotten(&|| {
            restart("forgotten");
            scope.spawn(|| assert_eq!(forgotten::with_status(&|| ()).1, Stored));
            sleep(SECOND);
        });
    });
}

#[test]
fn a_listener_that_panics_does_not_spare_other_invalidated_keys() {
    #[memoize(persist = STORE, name = "loud", version = 1, on_evict = |_, _, _| panic!(), handle)]
    fn listener(key: u8) -> u8 {
        key
    }
    #[memoize(persist = STORE, name = "loud", version = 1, handle)]
    fn changer(key: u8) -> u8 {
        key
    }
    (0..5).for_each(|key| assert_eq!(changer(key), listener(key)));
    (0..5).for_each(|key| assert_eq!(changer::invalidate(key), Ok(true)));
    eventually(listener::is_empty);
}

#[test]
fn a_stored_value_takes_the_place_of_an_error_until_it_is_invalidated() {
    #[memoize(persist = STORE, version = 1, ttl = "50ms", stale_if_error = "1h", skip(answer), handle)]
    fn fragile(answer: Result<u8, u8>) -> Result<u8, u8> {
        answer
    }
    assert_eq!(fragile(Ok(1)), Ok(1));
    sleep(SECOND / 10);
    for _ in 0..2 {
        restart("fragile");
        assert_eq!(fragile::with_status(Err(0)), (Ok(1), Stale));
    }
    fragile::invalidate().unwrap();
    assert_eq!(fragile(Err(0)), Err(0));
}

#[test]
fn what_memory_would_not_keep_is_not_stored() {
    #[memoize(persist = STORE, version = 1, handle, error_ttl = "1h")]
    fn failing() -> Result<u8, String> {
        Err("no".into())
    }
    #[memoize(persist = STORE, version = 1, handle, cache_if = |n| *n > 0, bypass_if = key == 9, skip(n))]
    fn choosy(key: u8, n: u8) -> u8 {
        n.min(key * 10)
    }
    assert_eq!([(); 2].map(|()| failing::with_status().1), [Computed, Hit]);
    restart("failing");
    assert_eq!(failing::with_status().1, Computed);

    for (key, n) in [(1, 0), (1, 0), (9, 1), (9, 1), (1, 5)] {
        assert_eq!(choosy::with_status(key, n), (n, Computed));
    }
    assert_eq!(choosy::refresh(1, 0), Ok(0));
    assert_eq!(choosy::with_status(1, 6), (6, Computed));
}

#[test]
fn max_wait_also_limits_the_wait_for_another_process() {
    #[memoize(persist = STORE, name = "impatient", version = 1, handle)]
    fn slow() -> u8 {
        assert_eq!(hasty::with_status(), (2, Computed));
        1
    }
    #[memoize(persist = STORE, name = "impatient", version = 1, max_wait = "0s", handle)]
    fn hasty() -> u8 {
        2
    }
    assert_eq!(slow(), 1);
    // The first result serves all.
    assert_eq!(slow::with_status(), (2, Stored));
}

#[test]
fn threads_and_tasks_share_one_read_and_one_run() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    #[memoize(persist = STORE, version = 1, handle)]
    fn crowded() -> u32 {
        sleep(SECOND / 10);
        RUNS.fetch_add(1, SeqCst)
    }
    #[memoize(persist = STORE, version = 1, handle)]
    async fn crowded_later() -> u32 {
        crowded::uncached()
    }
    for _ in 0..2 {
        assert_eq!(together(32, crowded), [0; 32]);
        assert_eq!(together(32, || block_on(crowded_later())), [1; 32]);
        ["crowded", "crowded_later"].into_iter().for_each(restart);
    }
    for stats in [crowded::stats(), crowded_later::stats()] {
        let counts = (stats.misses, stats.store_hits, stats.hits + stats.waits);
        assert_eq!(counts, (1, 1, 62));
    }
}

#[test]
fn a_panic_or_a_cancellation_frees_the_claim() {
    #[memoize(persist = STORE, name = "dropped", version = 1, skip(started))]
    async fn quitter(panics: bool, started: &AtomicBool) -> u8 {
        started.store(true, SeqCst);
        assert!(!panics);
        pending().await
    }
    #[memoize(persist = STORE, name = "dropped", version = 1, max_wait = "1h", capacity = 0, handle)]
    fn successor(panics: bool) -> u8 {
        panics.into()
    }
    let started = AtomicBool::new(false);
    let mut call = Box::pin(quitter(false, &started));
    eventually(|| block_on(poll_once(&mut call)).is_none() && started.load(SeqCst));
    drop(call);
    assert!(std::panic::catch_unwind(|| block_on(quitter(true, &started))).is_err());

    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        sender.send([false, true, true].map(|key| successor::with_status(key).1))
    });
    assert_eq!(
        receiver.recv_timeout(60 * SECOND),
        Ok([Computed, Computed, Stored])
    );
}

#[test]
fn the_handle_changes_memory_and_the_store_together() {
    #[memoize(persist = STORE, version = 1, key = text.to_lowercase(), handle)]
    fn handled(text: &str) -> usize {
        text.len()
    }
    assert_eq!(handled::invalidate("a"), Ok(false));
    handled::insert("A", 7).unwrap();
    assert_eq!((handled::peek("a"), handled("bb")), (Some(7), 2));
    restart("handled");
    let is_bb = |key: &dyn std::any::Any, _: &_| key.downcast_ref() == Some(&"bb".to_owned());
    #[expect(deprecated, reason = "the key's type is not stated")]
    let removed = handled::invalidate_if(is_bb);
    assert_eq!(removed, Ok(1));
    assert_eq!(handled::with_status("a"), (7, Stored));
    assert_eq!(handled::with_status("bb"), (2, Computed));
    assert_eq!(handled::refresh("a"), Ok(1));
    // Its own invalidations must not come back to it.
    sleep(SECOND * 6 / 10);
    assert_eq!(handled::with_status("a"), (1, Hit));
    handled::clear().unwrap();
    assert_eq!(handled::with_status("a"), (1, Computed));
}

#[test]
fn a_sandbox_neither_reads_nor_changes_the_store() {
    #[memoize(persist = STORE, version = 1, capacity = 1, handle)]
    fn boxed_in(key: u8) -> u8 {
        key
    }
    boxed_in(1);
    {
        let _sandbox = Sandbox::new();
        assert_eq!(boxed_in::with_status(1).1, Computed);
        boxed_in::insert(2, 0).unwrap();
        assert_eq!(boxed_in::with_status(2), (0, Hit));
        boxed_in::clear().unwrap();
    }
    assert_eq!(boxed_in::with_status(2), (2, Computed));
    restart("boxed_in");
    assert_eq!(boxed_in::with_status(1).1, Stored);
}
