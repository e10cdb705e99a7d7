//! A rolling deploy: processes of both builds share a store.

use crate::database::{Database, Kind};
use crate::program::{Build, Program};
use crate::stock;
use crate::support::eventually;

on_every_database! {
    the_current_build_reads_all_that_the_released_one_writes,
    the_released_build_repeats_nothing_that_the_current_one_did,
    a_race_between_the_builds_has_one_effect,
    a_rerun_by_the_current_build_is_not_repeated,
    locks_exclude_each_other,
    a_job_is_resumed_by_the_other_build,
    invalidations_reach_the_other_build,
}

/// Gives `test` a process named `first` and one named `second`, with each build in each role, and
/// a key for its own use.
fn in_both_directions(kind: Kind, test: impl Fn(&mut Program, &mut Program, u32)) {
    let database = Database::new(kind);
    let directions = [
        (Build::Released, Build::Current),
        (Build::Current, Build::Released),
    ];
    for (key, (first, second)) in (1..).zip(directions) {
        test(
            &mut first.start(&database, "first"),
            &mut second.start(&database, "second"),
            key,
        );
    }
}

fn hand_over(kind: Kind, writer: Build, reader: Build) {
    let database = Database::new(kind);
    let notes = stock::write(&database, writer);
    stock::check(
        &database,
        &mut reader.start(&database, "reader"),
        &notes,
        writer,
    );
}

fn the_current_build_reads_all_that_the_released_one_writes(kind: Kind) {
    hand_over(kind, Build::Released, Build::Current);
}

fn the_released_build_repeats_nothing_that_the_current_one_did(kind: Kind) {
    hand_over(kind, Build::Current, Build::Released);
}

fn a_race_between_the_builds_has_one_effect(kind: Kind) {
    in_both_directions(kind, |first, second, key| {
        for round in 0..10 {
            let key = format!("{key}-{round}");
            let mut commands = vec![
                format!("call none-field {key} 1 succeed"),
                format!("request json {key} 1 succeed"),
                format!("job {key} step send succeed"),
            ];
            if kind != Kind::Redis {
                commands.push(format!("transaction attribute {key} 1 succeed"));
            }
            for command in commands {
                first.tell(&command);
                second.tell(&command);
                let answers = [first.hear(), second.hear()];
                assert_eq!(answers[0].0 + answers[1].0, 1, "`{command}`: {answers:?}");
                // Either would invite the client to send the same thing under a new key.
                let is_mismatch =
                    |(_, answer): &(_, String)| answer == "Mismatch" || answer.starts_with("422");
                assert!(!answers.iter().any(is_mismatch), "`{command}`: {answers:?}");
            }
        }
    });
}

fn a_rerun_by_the_current_build_is_not_repeated(kind: Kind) {
    let database = Database::new(kind);
    let mut old = Build::Released.start(&database, "old");
    let mut new = Build::Current.start(&database, "new");
    for (ending, result, repeat) in [
        ("succeed", "by new", "by new"),
        ("stall", "stalled", "InProgress"),
        ("decline", "Declined", "OutcomeUnknown"),
    ] {
        old.expect(&format!("call hand-rerun {ending} 1 fail"), 1, "TimedOut");
        new.get(&format!("call hand-rerun {ending} 2 succeed"));
        new.expect(&format!("call hand-rerun {ending} 1 {ending}"), 1, result);
        // The same call, without `rerun_unknown`.
        let command = format!("call hand-none-field {ending} 1 succeed");
        new.expect(&command, 0, repeat);
        old.expect_or_refuse(&command, repeat);
    }
}

fn locks_exclude_each_other(kind: Kind) {
    in_both_directions(kind, |first, second, key| {
        let take = &format!("lock take {key}");
        let fence = |program: &mut Program| program.get(take).parse::<u64>().unwrap();
        let first_fence = fence(first);
        second.expect(take, 0, "held");
        first.expect("lock release", 0, "released");

        let second_fence = fence(second);
        let token = second.get("lock into-token");
        first.expect(take, 0, "held");
        first.expect(
            &format!("lock extend {token}"),
            0,
            &format!("{key} {second_fence}"),
        );
        second.expect(take, 0, "held");
        second.expect(
            &format!("lock extend {token}"),
            0,
            &format!("{key} {second_fence}"),
        );
        first.expect(&format!("lock release {token}"), 0, "released");

        assert!(first_fence < second_fence && second_fence < fence(first));
        second.expect(&format!("lock release {token}"), 0, "LockLost");
        second.expect(take, 0, "held");
    });
}

fn a_job_is_resumed_by_the_other_build(kind: Kind) {
    in_both_directions(kind, |first, second, key| {
        let job = |order| format!("job {key} {order}");
        let failed = format!("step failed-{key} fail");
        first.expect(&job("steps 2 declined 0"), 2, "0:first 1:first");
        first.expect(&job(&failed), 1, "TimedOut");
        second.expect(&job("steps 3 declined 0"), 1, "0:first 1:first 2:second");
        second.expect(&job(&failed), 0, "OutcomeUnknown");
        second.expect(&job("finish"), 0, "OutcomeUnknown");
        second.expect(&format!("records resolve failed-{key} done"), 0, "resolved");
        first.expect(&job(&failed), 0, "by operator");
        first.expect(&job("steps 3 declined 0"), 0, "0:first 1:first 2:second");
        second.expect(&job("finish"), 0, "finished");
        first.expect(&job("steps 4 declined 0"), 0, "JobEnded");
    });
}

fn invalidations_reach_the_other_build(kind: Kind) {
    in_both_directions(kind, |first, second, key| {
        for (function, order) in [("scalars", "invalidate"), ("cleared", "clear")] {
            let call = &format!("persisted {function} {key}");
            first.expect(call, 1, "by first");
            second.expect(call, 0, "by first");
            second.expect(&format!("persisted {order} {key}"), 0, "done");
            second.expect(call, 1, "by second");
            eventually(|| first.get(call) == "by second");
        }
    });
}
