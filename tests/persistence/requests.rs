//! Saving requests: results that are read ahead, and claims that need no read first.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use memo_core::{Status, memoize};

use crate::restart;
use crate::support::*;

/// A function on a file of its own, whose first 100 of 200 results have just been read again.
macro_rules! half_read {
    ($function:ident $(, $option:ident = $value:literal)?) => {
        static PLACE: LazyLock<Place> = LazyLock::new(Place::sqlite);
        static TRUTH: AtomicU32 = AtomicU32::new(0);
        #[memoize(persist = PLACE.url(), version = 1, handle $(, $option = $value)?)]
        fn $function(key: u32) -> u32 {
            key + TRUTH.load(SeqCst)
        }
        (0..200).for_each(|key| _ = $function(key));
        restart(stringify!($function));
        (0..100).for_each(|key| assert_eq!($function(key), key));
        TRUTH.store(1000, SeqCst);
    };
}

#[test]
fn results_are_read_ahead_once_many_are_read() {
    // The buffer goes if this thread stalls for a poll or two, so it gets some tries.
    half_read!(read_ahead);
    let file = rusqlite::Connection::open(PLACE.file()).unwrap();
    eventually(|| {
        read_ahead::clear().unwrap();
        (0..200).for_each(|key| _ = read_ahead(key));
        restart("read_ahead");
        (0..100).for_each(|key| _ = read_ahead(key));
        let results = "DELETE FROM memo_records WHERE instr(id, x'FF6DFF')";
        assert!(file.execute(results, []).unwrap() >= 200);
        read_ahead::with_status(100).1 == Status::Stored
    });
}

#[test]
fn no_change_is_hidden_by_what_was_read_ahead() {
    half_read!(changed);
    let changes: [fn(u32); 4] = [
        |key| _ = changed::invalidate(key).unwrap(),
        |key| _ = changed::invalidate_if(|other, _| *other == key).unwrap(),
        |key| _ = changed::refresh(key).unwrap(),
        |key| changed::insert(key, key + 1000).unwrap(),
    ];
    for (key, change) in (100..).zip(changes) {
        restart("changed");
        (0..100).for_each(|key| _ = changed(key));
        change(key);
        restart("changed");
        assert_eq!(changed(key), key + 1000);
    }
}

#[test]
fn what_was_read_ahead_goes_on_ageing() {
    half_read!(ageing, ttl = "2s");
    // These keep the buffer in use.
    for key in 100..120 {
        std::thread::sleep(std::time::Duration::from_millis(105));
        ageing(key);
    }
    assert_eq!(ageing(120), 1120);
}

#[cfg(feature = "redis")]
#[test]
fn a_run_of_new_keys_takes_two_round_trips_each_and_stored_ones_are_still_found() {
    static STORE: std::sync::OnceLock<memo_core::store::Store> = std::sync::OnceLock::new();
    #[memoize(persist = STORE, version = 1, handle)]
    fn claimed_at_once(key: u32) -> u32 {
        key
    }
    let (proxy, place) = proxy::Proxy::before(&Place::redis());
    STORE.set(place.open()).unwrap();
    let round_trips = |key| {
        let before = proxy.round_trips.load(SeqCst);
        claimed_at_once(key);
        proxy.round_trips.load(SeqCst) - before
    };
    let mut counts: Vec<_> = (0..41).map(round_trips).collect();
    counts.sort_unstable();
    assert_eq!(counts[20], 2);
    restart("claimed_at_once");
    assert_eq!(claimed_at_once::with_status(7), (7, Status::Stored));
}
