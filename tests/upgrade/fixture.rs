//! The current build on the stores that the released one left in `fixtures/`.

use std::fs;
use std::path::PathBuf;

use crate::cases::{self, State};
use crate::database::{Database, Kind};
use crate::dump::{dump, load};
use crate::program::Build;
use crate::stock::{self, Notes};

on_every_database! {
    every_record_answers_as_it_did,
    the_released_build_gives_those_answers,
    a_running_or_unknown_record_says_so_before_any_mismatch,
    unknown_records_can_be_resolved,
    a_persisted_result_with_a_path_in_its_key_is_a_miss,
    a_persisted_result_that_would_lose_a_field_is_a_miss,
    #[ignore = "writes the fixtures: run scripts/released --fixtures"]
    the_released_build_writes_the_fixture,
}

/// Of the dump, and of the notes.
fn paths(kind: Kind) -> [PathBuf; 2] {
    let name = match kind {
        Kind::Sqlite => "sqlite.sql",
        Kind::Postgres => "postgres.sql",
        Kind::Redis => "redis.txt",
    };
    let dump = PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests/upgrade/fixtures", name]);
    [dump.clone(), dump.with_extension("json")]
}

fn open(kind: Kind) -> (Database, Notes) {
    let [dump, notes] = paths(kind).map(|path| fs::read_to_string(path).unwrap());
    let database = Database::new(kind);
    load(&database, &dump);
    (database, serde_json::from_str(&notes).unwrap())
}

fn check(kind: Kind, build: Build) {
    let (database, notes) = open(kind);
    assert!(
        !notes["counts"].contains("=0/0/0"),
        "a kind of record is missing"
    );
    let mut reader = build.start(&database, "reader");
    stock::check(&database, &mut reader, &notes, Build::Released);
}

fn every_record_answers_as_it_did(kind: Kind) {
    check(kind, Build::Current);
}

fn the_released_build_gives_those_answers(kind: Kind) {
    check(kind, Build::Released);
}

fn a_running_or_unknown_record_says_so_before_any_mismatch(kind: Kind) {
    let (database, _) = open(kind);
    let mut reader = Build::Current.start(&database, "reader");
    for case in cases::all(kind) {
        if let Some((reuse, warning)) = case.reuse().zip(case.warning()) {
            reader.expect(&reuse, 0, warning);
        }
    }
}

fn unknown_records_can_be_resolved(kind: Kind) {
    let (database, _) = open(kind);
    let mut reader = Build::Current.start(&database, "reader");
    for case in cases::all(kind) {
        let resolve = |verdict| format!("records resolve {} {verdict}", case.key());
        if case.state == State::Unknown {
            reader.expect(&resolve("done"), 0, "resolved");
            reader.expect(&case.repeat(), 0, case.answer_once_resolved());
            if let Some(reuse) = case.reuse() {
                reader.expect(&reuse, 0, case.mismatch());
            }
        } else if case.state == State::Lapsed {
            reader.expect(&resolve("not-done"), 0, "resolved");
            assert_eq!([(); 2].map(|()| reader.ask(&case.repeat()).0), [1, 0]);
        }
    }
}

fn a_persisted_result_with_a_path_in_its_key_is_a_miss(kind: Kind) {
    let (database, _) = open(kind);
    let mut reader = Build::Current.start(&database, "reader");
    // The released build stored both spellings under one key.
    reader.expect("persisted path-without-slash 1", 1, "by reader");
    reader.expect("persisted path 1", 1, "by reader");
}

fn a_persisted_result_that_would_lose_a_field_is_a_miss(kind: Kind) {
    let (database, _) = open(kind);
    let mut reader = Build::Current.start(&database, "reader");
    let computed = r#"WithCharge { by: "reader", charge: Some(30) }"#;
    reader.expect("persisted after-renaming 30", 1, computed);
}

fn the_released_build_writes_the_fixture(kind: Kind) {
    let database = Database::new(kind);
    let notes = stock::write(&database, Build::Released);
    let [dump_path, notes_path] = paths(kind);
    fs::write(dump_path, dump(&database)).unwrap();
    fs::write(
        notes_path,
        serde_json::to_string_pretty(&notes).unwrap() + "\n",
    )
    .unwrap();
    check(kind, Build::Released);
}
