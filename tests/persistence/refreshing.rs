//! The options for refreshing, with a store behind the cache.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use memo_core::{Status, memoize};

use crate::support::{Place, eventually};
use crate::{STORE, restart};

#[test]
fn hits_in_memory_renew_the_stored_idle_time() {
    #[memoize(persist = STORE, version = 1, idle = "2s", handle)]
    fn busy_session(id: u32) -> u32 {
        id
    }
    assert_eq!((busy_session(1), busy_session(2)), (1, 2));
    for _ in 0..30 {
        sleep(Duration::from_millis(100));
        busy_session(1);
    }
    restart("busy_session");
    let statuses = [1, 2].map(|id| busy_session::with_status(id).1);
    assert_eq!(statuses, [Status::Stored, Status::Computed]);
}

#[test]
fn refresh_if_replaces_the_stored_value_or_keeps_it() {
    #[memoize(persist = STORE, version = 1, key = (), refresh_if = force, stale_if_error = "1h", cache_if = |rate| *rate > 0)]
    fn forced_rate(answer: Result<u32, ()>, force: bool) -> Result<u32, ()> {
        answer
    }
    let steps = [
        (Ok(1), false, 1),
        (Ok(2), true, 2),
        (Err(()), true, 2),
        (Ok(0), true, 0),
        (Ok(9), false, 2),
    ];
    for (answer, force, expected) in steps {
        assert_eq!(forced_rate(answer, force), Ok(expected));
        restart("forced_rate");
    }
}

#[test]
fn a_stored_value_that_is_revoked_is_computed_again() {
    static VERSION: AtomicU32 = AtomicU32::new(1);
    #[memoize(persist = STORE, version = 1, handle, valid_if = |token| *token == VERSION.load(SeqCst))]
    fn revoked_token() -> u32 {
        VERSION.load(SeqCst)
    }
    assert_eq!(revoked_token(), 1);
    VERSION.store(2, SeqCst);
    assert_eq!(revoked_token::with_status(), (2, Status::Computed));
    restart("revoked_token");
    assert_eq!(revoked_token::with_status(), (2, Status::Stored));
}

#[test]
fn a_background_refresh_reaches_the_store() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    #[memoize(persist = STORE, version = 1, handle, background,
              refresh_after = |run| if *run == 1 { "0s" } else { "1h" })]
    fn refreshed_rate(currency: &str) -> u32 {
        assert_eq!(currency, "EUR");
        RUNS.fetch_add(1, SeqCst) + 1
    }
    assert_eq!([refreshed_rate("EUR"), refreshed_rate("EUR")], [1, 1]);
    eventually(|| refreshed_rate::peek("EUR") == Some(2));
    restart("refreshed_rate");
    eventually(|| refreshed_rate("EUR") == 2);
    assert_eq!(RUNS.load(SeqCst), 2);
}

#[test]
fn a_refresh_that_has_lost_its_claim_is_not_stored() {
    static PLACE: LazyLock<Place> = LazyLock::new(Place::sqlite);
    static SOURCE: AtomicU32 = AtomicU32::new(1);
    #[memoize(persist = PLACE.url(), version = 1, refresh_after = "1ms", handle)]
    fn stalled() -> u32 {
        let read = SOURCE.load(SeqCst);
        if read == 2 {
            // As when the process has stalled for longer than its lease.
            let file = rusqlite::Connection::open(PLACE.file()).unwrap();
            let expired = file.execute("DELETE FROM memo_records WHERE state = 0", []);
            assert_eq!(expired, Ok(1));
        }
        read
    }
    assert_eq!(stalled(), 1);
    SOURCE.store(2, SeqCst);
    sleep(Duration::from_millis(20));
    assert_eq!(stalled(), 2);
    assert_eq!(stalled::invalidate_if(|_, value| *value == 2), Ok(0));
}
