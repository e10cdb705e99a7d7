//! Several processes on one store. The sync and the async function share their results.

use std::thread::sleep;
use std::time::Duration;

use crate::fleet::Fleet;
use crate::support::{Place, eventually};

on_durable_stores!(
    a_result_outlives_a_process_that_is_killed_right_after_the_call,
    four_processes_that_miss_one_key_run_the_body_once,
    a_leader_that_outlasts_its_lease_keeps_its_claim,
    one_waiter_takes_over_from_a_dead_leader,
    waiters_do_not_queue_behind_failures,
    each_operation_reaches_the_memory_of_others,
    each_operation_beats_a_run_in_another_process,
    a_reader_that_falls_behind_forgets_everything,
    a_change_follows_a_clear_that_it_has_not_heard_of,
    hash_maps_and_sets_are_one_key_in_every_process,
);

const FLAVOURS: [&str; 2] = ["sync", "async"];

fn a_result_outlives_a_process_that_is_killed_right_after_the_call(place: &Place) {
    let fleet = Fleet::new(place);
    for writer in FLAVOURS {
        let call = format!("call {writer}");
        assert_eq!(fleet.start(writer).ask(&call), "old Computed");
        for reader in FLAVOURS {
            let mut reader = fleet.start(reader);
            assert_eq!(reader.ask(&call), "old Stored");
            assert_eq!(reader.ask(&call), "old Hit");
            assert_eq!(reader.reports(), [""; 0]);
        }
    }
    assert_eq!(fleet.runs(), 2);
}

fn four_processes_that_miss_one_key_run_the_body_once(place: &Place) {
    let fleet = Fleet::new(place);
    let mut members = ["sync", "async", "sync", "async"].map(|flavour| fleet.start(flavour));
    for key in 0..20 {
        let call = format!("call {key}");
        members.iter_mut().for_each(|member| member.tell(&call));
        let mut answers = members.each_mut().map(|member| member.hear());
        answers.sort();
        assert_eq!(
            answers,
            ["old Computed", "old Stored", "old Stored", "old Stored"]
        );
    }
    assert_eq!(fleet.runs(), 20);
}

fn a_leader_that_outlasts_its_lease_keeps_its_claim(place: &Place) {
    let fleet = Fleet::new(place);
    let (mut leader, mut waiter) = (fleet.start("sync"), fleet.start("async"));
    fleet.hold_in_body(&mut leader, "call a");
    waiter.tell("call a");
    sleep(Duration::from_secs(5));
    assert_eq!(
        [leader.release(), waiter.hear()],
        ["old Computed", "old Stored"]
    );
}

fn one_waiter_takes_over_from_a_dead_leader(place: &Place) {
    let fleet = Fleet::new(place);
    let (mut leader, mut waiters) = (fleet.start("sync"), FLAVOURS.map(|f| fleet.start(f)));
    fleet.hold_in_body(&mut leader, "call a");
    waiters.iter_mut().for_each(|waiter| waiter.tell("call a"));
    drop(leader);
    let mut answers = waiters.each_mut().map(|waiter| waiter.hear());
    answers.sort();
    assert_eq!(answers, ["old Computed", "old Stored"]);
}

fn waiters_do_not_queue_behind_failures(place: &Place) {
    let fleet = Fleet::new(place);
    fleet.set_truth("fail");
    let mut leader = fleet.start("sync");
    let mut waiters = ["sync", "async", "sync"].map(|flavour| fleet.start(flavour));
    for waiter in &mut waiters {
        assert_eq!(waiter.ask("call warm"), "fail Computed");
    }
    fleet.hold_in_body(&mut leader, "call a");
    for waiter in &mut waiters {
        waiter.hold();
        waiter.tell("call a");
    }
    sleep(Duration::from_secs(1));
    assert_eq!(leader.release(), "fail Computed");
    // All three are in the body at once, long before their wait could have run out.
    let start = std::time::Instant::now();
    eventually(|| fleet.runs() == 7);
    assert!(start.elapsed() < Duration::from_secs(40));
    for waiter in &mut waiters {
        assert_eq!(waiter.release(), "fail Computed");
    }
}

