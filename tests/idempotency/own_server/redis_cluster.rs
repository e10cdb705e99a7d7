//! A Redis Cluster of three primaries.

use memo_core::store::{ErrorKind, Kind, State, Store};

use super::redis::ask;
use super::redis_acl::{as_app, documented_acl};
use super::use_everything;
use crate::support::server::Server;
use crate::support::*;

fn pay_all(store: &Store, ledger: &Ledger) {
    for key in 1..=90 {
        assert_eq!(ledger.pay(call(store, key)), Ok(key));
    }
    assert_eq!(store.records().count(), Ok(90));
    assert_eq!(store.summary().unwrap().count(Kind::Call, State::Done), 90);
}

#[test]
fn calls_and_counts_cover_every_node() {
    let (server, ledger) = (Server::start(&["cluster"]), Ledger::default());
    for node in 0..3 {
        ask::<()>(&server.node(node), &documented_acl());
    }
    for node in 0..3 {
        let store = Store::open(as_app(&server.node(node)) + "?prefix=myapp:").unwrap();
        pay_all(&store, &ledger);
        assert!(ask::<u32>(&server.node(node), "DBSIZE") > 0);
    }
    let store = Store::open(as_app(&server.url) + "?prefix=myapp:").unwrap();
    for name in ["plain", "{tag}", "}{", "{}"] {
        use_everything(&store, name);
    }
}

#[test]
fn verifies_tls() {
    super::verifies_tls("cluster");
}

#[test]
fn each_primary_must_be_durable_and_up_for_its_own_keys_only() {
    let (mut server, ledger) = (Server::start(&["cluster"]), Ledger::default());
    for node in 0..3 {
        ask::<()>(
            &server.node(node),
            "CONFIG SET cluster-require-full-coverage no",
        );
    }
    ask::<()>(&server.node(1), "CONFIG SET appendfsync everysec");
    server.order("crash 2");
    let other = server.url.replace("redis://", "");
    let store = Store::open(format!("{}?node={other}", server.node(2))).unwrap();
    let answers: Vec<_> = (0..12).map(|key| ledger.pay(call(&store, key))).collect();
    let kinds = answers
        .into_iter()
        .filter(Result::is_err)
        .map(|answer| store_error(answer).kind());
    let kinds: Vec<_> = kinds.collect();
    assert!(ledger.charges() > 0);
    assert!(kinds.contains(&ErrorKind::NotDurable), "{kinds:?}");
    assert!(kinds.contains(&ErrorKind::Unreachable), "{kinds:?}");
    store.records().count().unwrap_err();
}

#[test]
fn a_slot_is_followed_while_it_moves() {
    let (server, ledger) = (Server::start(&["cluster"]), Ledger::default());
    let store = Store::open(&server.url).unwrap();
    let pay = |key| ledger.pay(call(&store, format!("{{b}}{key}")));
    let (from, to) = (server.node(0), server.node(1));
    let [from_id, to_id] = [&from, &to].map(|node| ask::<String>(node, "CLUSTER MYID"));
    let slot: u16 = ask(&from, "CLUSTER KEYSLOT b");
    assert_eq!(pay(1), Ok(1));
    ask::<()>(&to, &format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    ask::<()>(&from, &format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    assert_eq!([1, 2, 2].map(pay), [Ok(1), Ok(2), Ok(2)]);
    assert!(record(&store, "{b}2").is_some());

    let key: Vec<Vec<u8>> = ask(&from, &format!("CLUSTER GETKEYSINSLOT {slot} 9"));
    let mut migrate = redis::cmd("MIGRATE");
    migrate
        .arg("127.0.0.1")
        .arg(to.rsplit(':').next())
        .arg(key)
        .arg(0)
        .arg(60_000);
    migrate
        .exec(&mut redis::Client::open(&*from).unwrap())
        .unwrap();
    for node in [&to, &from] {
        ask::<()>(node, &format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
    }
    assert_eq!([1, 2, 3].map(pay), [Ok(1), Ok(2), Ok(3)]);
}
