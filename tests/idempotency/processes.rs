//! Processes that race, die and stall. Effects are lines in a file.

use std::collections::BTreeSet;
use std::process::Command;

use memo_core::idempotency::Error;
use memo_core::store::State;

use crate::support::server::{Process, Worker};
use crate::support::*;

on_durable_stores!(
    racing_processes_make_each_effect_once,
    a_kill_never_leads_to_a_second_effect,
    a_late_finisher_turns_unknown_into_done,
    a_late_finisher_is_recorded_though_resolved_as_not_done,
    a_stalled_worker_cannot_touch_its_successor,
);

impl Worker {
    /// Returns once it has reached `point`.
    fn stopped_at(point: &str, place: &Place, keys: &[impl AsRef<std::ffi::OsStr>]) -> Worker {
        let mut command = Command::new(env!("CARGO_BIN_EXE_idempotency-worker"));
        command
            .arg(place.url())
            .arg(place.ledger())
            .arg(point)
            .args(keys);
        let mut worker = Worker(Process::spawn(&mut command));
        assert_eq!(worker.0.hear(), point);
        worker
    }

    /// One that is frozen in its body until its lease has run out.
    fn stalled(place: &Place, key: &str) -> Worker {
        let (worker, store) = (Worker::stopped_at("before", place, &[key]), place.open());
        worker.signal("-STOP");
        eventually(|| state(&store, key) == Some(State::Unknown));
        worker
    }

    /// Lets it go on, and gives the events that it reports before its answer.
    fn resume(&mut self, order: &str) -> Vec<String> {
        self.signal("-CONT");
        self.0.tell(order);
        let lines = std::iter::repeat_with(|| self.0.hear());
        let events = lines.take_while(|line| !line.contains('('));
        // A renewal that was under way may have timed out during the stall.
        events.filter(|event| event != "WriteFailed").collect()
    }
}

fn repeat(place: &Place, key: &str) -> Result<u32, Error> {
    call(&place.open(), key).run(|_| false, || panic!("ran again"))
}

pub fn racing_processes_make_each_effect_once(place: &Place) {
    let keys: Vec<_> = (0..100).map(|key| key.to_string()).collect();
    let mut workers = [(); 6].map(|()| Worker::stopped_at("start", place, &keys));
    workers.iter_mut().for_each(|worker| worker.0.tell("go"));
    for key in &keys {
        let answers: BTreeSet<_> = workers.iter_mut().map(|worker| worker.0.hear()).collect();
        let agree = answers.len() == 1 && answers.iter().all(|answer| answer.starts_with("Ok"));
        assert!(agree, "key {key}: {answers:?}");
    }
    assert_eq!(place.effects(), keys);
}

fn a_kill_never_leads_to_a_second_effect(place: &Place) {
    let kill_at = |point| Worker::stopped_at(point, place, &[point]).id();
    let [_, _, finisher] = ["before", "during", "after"].map(kill_at);
    assert_eq!(repeat(place, "before"), Err(Error::OutcomeUnknown));
    assert_eq!(repeat(place, "during"), Err(Error::OutcomeUnknown));
    assert_eq!(repeat(place, "after"), Ok(finisher));
    assert_eq!(place.effects(), ["during", "after"]);
    assert_eq!(place.events().len(), 2);
}

fn a_late_finisher_turns_unknown_into_done(place: &Place) {
    let mut worker = Worker::stalled(place, "a");
    assert_eq!(repeat(place, "a"), Err(Error::OutcomeUnknown));
    assert!(worker.resume("go").is_empty());
    assert_eq!(repeat(place, "a"), Ok(worker.id()));
    assert_eq!(place.effects(), ["a"]);
}

fn a_late_finisher_is_recorded_though_resolved_as_not_done(place: &Place) {
    let (mut worker, store) = (Worker::stalled(place, "a"), place.open());
    let unknown = record(&store, "a").unwrap();
    store.records().resolve_not_done(&unknown).unwrap();
    assert_eq!(worker.resume("go"), ["LeaseLost"]);
    assert_eq!(repeat(place, "a"), Ok(worker.id()));
    assert_eq!(place.effects(), ["a"]);
}

fn a_stalled_worker_cannot_touch_its_successor(place: &Place) {
    for ending in ["complete", "decline"] {
        let mut worker = Worker::stalled(place, ending);
        let (store, ledger) = (place.open(), Ledger::default());
        let successor = ledger.pay_during(call(&store, ending).rerun_unknown(), || {
            assert_eq!(worker.resume(ending), ["LeaseLost"]);
            assert_eq!(state(&store, ending), Some(State::Running));
        });
        assert_eq!((successor, repeat(place, ending)), (Ok(1), Ok(1)));
    }
    assert_eq!(place.effects(), ["complete"]);
}