/// Each command, its answer while the key has a result, and what the key gives afterwards.
fn operations(key: &str) -> [(String, &'static str, &'static str); 5] {
    [
        (format!("invalidate {key}0"), "true", "new"),
        (format!("insert {key}1 given"), "done", "given"),
        (format!("refresh {key}2"), "new", "new"),
        (format!("invalidate_if {key}3"), "1", "new"),
        ("clear".into(), "done", "new"),
    ]
}

fn each_operation_reaches_the_memory_of_others(place: &Place) {
    let fleet = Fleet::new(place);
    for flavour in FLAVOURS {
        let mut reader = fleet.start("sync");
        fleet.set_truth("old");
        reader.ask("call bystander");
        for (number, (command, answer, afterwards)) in operations(flavour).iter().enumerate() {
            let key = format!("{flavour}{number}");
            fleet.set_truth("old");
            reader.comes_to_see(&key, "old Hit");
            fleet.set_truth("new");
            // It has never called the function.
            assert_eq!(fleet.start(flavour).ask(command), *answer);
            reader.comes_to_see(&key, afterwards);
            let bystander = [
                "old Hit",
                "old Hit",
                "old Hit",
                "old Stored",
                "new Computed",
            ];
            assert_eq!(reader.ask("call bystander"), bystander[number], "{command}");
        }
        assert_eq!(reader.ask("clear"), "done");
    }
}

fn each_operation_beats_a_run_in_another_process(place: &Place) {
    let fleet = Fleet::new(place);
    for [slow, other] in [FLAVOURS, ["async", "sync"]] {
        let (mut runner, mut changer) = (fleet.start(slow), fleet.start(other));
        for (number, (command, _, afterwards)) in operations(slow).iter().enumerate() {
            let call = format!("call {slow}{number}");
            fleet.set_truth("old");
            fleet.hold_in_body(&mut runner, &call);
            fleet.set_truth("new");
            assert!(!changer.ask(command).starts_with("error"));
            assert_eq!(runner.release(), "old Computed");
            for answer in [runner.ask(&call), changer.ask(&call)] {
                assert!(answer.starts_with(afterwards), "{command}: {answer}");
            }
        }
    }
}

fn a_reader_that_falls_behind_forgets_everything(place: &Place) {
    let fleet = Fleet::new(place);
    let (mut reader, mut changer) = (fleet.start("sync"), fleet.start("async"));
    // Longer than the invalidation log holds.
    let long = "k".repeat(20_000);
    reader.comes_to_see(&long, "old Hit");
    fleet.set_truth("new");
    assert_eq!(changer.ask(&format!("invalidate {long}")), "true");
    reader.comes_to_see(&long, "new");
}

fn a_change_follows_a_clear_that_it_has_not_heard_of(place: &Place) {
    let fleet = Fleet::new(place);
    let (mut first, mut second) = (fleet.start("sync"), fleet.start("sync"));
    for _ in 0..5 {
        second.ask("call warm");
        assert_eq!(first.ask("clear"), "done");
        assert_eq!(first.ask("call a"), "old Computed");
        assert_eq!(second.ask("invalidate a"), "true");
        assert_eq!(fleet.start("sync").ask("call a"), "old Computed");

        assert_eq!(first.ask("clear"), "done");
        assert_eq!(second.ask("refresh b"), "old");
        assert_eq!(first.ask("call b"), "old Stored");
    }
}

fn hash_maps_and_sets_are_one_key_in_every_process(place: &Place) {
    let fleet = Fleet::new(place);
    assert_eq!(fleet.start("sync").ask("unordered"), "(100, Computed)");
    let mut second = fleet.start("sync");
    assert_eq!(second.ask("unordered"), "(100, Stored)");
    assert_eq!(second.ask("unordered"), "(100, Hit)");
}
