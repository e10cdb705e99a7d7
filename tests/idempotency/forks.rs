//! Stores after a fork, and while a thread or the process ends.

use std::process::Command;

use crate::support::*;

on_durable_stores!(
    children_do_not_share_an_owner,
    a_child_opens_its_own_store_and_leaves_the_parents_alone,
    a_fork_beside_a_writing_thread_leaves_no_lock_taken,
    a_childs_records_outlive_the_parents_store,
    persisted_functions_work_in_a_child,
    destructors_and_exit_handlers_can_use_a_store,
);

#[track_caller]
fn effects_of(place: &Place, scenario: &str) -> Vec<String> {
    let mut worker = Command::new(env!("CARGO_BIN_EXE_fork-worker"));
    worker.env("MEMO_CACHE_DIR", place.folder.path());
    let ended = worker
        .arg(place.url())
        .arg(place.ledger())
        .arg(scenario)
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.success(), "{}: {errors}", ended.status);
    place.effects()
}

fn children_do_not_share_an_owner(place: &Place) {
    assert_eq!(effects_of(place, "race"), ["shared"]);
}

fn a_child_opens_its_own_store_and_leaves_the_parents_alone(place: &Place) {
    assert_eq!(effects_of(place, "inherit"), ["before", "child", "after"]);
}

fn a_fork_beside_a_writing_thread_leaves_no_lock_taken(place: &Place) {
    assert_eq!(effects_of(place, "busy"), ["shared"]);
}

fn a_childs_records_outlive_the_parents_store(place: &Place) {
    assert_eq!(effects_of(place, "outlive"), ["before", "early", "late"]);
}

fn persisted_functions_work_in_a_child(place: &Place) {
    assert_eq!(
        effects_of(place, "persist"),
        ["fee", "tax", "child's fee", "child's tax"]
    );
}

fn destructors_and_exit_handlers_can_use_a_store(place: &Place) {
    let keys = ["first use", "thread", "later use", "main", "at exit"];
    assert_eq!(effects_of(place, "exit"), keys);
}
