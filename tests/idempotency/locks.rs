//! Locks, their tokens and their fencing numbers.

use std::sync::Mutex;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use memo_core::store::{ErrorKind, Kind, Lock, LockToken, Store};

use crate::support::*;

const LONG: Duration = Duration::from_secs(600);

on_every_store!(
    one_holder_at_a_time_and_fences_grow,
    a_released_lock_leaves_nothing,
    a_guard_renews_itself,
    a_token_is_extended_and_released_elsewhere,
    a_stale_token_cannot_touch_the_next_holder,
    a_token_with_another_fence_owns_nothing,
    an_async_guard_is_released_when_dropped,
);

fn is_free(store: &Store) -> bool {
    store.try_lock("account", LONG).unwrap().is_some()
}

fn one_holder_at_a_time_and_fences_grow(place: &Place) {
    let (store, fences) = (place.open(), Mutex::new(Vec::new()));
    together(4, || {
        for _ in 0..10 {
            let lock = store.lock("account", LONG).unwrap();
            let mut fences = fences.try_lock().expect("two holders at once");
            std::thread::sleep(Duration::from_millis(1));
            fences.push(lock.fence());
        }
    });
    let fences = fences.into_inner().unwrap();
    assert!(
        fences.len() == 40 && fences.is_sorted_by(|a, b| a < b),
        "{fences:?}"
    );
}

fn a_released_lock_leaves_nothing(place: &Place) {
    let store = place.open();
    let held = || store.records().kind(Kind::Lock).count().unwrap();
    let [a, b, c] = ["account", "*\0'", "c"].map(|name| store.lock(name, LONG).unwrap());
    assert!(
        store
            .lock_within("c", LONG, Duration::from_millis(20))
            .unwrap()
            .is_none()
    );
    assert_eq!((held(), store.records().count()), (3, Ok(0)));
    a.release().unwrap();
    b.into_token().unwrap().release(&store).unwrap();
    let panicked = std::thread::spawn(move || assert!(c.is_lost(), "as it is meant to")).join();
    assert_eq!(
        (panicked.is_err(), held(), place.events()),
        (true, 0, vec![])
    );
}

/// A busy machine can lose so brief a lease, which the guard must then admit.
fn a_guard_renews_itself(place: &Place) {
    let (store, lease) = (place.open(), Duration::from_millis(600));
    let outlives_its_lease = |lock: Lock| {
        std::thread::sleep(lease * 2);
        if is_free(&store) {
            assert!(lock.is_lost());
            return false;
        }
        block_on(poll_once(lock.lost())).is_none() && lock.release().is_ok()
    };
    eventually(|| store.lock("account", lease).is_ok_and(outlives_its_lease));
}

fn a_token_is_extended_and_released_elsewhere(place: &Place) {
    let store = place.open();
    let lock = store.lock("account", LONG).unwrap();
    let (fence, token) = (lock.fence(), lock.into_token().unwrap());
    assert_eq!(
        format!("{token:?}"),
        format!(r#"LockToken {{ name: "account", fence: {fence}, .. }}"#)
    );
    let pasted: LockToken = format!(" \"{token}\"\r\n").parse().unwrap();
    assert_eq!((pasted.name(), pasted.fence()), ("account", fence));
    together(1, || pasted.extend(&store, LONG).unwrap());
    assert!(!is_free(&store));
    together(1, || pasted.release(&store).unwrap());
    assert!(is_free(&store));
}

fn a_stale_token_cannot_touch_the_next_holder(place: &Place) {
    let store = place.open();
    let stale = store.lock("account", LONG).unwrap().into_token().unwrap();
    stale.extend(&store, Duration::from_millis(20)).unwrap();
    let next = store
        .lock_within("account", LONG, PATIENCE)
        .unwrap()
        .unwrap();
    assert!(next.fence() > stale.fence());
    for refusal in [stale.extend(&store, LONG), stale.release(&store)] {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::LockLost);
    }
    assert_eq!((next.release(), place.events()), (Ok(()), vec![]));
}

fn a_token_with_another_fence_owns_nothing(place: &Place) {
    let store = place.open();
    let token = store.lock("account", LONG).unwrap().into_token().unwrap();
    let mut text = token.to_string();
    text.replace_range(24..25, "B");
    let forged: LockToken = text.parse().unwrap();
    assert!(forged.fence() > token.fence());
    assert_eq!(
        forged.release(&store).unwrap_err().kind(),
        ErrorKind::LockLost
    );
    assert!(!is_free(&store));
}

