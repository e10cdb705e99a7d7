//! What a stored result read, followed across processes.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::fleet::{Fleet, Member};
use crate::support::{Place, eventually};

on_durable_stores!(
    each_change_reaches_running_and_later_processes,
    each_change_beats_a_dependents_run_in_another_process,
    a_store_takes_changes_from_a_program_with_none_of_the_functions,
    a_stored_recursion_follows_its_own_keys,
    a_stored_result_follows_its_files_in_the_current_folder,
    a_stored_result_keeps_the_deadline_of_what_it_read,
    a_result_that_read_memory_is_not_stored_and_is_reported_once,
);

const WORKER: &str = env!("CARGO_BIN_EXE_dependency-worker");
/// Each with whether it leaves the dependents of other keys alone.
const CHANGES: [(&str, bool); 6] = [
    ("invalidate", true),
    ("insert", true),
    ("refresh", true),
    ("tag", true),
    ("invalidate_if", false),
    ("clear", false),
];

fn start(fleet: &Fleet) -> Member {
    fleet.start_with(Command::new(WORKER).current_dir(fleet.0.folder.path()), "")
}

fn each_change_reaches_running_and_later_processes(place: &Place) {
    let fleet = Fleet::new(place);
    let (mut author, mut reader) = (start(&fleet), start(&fleet));
    for (change, spares_others) in CHANGES {
        fleet.set_truth("old");
        let [heard, later, other] = ["heard", "later", "other"].map(|it| format!("{it}-{change}"));
        for key in [&heard, &later, &other] {
            assert_eq!(author.ask(&format!("call {key}")), "old Computed");
        }
        assert_eq!(reader.ask(&format!("call {heard}")), "old Stored");
        fleet.set_truth("new");
        // This process has called nothing.
        let mut changer = start(&fleet);
        for key in [&heard, &later] {
            assert_eq!(changer.ask(&format!("{change} {key}")), "done");
        }
        let mut newcomer = start(&fleet);
        assert_eq!(
            newcomer.ask(&format!("call {later}")),
            "new Computed",
            "{change}"
        );
        if spares_others {
            assert_eq!(
                newcomer.ask(&format!("call {other}")),
                "old Stored",
                "{change}"
            );
        }
        reader.comes_to_see(&heard, "new");
        author.comes_to_see(&heard, "new");
        // Every invalidation has been heard before the next round's runs.
        sleep(Duration::from_millis(700));
    }
    assert_eq!([author.reports(), reader.reports()].concat(), [""; 0]);
}

fn each_change_beats_a_dependents_run_in_another_process(place: &Place) {
    let fleet = Fleet::new(place);
    let mut changer = start(&fleet);
    for (change, _) in CHANGES {
        let (call, mut runner) = (format!("call {change}"), start(&fleet));
        fleet.set_truth("old");
        fleet.hold_in_body(&mut runner, &call);
        fleet.set_truth("new");
        assert_eq!(changer.ask(&format!("{change} {change}")), "done");
        assert_eq!(runner.release(), "old Computed");
        assert_eq!(start(&fleet).ask(&call), "new Computed", "{change}");
        // A process sees its own change at once, though its result came from the store.
        assert_eq!(changer.ask(&call), "new Stored", "{change}");
        fleet.set_truth("newer");
        assert_eq!(changer.ask(&format!("{change} {change}")), "done");
        assert_eq!(changer.ask(&call), "newer Computed", "{change}");
    }
}

fn a_store_takes_changes_from_a_program_with_none_of_the_functions(place: &Place) {
    let (fleet, store) = (Fleet::new(place), place.open());
    let mut reader = start(&fleet);
    assert_eq!(reader.ask("call a'*"), "old Computed");
    fleet.set_truth("new");
    store.invalidate_tag("product:a'*").unwrap();
    reader.comes_to_see("a'*", "new");
    fleet.set_truth("newer");
    store.clear_persisted(Some("fee")).unwrap();
    assert_eq!(start(&fleet).ask("call a'*"), "newer Computed");
    let names: Vec<_> = store
        .persisted()
        .unwrap()
        .into_iter()
        .map(|it| it.name)
        .collect();
    assert_eq!(
        names,
        ["dependency_worker::invoice", "fee"].map(|name| Some(name.into()))
    );
}

fn a_stored_recursion_follows_its_own_keys(place: &Place) {
    let fleet = Fleet::new(place);
    assert_eq!(start(&fleet).ask("sum 10"), "10 Computed");
    let mut reader = start(&fleet);
    assert_eq!(reader.ask("sum 11"), "11 Computed");
    assert_eq!(reader.ask("sum 7"), "7 Stored");
    assert_eq!(start(&fleet).ask("set_sum 5"), "done");
    assert_eq!(start(&fleet).ask("sum 10"), "105 Computed");
    eventually(|| reader.ask("sum 11").starts_with("106"));
}

