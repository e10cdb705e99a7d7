//! A bare `persist`: the program's own file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::fleet::{Fleet, Member, WORKER, copy_program};
use crate::support::{Place, eventually};

fn program_folders(fleet: &Fleet) -> Vec<PathBuf> {
    let entries = fleet.cache_folder().read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn database(fleet: &Fleet) -> PathBuf {
    program_folders(fleet)[0].join("results.db")
}

/// Closing the last connection moves all that is in the log into the database.
fn edit(fleet: &Fleet, sql: &str) {
    let connection = rusqlite::Connection::open(database(fleet)).unwrap();
    connection.execute_batch(sql).unwrap();
}

fn with_variable(fleet: &Fleet, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Member {
    fleet.start_with(Command::new(WORKER).env(name, value), "file")
}

#[test]
fn processes_share_the_file_and_only_its_owner_can_read_it() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let mut members = [(); 4].map(|()| fleet.start("file"));
    members.iter_mut().for_each(|member| member.tell("call a"));
    let mut answers = members.each_mut().map(|member| member.hear());
    answers.sort();
    assert_eq!(
        answers,
        ["old Computed", "old Stored", "old Stored", "old Stored"]
    );

    fleet.set_truth("new");
    assert_eq!(members[0].ask("invalidate a"), "true");
    members[1].comes_to_see("a", "new");
    drop(members);
    assert_eq!(fleet.start("file").ask("call a"), "new Stored");

    let folder = &program_folders(&fleet)[0];
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    for path in files.chain([folder.clone()]) {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_default_place_is_the_platforms_cache_folder() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let mut command = Command::new(WORKER);
    command.env_remove("MEMO_CACHE_DIR");
    command.env("XDG_CACHE_HOME", fleet.cache_folder());
    assert_eq!(
        fleet.start_with(&mut command, "file").ask("call a"),
        "old Computed"
    );
    let mut programs = fleet.cache_folder().join("memo").read_dir().unwrap();
    let folder = programs.next().unwrap().unwrap();
    assert!(
        folder
            .file_name()
            .to_str()
            .unwrap()
            .starts_with("persist-worker-")
    );
    assert!(folder.path().join("results.db").is_file());
}

#[test]
fn programs_with_one_name_do_not_share_and_an_abandoned_one_is_cleared_up() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let start = |folder: &str| {
        let program = place.folder.path().join(folder).join("tool");
        copy_program(WORKER, &program);
        let mut member = fleet.start_with(&mut Command::new(program), "file");
        assert_eq!(member.ask("call a"), "old Computed");
        member
    };
    start("abandoned");
    let abandoned = program_folders(&fleet).remove(0);
    start("recent");
    let long_ago = SystemTime::now() - Duration::from_secs(31 * 24 * 60 * 60);
    for file in abandoned.read_dir().unwrap() {
        let file = fs::File::open(file.unwrap().path()).unwrap();
        file.set_modified(long_ago).unwrap();
    }
    let _running = start("new");
    eventually(|| !abandoned.exists());
    assert_eq!(program_folders(&fleet).len(), 2);
}

#[test]
fn a_ruined_file_is_replaced() {
    let ruin: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.fill(b'x'),
        |bytes| bytes.truncate(1),
        |bytes| bytes.truncate(5000),
        |bytes| bytes[4096..].fill(0xAA),
    ];
    for ruin in ruin {
        let place = Place::memory();
        let fleet = Fleet::new(&place);
        fleet.start("file").ask("call a");
        edit(&fleet, "PRAGMA wal_checkpoint(TRUNCATE)");
        let mut bytes = fs::read(database(&fleet)).unwrap();
        ruin(&mut bytes);
        fs::write(database(&fleet), bytes).unwrap();

        let mut finder = fleet.start("file");
        assert_eq!(finder.ask("call a"), "old Computed");
        assert_eq!((finder.failures(), finder.reports().len()), (1, 1));
        assert_eq!(fleet.start("file").ask("call a"), "old Stored");
    }
}

#[test]
fn a_damaged_value_is_a_miss_though_it_would_decode() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    fleet.start("file").ask("call a");
    edit(&fleet, "PRAGMA wal_checkpoint(TRUNCATE)");
    let mut bytes = fs::read(database(&fleet)).unwrap();
    let value = bytes.windows(4).position(|text| text == b"\x03old");
    bytes[value.unwrap() + 1] = b'e';
    fs::write(database(&fleet), bytes).unwrap();

    let mut finder = fleet.start("file");
    assert_eq!(finder.ask("call a"), "old Computed");
    assert!(finder.reports()[0].contains("damaged"));
    assert_eq!(fleet.start("file").ask("call a"), "old Stored");
}

#[test]
fn removing_the_folder_clears_a_running_program_too() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let mut member = fleet.start("file");
    member.comes_to_see("a", "old Hit");
    fleet.set_truth("new");
    eventually(|| fs::remove_dir_all(fleet.cache_folder()).is_ok());
    member.comes_to_see("a", "new");
    member.ask("call b");
    assert_eq!(fleet.start("file").ask("call b"), "new Stored");
}

#[test]
fn a_program_can_name_its_file_and_clear_it() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let (mut member, mut other) = (fleet.start("file"), fleet.start("file"));
    assert_eq!(member.ask("clear_file"), "done");
    member.comes_to_see("a", "old Hit");
    other.comes_to_see("a", "old Hit");
    assert_eq!(PathBuf::from(member.ask("file")), database(&fleet));
    fleet.set_truth("new");
    assert_eq!(member.ask("clear_file"), "done");
    assert_eq!(member.ask("call a"), "new Computed");
    other.comes_to_see("a", "new");
    assert_eq!(fleet.runs(), 2);
}

