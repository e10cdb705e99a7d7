//! Servers in processes of their own, which race and die.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use memo_core::store::State;

use super::client::Client;
use crate::support::server::{Process, Worker};
use crate::support::*;

on_durable_stores!(
    duplicates_on_two_servers_take_effect_once,
    a_killed_server_leaves_an_unknown_outcome,
);

fn server(place: &Place, lease_in_seconds: &str) -> (Worker, Client) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_http-worker"));
    command
        .arg(place.url())
        .arg(place.ledger())
        .arg(lease_in_seconds);
    let mut worker = Worker(Process::spawn(&mut command));
    let client = Client(worker.0.hear().parse().unwrap());
    (worker, client)
}

fn duplicates_on_two_servers_take_effect_once(place: &Place) {
    let (servers, turn) = ([(); 2].map(|()| server(place, "60")), AtomicUsize::new(0));
    let keys: Vec<_> = (0..25).map(|key| key.to_string()).collect();
    for key in &keys {
        let answers = together(6, || {
            servers[turn.fetch_add(1, SeqCst) % 2].1.post("/pay", key)
        });
        let served = answers.iter().filter(|answer| answer.status != 409);
        let replays = servers
            .each_ref()
            .map(|(_, client)| client.post("/pay", key));
        let bodies: BTreeSet<_> = served
            .clone()
            .chain(&replays)
            .map(|answer| (answer.status, &answer.body))
            .collect();
        assert_eq!(bodies.len(), 1, "{answers:?}");
        assert_eq!(served.filter(|answer| !answer.is_replay()).count(), 1);
    }
    assert_eq!(place.effects(), keys);
}

fn a_killed_server_leaves_an_unknown_outcome(place: &Place) {
    let ((mut doomed, first), (_survivor, second)) = (server(place, "1"), server(place, "60"));
    let paid = first.post("/pay", "before");
    let _waiting = first.open("/stall", "during", "");
    assert_eq!(doomed.0.hear(), "stalled");
    drop(doomed);

    second
        .settle("/stall", "during")
        .assert_problem(500, "outcome_unknown");
    assert_eq!(
        second.post("/pay", "before").summary(),
        (200, paid.summary().1, true)
    );
    assert_eq!(place.effects(), ["before", "during"]);
    assert_eq!(place.open().records().state(State::Unknown).count(), Ok(1));
}
