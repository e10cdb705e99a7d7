//! Tests that crash or reconfigure a server, and so start their own.

use std::process::Command;

use crate::fleet::{Fleet, Member, WORKER};
use crate::support::server::Server;
use crate::support::{PATIENCE, Place, eventually};

/// Were each call to wait for the store's time limit, these would take over three minutes.
#[track_caller]
fn goes_on_without_the_store(member: &mut Member, keys: &str) {
    let (failures, start) = (member.failures(), std::time::Instant::now());
    for key in 0..100 {
        assert!(
            member
                .ask(&format!("call {keys}{key}"))
                .ends_with("Computed")
        );
    }
    assert!(start.elapsed() < PATIENCE, "each call waited");
    assert_eq!(member.failures() - failures, 100);
    assert_eq!(member.reports().len(), 1, "{:?}", member.reports());
}

#[track_caller]
fn comes_to_store_again(member: &mut Member) {
    eventually(|| {
        let failures = member.failures();
        member.ask(&format!("call {}", fastrand::u64(..)));
        member.failures() == failures
    });
}

fn survives_an_outage(kind: &str) {
    let mut server = Server::start(&[kind]);
    let place = Place::at(&server.url);
    let fleet = Fleet::new(&place);
    let (mut early, mut runner) = (fleet.start("sync"), fleet.start("async"));
    early.comes_to_see("a", "old Hit");
    fleet.hold_in_body(&mut runner, "call b");

    server.order("crash");
    assert_eq!(runner.release(), "old Computed");
    let mut late = fleet.start("async");
    goes_on_without_the_store(&mut early, "early");
    goes_on_without_the_store(&mut late, "late");
    assert_eq!(early.ask("call a"), "old Hit");
    assert!(runner.ask("invalidate a").starts_with("error"));

    server.order("start");
    fleet.set_truth("new");
    let mut changer = fleet.start("sync");
    assert_eq!(
        [changer.ask("invalidate a"), changer.ask("invalidate late0")],
        ["true", "false"]
    );
    early.comes_to_see("a", "new");
    late.comes_to_see("late0", "new");
    comes_to_store_again(&mut early);
    comes_to_store_again(&mut late);

    server.order("crash");
    assert!(runner.ask("clear").starts_with("error"));
    fleet.set_truth("newest");
    server.order("start");
    early.comes_to_see("a", "newest");
}

#[cfg(feature = "postgres")]
mod postgres {
    use super::*;

    #[test]
    fn survives_an_outage() {
        super::survives_an_outage("postgres");
    }

    #[test]
    fn a_read_only_store_still_answers() {
        let server = Server::start(&["postgres"]);
        let place = Place::at(&server.url);
        let fleet = Fleet::new(&place);
        fleet.start("sync").ask("call stored");
        let url = place.url() + "&options=-c%20default_transaction_read_only%3Don";
        let mut member = fleet.start_with(Command::new(WORKER).env("STORE", url), "sync");
        goes_on_without_the_store(&mut member, "a");
        assert_eq!(member.ask("call stored"), "old Stored");
    }
}

#[cfg(feature = "redis")]
mod redis {
    use super::*;

    fn send(server: &Server, command: &str) {
        let mut connection = ::redis::Client::open(&*server.url).unwrap();
        let mut request = ::redis::Cmd::new();
        request.arg(command.split(' ').collect::<Vec<_>>());
        request.exec(&mut connection).unwrap();
    }

    #[test]
    fn survives_an_outage() {
        super::survives_an_outage("redis");
    }

    #[test]
    fn a_server_that_is_not_durable_will_do_and_may_lose_everything() {
        let server = Server::start(&["redis"]);
        send(
            &server,
            "CONFIG SET appendonly no maxmemory-policy allkeys-lru",
        );
        let place = Place::at(&server.url);
        let fleet = Fleet::new(&place);
        let mut member = fleet.start("sync");
        member.ask("call a");
        assert_eq!(fleet.start("async").ask("call a"), "old Stored");
        fleet.set_truth("new");
        send(&server, "FLUSHALL");
        member.comes_to_see("a", "new");
        assert_eq!(member.reports(), [""; 0]);
    }

    #[test]
    fn a_restart_from_a_snapshot_brings_back_nothing_that_was_invalidated() {
        let mut server = Server::start(&["redis"]);
        send(&server, "CONFIG SET appendonly no");
        let place = Place::at(&server.url);
        let fleet = Fleet::new(&place);
        fleet.start("sync").ask("call a");
        // With the log off this is a snapshot, and the one that the test's server starts from.
        send(&server, "BGREWRITEAOF");
        let mut connection = ::redis::Client::open(&*server.url).unwrap();
        eventually(|| {
            let info: String = ::redis::cmd("INFO").query(&mut connection).unwrap();
            info.contains("aof_rewrite_in_progress:0")
        });
        fleet.set_truth("new");
        assert_eq!(fleet.start("sync").ask("invalidate a"), "true");
        ["crash", "start"]
            .into_iter()
            .for_each(|order| server.order(order));
        assert_eq!(fleet.start("sync").ask("call a"), "new Computed");
    }

    #[test]
    fn a_slow_full_or_read_only_server_costs_only_time() {
        let troubles = [
            ["CLIENT PAUSE 600000 WRITE", "CLIENT UNPAUSE"],
            ["CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"],
            [
                "CONFIG SET min-replicas-to-write 1",
                "CONFIG SET min-replicas-to-write 0",
            ],
        ];
        let server = Server::start(&["redis"]);
        for [trouble, cure] in troubles {
            let place = Place::at(&server.url);
            let fleet = Fleet::new(&place);
            let mut members = ["sync", "async"].map(|flavour| fleet.start(flavour));
            members.iter_mut().for_each(comes_to_store_again);
            send(&server, trouble);
            for member in &mut members {
                goes_on_without_the_store(member, "a");
            }
            send(&server, cure);
            members.iter_mut().for_each(comes_to_store_again);
        }
    }

    #[test]
    fn results_leave_room_for_records_in_a_small_server() {
        let server = Server::start(&["redis"]);
        send(&server, "CONFIG SET maxmemory 8mb appendfsync no");
        let place = Place::at(&format!("{}?assume_durable", server.url));
        let (mut member, store) = (Fleet::new(&place).start("sync"), place.open());
        let ledger = crate::support::Ledger::default();
        for key in 1..200 {
            member.ask(&format!("call large{key}"));
            assert_eq!(ledger.pay(crate::support::call(&store, key)), Ok(key));
        }
        assert_eq!(member.failures(), 0);
        let mut connection = ::redis::Client::open(&*server.url).unwrap();
        let errors: String = ::redis::cmd("INFO")
            .arg("errorstats")
            .query(&mut connection)
            .unwrap();
        assert!(!errors.contains("OOM"), "{errors}");
    }

    #[test]
    fn a_refused_password_is_not_repeated() {
        let server = Server::start(&["redis"]);
        let place = Place::at(&server.url);
        let url = place.url().replace("://", "://nobody:hunter2@");
        let mut command = Command::new(WORKER);
        let mut member = Fleet::new(&place).start_with(command.env("STORE", url), "sync");
        goes_on_without_the_store(&mut member, "a");
        assert!(!member.reports()[0].contains("hunter2"));
    }
}
