//! Tests that crash or reconfigure a server, and so start their own.

#[cfg(all(feature = "postgres", feature = "redis"))]
mod failover;
#[cfg(feature = "postgres")]
mod postgres_durability;
#[cfg(feature = "postgres")]
mod postgres_grants;
#[cfg(feature = "postgres")]
mod postgres_pool;
#[cfg(feature = "postgres")]
mod postgres_pooler;
#[cfg(feature = "postgres")]
mod postgres_schemas;
#[cfg(feature = "redis")]
mod redis_acl;
#[cfg(feature = "redis")]
mod redis_cluster;
#[cfg(feature = "redis")]
mod redis_jobs;
#[cfg(feature = "redis")]
mod redis_sentinel;
#[cfg(feature = "redis")]
mod redis_versions;

use std::time::Duration;

use memo_core::store::{ErrorKind, EventKind, Store};

use crate::support::server::Server;
use crate::support::*;

fn survives_crashes(kind: &str) {
    let mut server = Server::start(&[kind]);
    let place = Place::at(&server.url);
    // The server is new, so these also race to create the table.
    crate::processes::racing_processes_make_each_effect_once(&place);
    let (store, ledger) = (place.open(), Ledger::default());

    let restart = || {
        ["crash", "start"]
            .into_iter()
            .for_each(|order| server.order(order))
    };
    assert_eq!(ledger.pay_and(call(&store, "restart"), restart), Ok(1));
    store.drain(PATIENCE).unwrap();

    let paid = ledger.pay_and(call(&store, "outage"), || server.order("crash"));
    assert_eq!(paid, Ok(2));
    assert!(store.drain(Duration::from_millis(50)).is_err());
    let error = store_error(ledger.pay(call(&store, "refused")));
    assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
    server.order("start");
    store.drain(PATIENCE).unwrap();

    let answers = ["restart", "outage", "refused"].map(|key| ledger.pay(call(&store, key)));
    assert_eq!(answers, [Ok(1), Ok(2), Ok(3)]);
    assert!(place.events().contains(&EventKind::WriteFailed));
    assert!(!place.events().contains(&EventKind::LeaseLost));
}

/// A call and its replay, a lock, a job and a count, with keys that begin with `name`.
fn use_everything(store: &Store, name: &str) {
    let (ledger, before) = (Ledger::default(), store.records().count().unwrap());
    assert_eq!(
        [(); 2].map(|()| ledger.pay(call(store, name))),
        [Ok(1), Ok(1)]
    );
    let token = store.lock(name, PATIENCE).unwrap().into_token().unwrap();
    token.release(store).unwrap();
    let job = store.job("job", name).unwrap();
    for step in 0..300 {
        job.step(step, || Ok::<_, Failure>(step)).unwrap();
    }
    assert_eq!(job.records().count(), Ok(300));
    job.finish().unwrap();
    assert_eq!(store.records().count(), Ok(before + 1));
}

fn verifies_tls(kind: &str) {
    let server = Server::start(&[kind, "--tls"]);
    let (store, ledger) = (Place::at(&server.url).open(), Ledger::default());
    assert_eq!(
        [(); 2].map(|()| ledger.pay(call(&store, "a"))),
        [Ok(1), Ok(1)]
    );

    let (without_authority, _) = server.url.split_once("sslrootcert").unwrap();
    let error = Store::open(without_authority).unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
}

#[cfg(feature = "postgres")]
mod postgres {
    #[test]
    fn survives_crashes() {
        super::survives_crashes("postgres");
    }

    #[test]
    fn verifies_tls() {
        super::verifies_tls("postgres");
    }
}

#[cfg(feature = "redis")]
mod redis {
    use super::*;

    pub fn send(server: &Server, command: &str) {
        ask::<()>(&server.url, command);
    }

    pub fn ask<T: ::redis::FromRedisValue>(url: &str, command: &str) -> T {
        let mut connection = ::redis::Client::open(url).unwrap();
        let words: Vec<_> = command.split_whitespace().collect();
        let mut command = ::redis::cmd(words[0]);
        command.arg(&words[1..]).query(&mut connection).unwrap()
    }

    #[test]
    fn survives_crashes() {
        super::survives_crashes("redis");
    }

    #[test]
    fn verifies_tls() {
        super::verifies_tls("redis");
    }

    #[test]
    fn is_refused_if_it_would_lose_records() {
        for (command, cause) in [
            ("CONFIG SET maxmemory-policy volatile-lru", "noeviction"),
            ("CONFIG SET appendonly no", "appendonly is no"),
            ("CONFIG SET appendfsync everysec", "must be always"),
            ("ACL SETUSER default -config", "hidden"),
        ] {
            let (server, ledger) = (Server::start(&["redis"]), Ledger::default());
            send(&server, command);
            let error = store_error(ledger.pay(call(&Store::open(&server.url).unwrap(), "a")));
            assert_eq!(error.kind(), ErrorKind::NotDurable);
            assert!(error.to_string().contains(cause), "{error}");

            let trusting = Store::builder().assume_durable().open(&server.url).unwrap();
            assert_eq!(ledger.pay(call(&trusting, "a")), Ok(1));
        }
    }

    #[test]
    fn is_refused_if_it_evicts_though_assumed_durable() {
        for hidden in ["-config", "-info"] {
            let (server, ledger) = (Server::start(&["redis"]), Ledger::default());
            send(&server, "CONFIG SET maxmemory-policy volatile-lru");
            send(&server, "CONFIG SET maxmemory 100mb");
            send(&server, &format!("ACL SETUSER default {hidden}"));
            let store = Store::builder().assume_durable().open(&server.url).unwrap();
            let error = store_error(ledger.pay(call(&store, "a")));
            assert_eq!((error.kind(), ledger.charges()), (ErrorKind::NotDurable, 0));
            assert!(error.to_string().contains("volatile-lru"), "{error}");
            assert!(!error.to_string().contains("assume_durable"), "{error}");
            let lock = store.lock("account", PATIENCE).map(drop);
            assert_eq!(lock.unwrap_err().kind(), ErrorKind::NotDurable);
        }
    }

    #[test]
    fn refuses_new_keys_when_full_and_still_replays() {
        let server = Server::start(&["redis"]);
        let (store, ledger) = (Store::open(&server.url).unwrap(), Ledger::default());
        ledger.pay(call(&store, "a")).unwrap();
        send(&server, "CONFIG SET maxmemory 1");
        let error = store_error(ledger.pay(call(&store, "b")));
        assert_eq!(error.kind(), ErrorKind::Full, "{error}");
        send(&server, "SCRIPT FLUSH");
        assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    }
}
