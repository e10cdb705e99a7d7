//! `batch` under `persist`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use futures_lite::future::block_on;
use memo_core::store::{Kind, State, Store};
use memo_core::{Status, memoize};

use crate::{STORE, restart};

fn tens(ids: impl IntoIterator<Item = u64>) -> HashMap<u64, u64> {
    ids.into_iter().map(|id| (id, id * 10)).collect()
}

#[test]
fn the_body_gets_what_neither_memory_nor_the_store_has() {
    static LOADS: Mutex<Vec<Vec<u64>>> = Mutex::new(Vec::new());
    #[memoize(persist = STORE, version = 1, batch = ids, handle)]
    fn stored_users(tenant: &str, ids: &[u64]) -> HashMap<u64, u64> {
        assert_eq!(tenant, "a");
        LOADS.lock().unwrap().push(ids.to_vec());
        tens(ids.iter().copied().filter(|&id| id != 7))
    }
    stored_users("a", &[1, 2, 3, 7]);
    assert_eq!(stored_users::invalidate("a", 2), Ok(true));
    stored_users::insert("a", 4, 40).unwrap();
    restart("stored_users");
    assert_eq!(
        stored_users::with_status("a", &[1, 7]),
        (tens([1]), Status::Stored)
    );
    assert_eq!(stored_users("a", &[1, 2, 3, 4, 5]), tens(1..=5));
    assert_eq!(*LOADS.lock().unwrap(), [vec![1, 2, 3, 7], vec![2, 5]]);
    assert_eq!(stored_users::stats().store_hits, 4);
}

#[tokio::test]
async fn a_failed_load_stores_nothing_and_a_refresh_replaces() {
    static FACTOR: AtomicU64 = AtomicU64::new(0);
    #[memoize(persist = STORE, version = 1, batch = ids, handle, max_batch = 2)]
    async fn stored_prices(ids: &[u64]) -> Result<HashMap<u64, u64>, String> {
        match FACTOR.load(SeqCst) {
            0 => Err("down".into()),
            factor => Ok(ids.iter().map(|&id| (id, id * factor)).collect()),
        }
    }
    assert_eq!(
        tokio::spawn(stored_prices(&[1, 2])).await.unwrap(),
        Err("down".into())
    );
    FACTOR.store(1, SeqCst);
    assert_eq!(stored_prices::one(2).await, Ok(Some(2)));
    FACTOR.store(10, SeqCst);
    assert_eq!(
        stored_prices::refresh(&[1, 2, 3]).await,
        Ok(Ok(tens(1..=3)))
    );
    FACTOR.store(0, SeqCst);
    restart("stored_prices");
    assert_eq!(stored_prices(&[1, 2, 3]).await, Ok(tens(1..=3)));
}

#[test]
fn another_process_beats_the_load_of_one_item() {
    #[memoize(persist = STORE, version = 1, name = "raced", batch = ids, handle)]
    fn here(ids: &[u64]) -> HashMap<u64, u64> {
        there::invalidate(1).unwrap();
        ids.iter().map(|&id| (id, 0)).collect()
    }
    #[memoize(persist = STORE, version = 1, name = "raced", batch = ids, handle)]
    fn there(ids: &[u64]) -> HashMap<u64, u64> {
        tens(ids.iter().copied())
    }
    here(&[1, 2]);
    assert_eq!(there(&[1, 2]), HashMap::from([(1, 10), (2, 0)]));
}

#[test]
fn gathered_items_are_stored_and_a_stored_caller_follows_them() {
    #[memoize(persist = STORE, version = 1, batch = ids, handle, gather = "1ms")]
    async fn gathered_parts(ids: &[u64]) -> HashMap<u64, u64> {
        tens(ids.iter().copied())
    }
    #[memoize(persist = STORE, version = 1, handle)]
    async fn sum_of_parts() -> u64 {
        gathered_parts(&[1, 2]).await.values().sum()
    }
    block_on(async {
        let both = futures_lite::future::zip(gathered_parts::one(1), gathered_parts::one(2));
        assert_eq!(both.await, (Some(10), Some(20)));
        restart("gathered_parts");
        assert_eq!(gathered_parts::with_status(&[1, 2]).await.1, Status::Stored);
        assert_eq!(sum_of_parts().await, 30);
        restart("sum_of_parts");
        assert_eq!(sum_of_parts::with_status().await, (30, Status::Stored));
        restart("sum_of_parts");
        gathered_parts::insert(2, 0).await.unwrap();
        assert_eq!(sum_of_parts().await, 10);
    });
}

