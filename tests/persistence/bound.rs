//! The bound on a shared store's results.

use std::sync::OnceLock;
use std::time::Duration;

use memo_core::store::Store;
use memo_core::{Status, memoize};

use crate::support::{Ledger, Place, call};

/// A module for each store, since a function has only one.
macro_rules! on {
    ($($backend:ident: $feature:literal),*) => {$(
        #[cfg(feature = $feature)]
        mod $backend {
            use super::*;

            static STORE: OnceLock<Store> = OnceLock::new();

            #[memoize(persist = STORE, version = 1, capacity = 0, handle)]
            fn other(key: u32) -> String { value(key) }
            #[memoize(persist = STORE, name = "page", version = 1, capacity = 0, handle)]
            fn old(key: u32) -> String { value(key) }
            #[memoize(persist = STORE, name = "page", version = 2, capacity = 0, handle)]
            fn new(key: u32) -> String { value(key) }

            #[test]
            fn old_versions_go_first_then_the_least_recent_and_never_another_record() {
                let place = Place::$backend();
                let store = place.builder().max_result_bytes(1_000_000).open(place.url());
                let store = STORE.get_or_init(|| store.unwrap());
                check(store, [other::with_status, old::with_status, new::with_status]);
                assert_eq!(new::stats().store_errors, 0);
            }
        }
    )*};
}
on!(memory: "store", sqlite: "sqlite", postgres: "postgres", redis: "redis");

/// A hundred of these are the whole bound.
fn value(key: u32) -> String {
    format!("{key:9650}")
}

type Function = fn(u32) -> (String, Status);

fn check(store: &Store, [other, old, new]: [Function; 3]) {
    let is_stored = |function: Function, key| function(key).1 == Status::Stored;
    let fill = |function: Function, keys| {
        for key in keys {
            assert!(!is_stored(function, key));
        }
        // Times have whole milliseconds, and one store's come in ticks.
        std::thread::sleep(Duration::from_millis(20));
    };
    let ledger = Ledger::default();
    assert_eq!(ledger.pay(call(store, "paid")), Ok(1));
    let lock = store.lock("held", Duration::from_secs(60)).unwrap();

    fill(other, 0..10);
    fill(old, 0..50);
    fill(new, 0..40);
    assert!((0..10).all(|key| is_stored(other, key)));
    assert!((0..40).all(|key| is_stored(new, key)));
    assert!(!is_stored(old, 0));

    for first in (40..300).step_by(5) {
        fill(new, first..first + 5);
    }
    let kept = (0..300).rev().take_while(|&key| is_stored(new, key));
    assert!((65..=100).contains(&kept.count()));
    assert!(!is_stored(other, 0));

    assert_eq!(ledger.pay(call(store, "paid")), Ok(1));
    lock.release().unwrap();
}
