//! A Redis user who is limited to some keys and commands.

use memo_core::store::{ErrorKind, Kind, State, Store};

use super::redis::send;
use super::use_everything;
use crate::support::server::Server;
use crate::support::*;

/// The manual's line, which makes the user `app` for keys under `myapp:`.
pub fn documented_acl() -> String {
    let manual = include_str!("../../../docs/operations.md");
    let line = &manual[manual.find("ACL SETUSER app").unwrap()..];
    line[..line.find("```").unwrap()].replace("PASSWORD", "secret")
}

pub fn as_app(url: &str) -> String {
    url.replace("//", "//app:secret@")
}

#[test]
fn a_prefix_covers_every_key() {
    let server = Server::start(&["redis"]);
    for prefix in ["myapp:", "memo:"] {
        send(&server, "ACL DELUSER app");
        send(&server, &documented_acl().replace("myapp:", prefix));
        let url = format!("{}?prefix={prefix}", as_app(&server.url));
        use_everything(&Store::open(url).unwrap(), "a");
    }
}

#[test]
fn a_key_outside_the_acl_points_to_the_prefix() {
    let server = Server::start(&["redis"]);
    send(&server, &documented_acl());
    let store = Store::open(as_app(&server.url)).unwrap();
    let error = store_error(Ledger::default().pay(call(&store, "a"))).to_string();
    assert!(
        error.contains("?prefix=") && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn a_prefix_is_text() {
    let (server, ledger) = (Server::start(&["redis"]), Ledger::default());
    let open = |query| Store::open(format!("{}?{query}", server.url));
    for (prefix, charge) in [("prefix=ab", 1), ("prefix=a*", 2), ("prefix=", 3), ("", 3)] {
        let store = open(prefix).unwrap();
        assert_eq!(ledger.pay(call(&store, "a")), Ok(charge));
        assert_eq!(store.records().count(), Ok(1));
    }
    for mistake in [
        "prefix={a}",
        "prefix=a&prefix=b",
        "replicas=-1",
        "node=host",
        "primary=main",
    ] {
        assert_eq!(
            open(mistake).unwrap_err().kind(),
            ErrorKind::InvalidUrl,
            "{mistake}"
        );
    }
}

#[test]
fn a_command_that_a_script_may_not_run_is_named() {
    let server = Server::start(&["redis"]);
    for command in ["TIME", "EXISTS", "HSET"] {
        send(
            &server,
            &format!("ACL SETUSER app on >secret ~* +@all -{command}"),
        );
        let (store, ledger) = (Store::open(as_app(&server.url)).unwrap(), Ledger::default());
        let error = store_error(ledger.pay(call(&store, "a"))).to_string();
        assert!(error.to_uppercase().contains(command), "{error}");
    }
}

#[test]
fn records_are_counted_by_a_script_or_without_one() {
    let server = Server::start(&["redis"]);
    let (store, ledger) = (Store::open(&server.url).unwrap(), Ledger::default());
    for key in 0..100 {
        match key % 10 {
            0 => drop(ledger.time_out(call(&store, key))),
            _ => drop(ledger.pay(call(&store, key))),
        }
    }
    for rule in ["+@all", "+@all -@scripting"] {
        send(&server, &format!("ACL SETUSER app on >secret ~* {rule}"));
        let store = Store::open(as_app(&server.url)).unwrap();
        let summary = store.summary().unwrap();
        let done = summary.count(Kind::Call, State::Done);
        assert_eq!((done, summary.unknown()), (90, 10), "{rule}");
        assert_eq!(store.records().state(State::Unknown).count(), Ok(10));
    }
}
