//! A primary with two replicas, behind Sentinel.

use memo_core::store::{ErrorKind, State, Store};

use super::redis::ask;
use super::redis_acl::{as_app, documented_acl};
use super::use_everything;
use crate::support::server::Server;
use crate::support::*;

#[test]
fn the_primary_is_found_and_then_the_next() {
    let (mut server, ledger) = (Server::start(&["sentinel"]), Ledger::default());
    for node in 0..3 {
        ask::<()>(&server.node(node), &documented_acl());
    }
    let store = Store::open(as_app(&server.url) + "/2?prefix=myapp:").unwrap();
    use_everything(&store, "first");
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    server.order("crash");
    eventually(|| ledger.pay(call(&store, "b")) == Ok(2));
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
}

#[test]
fn verifies_tls() {
    super::verifies_tls("sentinel");
}

#[test]
fn a_sentinel_may_be_down_have_a_password_and_watch_others() {
    let (mut server, ledger) = (Server::start(&["sentinel"]), Ledger::default());
    server.order("crash 3");
    ask::<()>(
        &server.node(4),
        &format!(
            "SENTINEL MONITOR other 127.0.0.1 {} 2",
            server.url.rsplit(':').next().unwrap()
        ),
    );
    ask::<()>(&server.node(4), "ACL SETUSER default resetpass >secret");
    let node = server.node(4).replace("redis://", "");
    let open = |query| Store::open(format!("{}?node={node}&{query}", server.url));
    for (query, cause) in [
        ("primary=main", "NOAUTH"),
        ("primary=main&sentinel_password=not-secret", "WRONGPASS"),
        ("sentinel_password=secret", "\"other\""),
        ("sentinel_password=secret&primary=mian", "\"main\""),
    ] {
        let error = open(query).unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
    let store = open("sentinel_password=secret&primary=main").unwrap();
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
}

#[test]
fn a_claim_needs_every_replica_unless_the_url_says_how_many() {
    let (mut server, ledger) = (Server::start(&["sentinel"]), Ledger::default());
    let store = Store::open(&server.url).unwrap();
    let at_primary = Store::open(server.node(0)).unwrap();
    let with_one = Store::open(format!("{}?replicas=1", server.url)).unwrap();
    let assert_refused = |store, key| {
        let error = store_error(ledger.pay(call(store, key)));
        assert!(error.to_string().contains("1 of 2 replicas"), "{error}");
        error.kind()
    };

    // A call that is under way is still recorded.
    assert_eq!(
        ledger.pay_and(call(&store, "a"), || server.order("pause 2")),
        Ok(1)
    );
    assert_refused(&store, "b");
    assert_refused(&at_primary, "c");
    assert_eq!(ledger.pay(call(&with_one, "d")), Ok(2));

    server.order("crash 2");
    eventually(|| assert_refused(&store, "e") == ErrorKind::NotDurable);
    assert!(store.lock("account", PATIENCE).is_err() && store.job("job", 1).is_err());
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    store.drain(PATIENCE).unwrap();
    assert_eq!(
        (state(&store, "a"), state(&store, "b")),
        (Some(State::Done), None)
    );

    server.order("start 2");
    eventually(|| ledger.pay(call(&store, "b")) == Ok(3));
}