fn an_async_guard_is_released_when_dropped(place: &Place) {
    let (store, runtime) = (place.open(), tokio::runtime::Runtime::new().unwrap());
    let task = runtime.spawn(async move {
        let first = store.lock_async("account", LONG).await?;
        assert!(store.try_lock_async("account", LONG).await?.is_none());
        drop(first);
        let second = store.lock_within_async("account", LONG, PATIENCE).await?;
        second
            .unwrap()
            .into_token_async()
            .await?
            .release_async(&store)
            .await
    });
    runtime.block_on(task).unwrap().unwrap();
}

#[test]
fn bad_input_is_refused() {
    let (store, long) = (Place::memory().open(), "A".repeat(2000));
    for (name, lease) in [("", LONG), (&long, LONG), ("a", Duration::ZERO)] {
        assert_eq!(
            store.lock(name, lease).unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
    for text in ["", "not a token", "AAAA", &long] {
        assert_eq!(
            text.parse::<LockToken>().unwrap_err().to_string(),
            "this is not a lock token"
        );
    }
    let longest = store
        .lock(&long[..1024], Duration::MAX)
        .unwrap()
        .into_token()
        .unwrap();
    assert_eq!(
        longest
            .to_string()
            .parse::<LockToken>()
            .unwrap()
            .release(&store),
        Ok(())
    );
}

#[cfg(all(unix, any(feature = "sqlite", feature = "postgres", feature = "redis")))]
mod across_processes {
    use super::*;
    use crate::support::server::Worker;

    on_durable_stores!(
        they_take_turns,
        a_dead_holder_frees_the_lock,
        a_token_outlives_its_process
    );

    fn they_take_turns(place: &Place) {
        Worker::race(place, "take-turns", 3);
        let effects = place.effects();
        let fence = |turn: &[String]| {
            let fence = turn[0].strip_suffix(" in").unwrap();
            assert_eq!(turn[1], format!("{fence} out"));
            fence.parse().unwrap()
        };
        let fences: Vec<u64> = effects.chunks(2).map(fence).collect();
        assert!(
            fences.len() == 60 && fences.is_sorted_by(|a, b| a < b),
            "{fences:?}"
        );
    }

    fn a_dead_holder_frees_the_lock(place: &Place) {
        let (_, fence) = Worker::on_task(place, "hold");
        let next = place.open().lock_within("account", LONG, PATIENCE).unwrap();
        assert!(next.unwrap().fence() > fence.parse().unwrap());
    }

    fn a_token_outlives_its_process(place: &Place) {
        let ((_, token), store) = (Worker::on_task(place, "leave-token"), place.open());
        assert!(!is_free(&store));
        token.parse::<LockToken>().unwrap().release(&store).unwrap();
        assert!(is_free(&store));
    }
}

/// Not on SQLite, where a process that is frozen in a write would keep the whole file locked.
#[cfg(all(unix, any(feature = "postgres", feature = "redis")))]
mod on_servers {
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::support::proxy::{Proxy, WATCHED};
    use crate::support::server::Worker;

    on!([postgres: "postgres", redis: "redis"] [
        a_stalled_holder_learns_that_it_lost,
        a_holder_cut_off_from_the_store_is_told,
        lost_replies_strand_no_lock,
    ]);

    fn a_stalled_holder_learns_that_it_lost(place: &Place) {
        let (mut worker, fence) = Worker::on_task(place, "hold");
        worker.signal("-STOP");
        let next = place
            .open()
            .lock_within("account", LONG, PATIENCE)
            .unwrap()
            .unwrap();
        worker.signal("-CONT");
        worker.0.tell("go");
        assert_eq!(worker.0.hear(), "(true, Err(LockLost))");
        assert!(next.fence() > fence.parse().unwrap());
        next.release().unwrap();
    }

    fn a_holder_cut_off_from_the_store_is_told(place: &Place) {
        let (proxy, place) = Proxy::before(place);
        let store = place.open();
        let lock = (0..20).find_map(|_| store.lock(WATCHED, Duration::from_millis(500)).ok());
        let lock = lock.unwrap();
        proxy.replies_to_lose.store(u32::MAX, SeqCst);
        let told = async { tokio::time::timeout(PATIENCE, lock.lost()).await };
        tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(told)
            .unwrap();
        // A renewal that was confirmed just before the cut may still count.
        eventually(|| lock.is_lost());
        proxy.replies_to_lose.store(0, SeqCst);
    }

    fn lost_replies_strand_no_lock(place: &Place) {
        let (proxy, place) = Proxy::before(place);
        let store = place.open();
        let lose_one = || assert_eq!(proxy.replies_to_lose.swap(1, SeqCst), 0);
        lose_one();
        let lock = store.try_lock(WATCHED, LONG).unwrap().unwrap();
        lose_one();
        let token = lock.into_token().unwrap();
        lose_one();
        token.release(&store).unwrap();
        assert!(store.try_lock(WATCHED, LONG).unwrap().is_some());
    }
}
