//! Filling a store with every kind and state of record, and checking what each then answers.

use std::collections::BTreeMap;

use crate::cases::{self, State};
use crate::database::Database;
use crate::program::{Build, Program};
use crate::support::eventually;

const CENTURY: u64 = 100 * 365 * 24 * 60 * 60;
const TICKETS: [(&str, u64, &str); 4] = [
    ("spent-by-attribute", CENTURY, "call ticket"),
    ("spent-by-hand", CENTURY, "call hand-ticket"),
    ("spent-by-request", CENTURY, "request ticket"),
    // In a fixture it has expired, and its record still answers.
    ("spent-and-short-lived", 60, "call ticket"),
];
const PERSISTED: [&str; 4] = ["scalars", "struct", "unordered", "generic"];

/// What the writer handed to its clients, and how many records it counted.
pub type Notes = BTreeMap<String, String>;

/// The writer is killed at the end, in the middle of the calls that are running.
pub fn write(database: &Database, build: Build) -> Notes {
    let (mut writer, mut notes) = (build.start(database, "writer"), Notes::new());
    let cases = cases::all(database.kind);
    for case in &cases {
        assert_eq!(writer.ask(&case.first()).0, 1, "{}", case.first());
        if case.state == State::Resolved {
            writer.expect(
                &format!("records resolve {} done", case.key()),
                0,
                "resolved",
            );
        }
    }
    write_tickets(&mut writer, &mut notes);
    write_locks(&mut writer, &mut notes);
    write_jobs(&mut writer, database);
    write_persisted(&mut writer);
    drop(writer);

    let mut witness = build.start(database, "witness");
    for case in cases.iter().filter(|case| case.state == State::Lapsed) {
        eventually(|| witness.get(&case.repeat()) == case.answer_to_repeat());
    }
    notes.insert("counts".into(), witness.get("records count"));
    notes
}

fn write_tickets(writer: &mut Program, notes: &mut Notes) {
    for (label, seconds, call) in TICKETS {
        let ticket = writer.get(&format!("ticket {seconds}"));
        assert_eq!(writer.ask(&format!("{call} {ticket} 1 succeed")).0, 1);
        notes.insert(label.into(), ticket);
    }
    for label in ["declined", "unspent"] {
        notes.insert(label.into(), writer.get(&format!("ticket {CENTURY}")));
    }
    writer.expect(
        &format!("call ticket {} 1 decline", notes["declined"]),
        1,
        "Declined",
    );
}

fn write_locks(writer: &mut Program, notes: &mut Notes) {
    writer.get("lock take by-guard");
    notes.insert("fence".into(), writer.get("lock take by-token"));
    notes.insert("token".into(), writer.get("lock into-token"));
}

fn write_jobs(writer: &mut Program, database: &Database) {
    writer.expect("job open repeatable render", 1, "by writer");
    writer.expect(
        "job long steps 3 declined 254",
        3,
        "0:writer 1:writer 2:writer",
    );
    for job in ["finished", "finishing", "abandoning"] {
        writer.expect(&format!("job {job} step send succeed"), 1, "by writer");
    }
    writer.expect("job finished finish", 0, "finished");
    database.without_removals(|| {
        for command in ["job finishing finish", "job abandoning abandon"] {
            assert!(writer.get(command).starts_with("Store"), "{command}");
        }
    });
}

fn write_persisted(writer: &mut Program) {
    for function in PERSISTED.into_iter().chain(["cleared", "path"]) {
        writer.expect(&format!("persisted {function} 1"), 1, "by writer");
    }
    assert_eq!(writer.ask("persisted before-renaming 30").0, 1);
    writer.expect("persisted scalars 2", 1, "by writer");
    for order in ["invalidate 2", "insert 3", "clear 0"] {
        writer.expect(&format!("persisted {order}"), 0, "done");
    }
    writer.expect("persisted cleared 2", 1, "by writer");
}

