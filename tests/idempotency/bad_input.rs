//! Each mistake is an error that names its cause, and the body does not run.

use std::time::Duration;

use memo_core::idempotency::{Call, Error};
use memo_core::store::{ErrorKind, Store};

use crate::support::*;

#[track_caller]
pub fn assert_cannot_open(url: &str, kind: ErrorKind, cause: &str) {
    let error = Store::open(url).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
    assert!(!format!("{error:?}").contains("hunter"), "{error}");
}

#[test]
fn malformed_urls_are_explained_without_their_password() {
    for (url, cause) in [
        ("", "no scheme"),
        ("records.db", "sqlite://PATH"),
        (
            "mysql://ann:hunter@127.0.0.1/db",
            "unknown scheme \"mysql\"",
        ),
        ("ann:hunter@x://", "malformed"),
        ("sqlite://", "path"),
        ("sqlite://:memory:", "memory://"),
        ("memory://?namspace=a", "namspace"),
        ("memory://?assume_durable=maybe", "true or false"),
        ("postgres://ann:hunter@127.0.0.1:port/db", "port"),
        ("postgres://localhost:1/hunter@127.0.0.1/db", "%2F"),
        ("redis://ann:a@127.0.0.1:1?hunter@127.0.0.1", "%3F"),
        ("postgres://ann:a@127.0.0.1:1?x=hunter@127.0.0.1", "%3F"),
        ("postgres://127.0.0.1:1/db?namspace=a", "namspace"),
        ("postgres://127.0.0.1:1/db?ssl_mode=require", "ssl_mode"),
        ("postgres://127.0.0.1:1/db?passwd=hunter", "passwd"),
        ("memory://?namespace=a&namespace=b", "twice"),
        ("redis://localhost:1#hunter@127.0.0.1", "%23"),
    ] {
        assert_cannot_open(url, ErrorKind::InvalidUrl, cause);
    }
    assert_cannot_open("memory://?namespace=", ErrorKind::InvalidInput, "empty");
}

#[test]
#[cfg(not(any(
    feature = "sqlite",
    feature = "postgres",
    feature = "redis",
    feature = "command"
)))]
fn a_scheme_without_its_feature_names_the_feature() {
    for scheme in ["sqlite", "postgres", "redis"] {
        let (url, cause) = (
            format!("{scheme}://localhost"),
            format!("`{scheme}` feature"),
        );
        assert_cannot_open(&url, ErrorKind::MissingFeature, &cause);
    }
}

#[test]
#[cfg(all(feature = "postgres", feature = "redis"))]
fn a_server_that_never_answers_is_unreachable() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    std::thread::scope(|scope| {
        for scheme in ["postgres", "redis"] {
            let (url, address) = (format!("{scheme}://ann:hunter@{address}"), &address);
            scope.spawn(move || assert_cannot_open(&url, ErrorKind::Unreachable, address));
        }
    });
}

#[test]
fn bad_keys_and_options_touch_nothing() {
    let (store, ledger) = (Place::memory().open(), Ledger::default());
    let (longest, too_long) = ("é".repeat(512), "x".repeat(1025));
    for (call, cause) in [
        (call(&store, ""), "the key is empty"),
        (call(&store, &too_long), "the key is longer than 1024 bytes"),
        (call(&store, "a").scope(""), "the scope is empty"),
        (
            call(&store, "a").scope(&too_long),
            "the scope is longer than 1024 bytes",
        ),
        (Call::new(&store, "", "a"), "the name is empty"),
    ] {
        assert_eq!(ledger.pay(call), refused(Error::InvalidKey(cause.into())));
    }
    let unserialisable = std::time::UNIX_EPOCH - Duration::from_secs(1);
    let valid = || call(&store, &longest).scope(&longest);
    for call in [
        valid().arguments(&unserialisable),
        valid().lease(Duration::ZERO),
    ] {
        let answer = ledger.pay(call);
        assert!(matches!(
            answer,
            Err(Failure::Refused(Error::InvalidCall(_)))
        ));
    }
    assert_eq!(store.records().count(), Ok(0));
    assert_eq!(ledger.pay(valid()), Ok(1));
}

#[test]
fn a_full_memory_store_refuses_new_keys_and_evicts_nothing() {
    let fill = |retain| {
        let store = Place::memory().open();
        let keep = |key: &u32| {
            let megabyte = || Ok::<_, Error>("x".repeat(1 << 20));
            call(&store, key)
                .retain(retain)
                .run(|_| false, megabyte)
                .is_ok()
        };
        ((0..300).take_while(keep).count(), store)
    };
    let (kept, store) = fill(Duration::MAX);
    assert_eq!((kept, store.records().count()), (256, Ok(256)));
    let error = store_error(Ledger::default().pay(call(&store, "new")));
    assert_eq!(error.kind(), ErrorKind::Full);
    assert_eq!(fill(Duration::ZERO).0, 300, "expired records make room");
}

/// The key `a` must hold a record of format 3 that would have expired in a known format.
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
pub fn assert_newer_format_is_refused(store: &Store) {
    let ledger = Ledger::default();
    // A write, so that a purge has had its chance.
    ledger.pay(call(store, "other")).unwrap();
    let error = store_error(ledger.pay(call(store, "a").rerun_unknown()));
    assert_eq!((error.kind(), ledger.charges()), (ErrorKind::Unreadable, 1));
    assert!(error.to_string().contains("newer format 3"), "{error}");
}

#[test]
#[cfg(feature = "redis")]
fn a_newer_record_in_redis_is_not_absent() {
    let place = Place::redis();
    let key = [
        b"memo:",
        place.namespace.as_bytes(),
        b"\xFFc\xFFpay\xFF\xFFa",
    ]
    .concat();
    let mut client = redis::Client::open(&*place.address).unwrap();
    let mut write = redis::cmd("HSET");
    write
        .arg(key)
        .arg("format")
        .arg(3)
        .exec(&mut client)
        .unwrap();
    assert_newer_format_is_refused(&place.open());
}