#[cfg(any(feature = "postgres", feature = "redis"))]
macro_rules! count_round_trips {
    ($name:literal, $place:expr) => {{
        static URL: std::sync::OnceLock<String> = std::sync::OnceLock::new();
        #[memoize(persist = URL, version = 1, name = $name, batch = ids, handle)]
        fn counted(ids: &[u64]) -> HashMap<u64, u64> {
            tens(ids.iter().copied())
        }
        let server = $place;
        let (proxy, place) = crate::support::proxy::Proxy::before(&server);
        URL.get_or_init(|| place.url());
        let round_trips = |ids: std::ops::Range<u64>, status| {
            let before = proxy.round_trips.load(SeqCst);
            let found = counted::with_status(&Vec::from_iter(ids.clone()));
            assert_eq!(found, (tens(ids), status));
            proxy.round_trips.load(SeqCst) - before
        };
        // The fewest of several, since any may meet a poll.
        let batches = || (0..5).map(|batch| batch * 100..batch * 100 + 100);
        let writes = batches()
            .map(|ids| round_trips(ids, Status::Computed))
            .min();
        // Each item is claimed and then written, so one at a time they would take 200.
        assert!(writes < Some(50), "{writes:?}");
        restart($name);
        let reads = batches().map(|ids| round_trips(ids, Status::Stored)).min();
        assert_eq!(reads, Some(1));
    }};
}

#[test]
#[cfg(feature = "postgres")]
fn a_batch_takes_few_round_trips_to_postgres() {
    count_round_trips!("counted_in_postgres", crate::support::Place::postgres());
}

#[test]
#[cfg(feature = "redis")]
fn a_batch_takes_few_round_trips_to_redis() {
    count_round_trips!("counted_in_redis", crate::support::Place::redis());
}

/// Loads more items than have their claims renewed, for longer than a lease.
macro_rules! outlast_claims {
    ($name:literal, $place:expr) => {{
        static OWN: std::sync::OnceLock<Store> = std::sync::OnceLock::new();
        #[memoize(persist = OWN, version = 1, name = $name, batch = ids, handle)]
        fn slow(ids: &[u64]) -> HashMap<u64, u64> {
            if ids.len() > 1 {
                std::thread::sleep(Duration::from_millis(3200));
                let claims = OWN.get().unwrap().summary().unwrap();
                assert!(claims.count(Kind::Memoized, State::Unknown) >= 100);
                slow::invalidate(599).unwrap();
            }
            tens(ids.iter().copied())
        }
        let place = $place;
        OWN.get_or_init(|| Store::open(&place.url()).unwrap());
        slow(&Vec::from_iter(0..600));
        restart($name);
        let kept = slow::with_status(&Vec::from_iter(0..599));
        assert_eq!(kept, (tens(0..599), Status::Stored));
        assert_eq!(slow::with_status(&[599]).1, Status::Computed);
    }};
}

#[test]
fn a_large_slow_batch_renews_few_claims_and_is_stored_in_sqlite() {
    outlast_claims!("slow_in_sqlite", crate::support::Place::sqlite());
}

#[test]
#[cfg(feature = "postgres")]
fn a_large_slow_batch_renews_few_claims_and_is_stored_in_postgres() {
    outlast_claims!("slow_in_postgres", crate::support::Place::postgres());
}

#[test]
#[cfg(feature = "redis")]
fn a_large_slow_batch_renews_few_claims_and_is_stored_in_redis() {
    outlast_claims!("slow_in_redis", crate::support::Place::redis());
}

#[test]
fn a_refresh_whose_claims_have_lapsed_is_beaten_and_holds_nobody_back() {
    static OWN: LazyLock<Store> = LazyLock::new(|| Store::open("memory://").unwrap());
    fn all(ids: &[u64], value: u64) -> HashMap<u64, u64> {
        ids.iter().map(|&id| (id, value)).collect()
    }
    #[memoize(persist = OWN, version = 1, name = "lapsed", batch = ids, handle, refresh_after = "1ms")]
    fn here(ids: &[u64]) -> HashMap<u64, u64> {
        std::thread::sleep(Duration::from_millis(3200));
        SOURCE.store(3, SeqCst);
        assert_eq!(there(&[599]), all(&[599], 3));
        there::invalidate_if(|_, value| *value == Some(2)).unwrap();
        all(ids, 2)
    }
    #[memoize(persist = OWN, version = 1, name = "lapsed", batch = ids, handle, refresh_after = "1ms")]
    fn there(ids: &[u64]) -> HashMap<u64, u64> {
        all(ids, SOURCE.load(SeqCst))
    }
    static SOURCE: AtomicU64 = AtomicU64::new(1);
    let ids = Vec::from_iter(0..600);
    there(&ids);
    std::thread::sleep(Duration::from_millis(10));
    here(&ids);
    assert_eq!(there::invalidate_if(|_, value| *value == Some(2)), Ok(0));
}