fn a_stored_result_follows_its_files_in_the_current_folder(place: &Place) {
    let (fleet, page) = (Fleet::new(place), place.folder.path().join("page"));
    let mut running = start(&fleet);
    assert_eq!(running.ask("shout page"), "NONE Computed");
    assert_eq!(running.ask("named page"), "false Computed");
    for text in ["aa", "bb"] {
        fs::write(&page, text).unwrap();
        let shouted = text.to_uppercase();
        assert_eq!(
            start(&fleet).ask("shout page"),
            format!("{shouted} Computed")
        );
        assert_eq!(running.ask("shout page"), format!("{shouted} Stored"));
    }
    assert_eq!(start(&fleet).ask("named page"), "false Stored");
    let elsewhere = tempfile::tempdir().unwrap();
    fs::write(elsewhere.path().join("page"), "cc").unwrap();
    let mut moved = fleet.start_with(Command::new(WORKER).current_dir(elsewhere.path()), "");
    assert_eq!(moved.ask("shout page"), "CC Computed");
}

fn a_stored_result_keeps_the_deadline_of_what_it_read(place: &Place) {
    let fleet = Fleet::new(place);
    let [mut author, mut reader] = [(); 2].map(|()| start(&fleet));
    assert_eq!(reader.ask("sum 0"), "0 Computed");
    assert_eq!(author.ask("brief"), "old Computed");
    assert_eq!(reader.ask("brief"), "old Stored");
    fleet.set_truth("new");
    sleep(Duration::from_millis(2100));
    assert_eq!(reader.ask("brief"), "new Computed");
    assert_eq!(author.ask("brief"), "new Stored");
}

fn a_result_that_read_memory_is_not_stored_and_is_reported_once(place: &Place) {
    let fleet = Fleet::new(place);
    for mut member in [start(&fleet), start(&fleet)] {
        let answers = ["memory 1", "memory 2", "memory 1"].map(|call| member.ask(call));
        assert_eq!(answers, ["0 Computed", "0 Computed", "0 Hit"]);
        let reports = member.reports();
        assert!(
            matches!(&reports[..], [report] if report.contains("`untracked`")),
            "{reports:?}"
        );
    }
}

#[test]
fn files_are_followed_through_other_threads_and_generic_paths() {
    let place = Place::sqlite();
    let fleet = Fleet::new(&place);
    assert_eq!(start(&fleet).ask("elsewhere 0"), "none");
    assert_eq!(start(&fleet).ask("elsewhere 1"), "none");
    assert_eq!(start(&fleet).ask("length page"), "0");
    fs::write(place.folder.path().join("page"), "abc").unwrap();
    assert_eq!(start(&fleet).ask("elsewhere 1"), "abc");
    assert_eq!(start(&fleet).ask("length page"), "3");
}

#[test]
fn a_store_that_loses_the_record_of_a_followed_function_serves_no_dependent() {
    let place = Place::sqlite();
    let fleet = Fleet::new(&place);
    assert_eq!(start(&fleet).ask("call a"), "old Computed");
    let file = rusqlite::Connection::open(place.file()).unwrap();
    let lost = file.execute(
        "DELETE FROM memo_records WHERE instr(id, CAST('followed' AS BLOB))",
        [],
    );
    assert_eq!(lost, Ok(1));
    fleet.set_truth("new");
    assert_eq!(start(&fleet).ask("invalidate a"), "done");
    assert_eq!(start(&fleet).ask("call a"), "new Computed");
}

#[test]
fn a_change_that_the_store_refuses_still_removes_dependents_from_memory() {
    let place = Place::sqlite();
    let fleet = Fleet::new(&place);
    assert_eq!(start(&fleet).ask("call a"), "old Computed");
    let mut member = start(&fleet);
    assert_eq!(member.ask("call a"), "old Stored");
    let file = rusqlite::Connection::open(place.file()).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(member.ask("invalidate a").starts_with("error: "));
    assert_ne!(member.ask("call a"), "old Hit");
}

#[test]
fn a_tag_clears_memory_and_gives_the_error_when_the_store_is_down() {
    let place = Place::sqlite();
    let fleet = Fleet::new(&place);
    let url = format!("sqlite://{}/file", place.ledger().display());
    let mut member = fleet.start_with(Command::new(WORKER).env("STORE", url), "");
    assert_eq!(member.ask("call a"), "old Computed");
    fleet.set_truth("new");
    assert!(member.ask("tag a").starts_with("error: "));
    assert_eq!(member.ask("call a"), "new Computed");
}
