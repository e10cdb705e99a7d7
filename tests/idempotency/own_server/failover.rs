//! A primary is killed while workers race for keys. `scripts/matrix` runs these.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use memo_core::idempotency::Error;
use memo_core::store::Store;

use super::redis::ask;
use crate::support::postgres::sql;
use crate::support::server::Server;
use crate::support::*;

/// How often each key's effect has happened.
#[derive(Default)]
struct Effects(Mutex<BTreeMap<u32, u32>>);

impl Effects {
    fn pay(&self, store: &Store, key: u32) -> Result<u32, Error> {
        let call = call(store, key).lease(Duration::from_secs(2));
        call.run(
            |_| false,
            || {
                *self.0.lock().unwrap().entry(key).or_default() += 1;
                Ok(key)
            },
        )
    }

    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    fn await_more(&self) {
        let target = self.count() + 300;
        eventually(|| self.count() >= target);
    }
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// `fail_over` holds the replicas back for a moment, so that a write which nobody waited for is lost.
fn no_effect_happens_twice(place: &Place, fail_over: impl FnOnce()) {
    let (effects, stores) = (Effects::default(), [place.open(), place.open()]);
    let (turn, is_over) = (AtomicU32::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        for store in stores.iter().cycle().take(8) {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    // Two workers get each key, and one that is refused goes on to the next.
                    if effects.pay(store, turn.fetch_add(1, SeqCst) / 2).is_err() {
                        std::thread::sleep(Duration::from_millis(50));
                    }
                }
            });
        }
        effects.await_more();
        fail_over();
        effects.await_more();
    });
    for key in 0..=turn.into_inner() / 2 {
        eventually(|| match effects.pay(&stores[0], key) {
            Ok(answer) => answer == key,
            Err(error) => error == Error::OutcomeUnknown,
        });
    }
    let mut effects = effects.0.into_inner().unwrap();
    effects.retain(|_, count| *count > 1);
    assert_eq!(effects, BTreeMap::new());
}

/// Cuts node 0 off from its replicas, lets it work on for a moment, and kills it.
fn kill_redis_primary(server: &mut Server) {
    let primary = server.node(0);
    ask::<()>(&primary, "ACL SETUSER default -psync -sync");
    ask::<()>(&primary, "CLIENT KILL TYPE replica");
    std::thread::sleep(Duration::from_millis(500));
    server.order("crash");
}

#[test]
#[ignore = "scripts/matrix runs it"]
fn on_sentinel() {
    let mut server = Server::start(&["sentinel"]);
    no_effect_happens_twice(&Place::at(&server.url), || kill_redis_primary(&mut server));
}

#[test]
#[ignore = "scripts/matrix runs it"]
fn on_a_cluster() {
    let mut server = Server::start(&["cluster", "--replicas"]);
    no_effect_happens_twice(&Place::at(&server.url), || {
        kill_redis_primary(&mut server);
        let has_four_primaries = |nodes: String| nodes.matches("master").count() == 4;
        eventually(|| has_four_primaries(ask(&server.node(1), "CLUSTER NODES")));
    });
}

#[test]
#[ignore = "scripts/matrix runs it"]
fn on_postgres_with_a_synchronous_standby() {
    let mut server = Server::start(&["postgres", "--standby"]);
    // The store must wait for the standby even where others do not.
    sql(
        &server.url,
        "ALTER DATABASE postgres SET synchronous_commit = local",
    );
    no_effect_happens_twice(&Place::at(&server.url), || {
        server.order("crash 1");
        std::thread::sleep(Duration::from_millis(500));
        for order in ["crash", "start 1", "promote"] {
            server.order(order);
        }
    });
}