/// `reader` must be named so, and the store as [`write`] left it.
pub fn check(database: &Database, reader: &mut Program, notes: &Notes, writer: Build) {
    // Only calls and requests of the current build may be refused.
    let expect = |reader: &mut Program, command: &str, result: &str| match writer {
        Build::Released => reader.expect(command, 0, result),
        Build::Current => reader.expect_or_refuse(command, result),
    };
    expect(reader, "records count", &notes["counts"]);
    for case in cases::all(database.kind) {
        if let Some(reuse) = case.reuse() {
            match case.warning() {
                None => expect(reader, &reuse, case.mismatch()),
                Some(_) => drop(reader.get(&reuse)),
            }
        }
        match case.is_step() {
            true => reader.expect(&case.repeat(), 0, case.answer_to_repeat()),
            false => expect(reader, &case.repeat(), case.answer_to_repeat()),
        }
    }
    for (label, _, call) in TICKETS {
        let ticket = &notes[label];
        let (replay, mismatch, other_call) = match call {
            "request ticket" => ("201 by writer replayed", "422 key_reused", "call ticket"),
            "call ticket" => ("by writer", "Mismatch", "call hand-ticket"),
            _ => ("by writer", "Mismatch", "call ticket"),
        };
        expect(reader, &format!("{call} {ticket} 1 succeed"), replay);
        expect(reader, &format!("{call} {ticket} 2 succeed"), mismatch);
        let elsewhere = reader.get(&format!("{other_call} {ticket} 1 succeed"));
        assert!(
            ["Mismatch", "TicketExpired"].contains(&elsewhere.as_str()),
            "{label}: {elsewhere}"
        );
    }
    reader.expect(
        &format!("call hand-ticket {} 1 succeed", notes["declined"]),
        0,
        "Mismatch",
    );
    for label in ["declined", "unspent"] {
        reader.expect(
            &format!("call ticket {} 1 succeed", notes[label]),
            1,
            "by reader",
        );
    }
    check_locks(reader, notes);
    check_jobs(reader);
    check_persisted(reader);
}

fn check_locks(reader: &mut Program, notes: &Notes) {
    let (token, fence) = (&notes["token"], &notes["fence"]);
    reader.expect("lock take by-guard", 0, "held");
    reader.expect("lock take by-token", 0, "held");
    reader.expect(
        &format!("lock extend {token}"),
        0,
        &format!("by-token {fence}"),
    );
    reader.expect(&format!("lock release {token}"), 0, "released");
    let next_fence: u64 = reader.get("lock take by-token").parse().unwrap();
    assert!(next_fence > fence.parse().unwrap());
    reader.expect(&format!("lock extend {token}"), 0, "LockLost");
}

fn check_jobs(reader: &mut Program) {
    reader.expect("job open repeatable render", 0, "by writer");
    reader.expect("job open step new succeed", 1, "by reader");
    let refusal = reader.get("job open finish");
    assert!(
        ["InProgress", "OutcomeUnknown"].contains(&refusal.as_str()),
        "{refusal}"
    );
    reader.expect(
        "job long steps 4 declined 0",
        1,
        "0:writer 1:writer 2:writer 3:reader",
    );
    reader.expect("job long finish", 0, "finished");
    for job in ["long", "finished", "finishing"] {
        reader.expect(&format!("job {job} step send succeed"), 0, "JobEnded");
        reader.expect(&format!("job {job} state"), 0, "finished");
    }
    reader.expect("job abandoning step send succeed", 1, "by reader");
}

fn check_persisted(reader: &mut Program) {
    for function in PERSISTED {
        reader.expect(&format!("persisted {function} 1"), 0, "by writer");
        reader.expect(&format!("persisted {function} 2"), 1, "by reader");
    }
    reader.expect("persisted scalars 3", 0, "by hand");
    reader.expect("persisted cleared 1", 1, "by reader");
    reader.expect("persisted cleared 2", 0, "by writer");
    let unchanged = r#"WithFee { by: "writer", fee: Some(30) }"#;
    reader.expect("persisted before-renaming 30", 0, unchanged);
}