#[test]
fn a_result_goes_after_thirty_days_unused() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let pass_twenty_days = || {
        let shift = "- 20 * 24 * 60 * 60 * 1000";
        let times = format!("lease_until = lease_until {shift}, expires_at = expires_at {shift}");
        edit(&fleet, &format!("UPDATE memo_records SET {times}"));
    };
    fleet.start("file").ask("call used");
    fleet.start("file").ask("call unused");
    for _ in 0..5 {
        pass_twenty_days();
        assert_eq!(fleet.start("file").ask("call used"), "old Stored");
    }
    assert_eq!(fleet.start("file").ask("call unused"), "old Computed");
}

#[test]
fn the_file_stays_under_its_cap_though_no_process_lives_long() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    for key in 0..40 {
        let mut member = with_variable(&fleet, "MEMO_CACHE_MAX_MIB", " 2\n");
        assert!(
            member
                .ask(&format!("call large{key}"))
                .ends_with("Computed")
        );
        assert_eq!(member.reports(), [""; 0]);
    }
    edit(&fleet, "PRAGMA wal_checkpoint(TRUNCATE)");
    assert!(database(&fleet).metadata().unwrap().len() <= 2 << 20);
    let mut reader = fleet.start("file");
    assert!(reader.ask("call large39").ends_with("Stored"));
    assert!(reader.ask("call large0").ends_with("Computed"));

    with_variable(&fleet, "MEMO_CACHE_MAX_MIB", "1").ask("call a");
    assert!(database(&fleet).metadata().unwrap().len() <= 1 << 20);
}

#[test]
fn a_file_that_fills_before_its_results_add_up_makes_room_too() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    // Only one of these fits in a page.
    fleet.set_truth(&"x".repeat(2100));
    let mut member = with_variable(&fleet, "MEMO_CACHE_MAX_MIB", "4");
    assert_eq!(member.ask("fill"), "20000");
    assert_eq!(member.reports(), [""; 0]);
}

#[test]
fn invalidations_keep_a_full_file_under_its_cap() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let mut member = with_variable(&fleet, "MEMO_CACHE_MAX_MIB", "1");
    let size = || {
        edit(&fleet, "PRAGMA wal_checkpoint(TRUNCATE)");
        database(&fleet).metadata().unwrap().len()
    };
    // Only one of these fits in a page, so the file fills up.
    fleet.set_truth(&"x".repeat(2100));
    for key in 0..1000 {
        member.ask(&format!("call {key}"));
        if size() + 2 * 4096 >= 1 << 20 {
            break;
        }
    }
    assert!(size() + 2 * 4096 >= 1 << 20);
    for key in 0..30 {
        assert_eq!(member.ask(&format!("invalidate {key:01000}")), "false");
    }
    assert!(size() <= 1 << 20, "{}", size());
}

/// The calls get their values, and one line tells why nothing was stored.
#[track_caller]
fn goes_on_without_the_file(member: &mut Member, key: &str, cause: &str) {
    for number in 0..50 {
        assert!(
            member
                .ask(&format!("call {key}{number}"))
                .ends_with("Computed")
        );
    }
    assert!(member.ask(&format!("call {key}0")).ends_with("Hit"));
    assert!(member.failures() >= 45);
    let [report] = &member.reports()[..] else {
        panic!("{:?}", member.reports());
    };
    assert!(
        report.contains("in_file") && report.contains(cause),
        "{report}"
    );
}

#[test]
fn a_folder_that_cannot_be_made_costs_only_time() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    let mut member = with_variable(&fleet, "MEMO_CACHE_DIR", place.ledger());
    goes_on_without_the_file(&mut member, "a", "ledger");
}

#[test]
fn a_mistyped_cap_is_named() {
    let place = Place::memory();
    let mut member = with_variable(&Fleet::new(&place), "MEMO_CACHE_MAX_MIB", "1G");
    goes_on_without_the_file(&mut member, "a", "MEMO_CACHE_MAX_MIB");
}

#[test]
fn a_disk_with_no_room_costs_only_time() {
    let place = Place::memory();
    let limited = r#"trap '' XFSZ; ulimit -f 128; exec "$0" "$@""#;
    let mut command = Command::new("bash");
    let mut member = Fleet::new(&place).start_with(command.args(["-c", limited, WORKER]), "file");
    goes_on_without_the_file(&mut member, "large", "SQLite");
}

#[test]
fn a_file_that_another_process_keeps_locked_still_answers() {
    let place = Place::memory();
    let fleet = Fleet::new(&place);
    fleet.start("file").ask("call stored");
    let locker = rusqlite::Connection::open(database(&fleet)).unwrap();
    locker.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (mut member, start) = (fleet.start("file"), std::time::Instant::now());
    assert_eq!(member.ask("call stored"), "old Stored");
    goes_on_without_the_file(&mut member, "a", "SQLite");
    assert!(
        start.elapsed() < Duration::from_secs(40),
        "each call waited"
    );

    // Calls that store nothing must not keep it from trying again.
    drop(locker);
    fleet.set_truth("fail");
    eventually(|| {
        let failures = member.failures();
        (0..10).for_each(|_| assert_eq!(member.ask("call b"), "fail Computed"));
        member.failures() == failures
    });
}
