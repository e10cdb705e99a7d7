//! Jobs that stop, resume and end.

use std::time::Duration;

use memo_core::idempotency::{Error, Job};
use memo_core::store::{Kind, State, Store};

use crate::support::*;

on_every_store!(
    a_job_resumes_where_it_stopped,
    steps_outlast_the_retention,
    a_finished_job_is_remembered_without_its_steps,
    a_failed_step_is_unknown_until_resolved,
    other_steps_run_again_after_a_failure,
    unfinished_jobs_are_listed_and_abandoned,
    a_step_that_ends_after_its_job_leaves_nothing,
);

fn job(store: &Store) -> Job {
    store.job("mail", "today").unwrap().max_wait(PATIENCE)
}

fn send(job: &Job, ledger: &Ledger, item: impl std::fmt::Display) -> Result<u32, Failure> {
    job.step(item, || Ok(ledger.charge()))
}

fn records_of_steps(store: &Store) -> [usize; 2] {
    [Kind::Step, Kind::Recap].map(|kind| store.records().kind(kind).count().unwrap())
}

/// Long enough to be resumed from checkpoints, in order and out of it.
fn a_job_resumes_where_it_stopped(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let run = |items: &mut dyn Iterator<Item = u32>| {
        let job = job(&store);
        for item in items {
            let charge = match item % 2 {
                0 => send(&job, &ledger, item),
                _ => job.repeatable_step(item, || Ok(ledger.charge())),
            };
            assert_eq!(charge, Ok(item));
        }
    };
    run(&mut (1..=300));
    run(&mut (1..=600));
    run(&mut (1..=600).rev());
    run(&mut (0..600).map(|item| item * 277 % 600 + 1));
    let [steps, checkpoints] = records_of_steps(&store);
    assert!(
        steps == 600 && checkpoints >= 2,
        "{steps} and {checkpoints}"
    );
    job(&store).finish().unwrap();
    assert_eq!((ledger.charges(), records_of_steps(&store)), (600, [0, 0]));
}

fn steps_outlast_the_retention(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let job = || job(&store).retain(Duration::from_millis(1));
    assert_eq!(send(&job(), &ledger, "a"), Ok(1));
    std::thread::sleep(Duration::from_millis(60));
    assert_eq!(send(&job(), &ledger, "a"), Ok(1));
    job().finish().unwrap();
    eventually(|| !job().is_finished());
    assert_eq!(send(&job(), &ledger, "a"), Ok(2));
}

fn a_finished_job_is_remembered_without_its_steps(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let (first, straggler, other) = (job(&store), job(&store), store.job("mail", "to").unwrap());
    assert_eq!(
        [&first, &other].map(|job| send(job, &ledger, "a")),
        [Ok(1), Ok(2)]
    );
    first.finish().unwrap();
    let again = job(&store);
    assert!(again.is_finished());
    for job in [&first, &straggler, &again] {
        assert_eq!(send(job, &ledger, "a"), refused(Error::JobEnded));
        assert_eq!(
            job.repeatable_step("b", || Ok(ledger.charge())),
            refused(Error::JobEnded)
        );
        assert_eq!(job.finish(), Ok(()));
    }
    assert_eq!(
        (again.abandon(), send(&other, &ledger, "a")),
        (Err(Error::JobEnded), Ok(2))
    );
    assert_eq!((ledger.charges(), records_of_steps(&store)), (2, [1, 0]));
}

fn a_failed_step_is_unknown_until_resolved(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    assert_eq!(
        job(&store).step("a", || Err::<u32, _>(Failure::TimedOut)),
        Err(Failure::TimedOut)
    );
    let job = job(&store);
    assert_eq!(send(&job, &ledger, "a"), refused(Error::OutcomeUnknown));
    assert_eq!(job.finish(), Err(Error::OutcomeUnknown));

    let listed = store
        .records()
        .state(State::Unknown)
        .pages(10)
        .next()
        .unwrap()
        .unwrap();
    let id = listed[0].id();
    assert_eq!(
        (id.name(), id.scope(), id.key()),
        ("mail", Some("today"), "a")
    );
    job.records().resolve_done(&listed[0], &7).unwrap();
    assert_eq!(
        (send(&job, &ledger, "a"), job.records().count()),
        (Ok(7), Ok(1))
    );
    assert_eq!((job.finish(), ledger.charges()), (Ok(()), 0));
}

fn other_steps_run_again_after_a_failure(place: &Place) {
    let (job, runtime) = (job(&place.open()), tokio::runtime::Runtime::new().unwrap());
    let task = runtime.spawn(async move {
        for (result, expected) in [(None, None), (Some(1), Some(1)), (Some(2), Some(1))] {
            let body = async || result.ok_or(Failure::Declined);
            assert_eq!(job.repeatable_step_async("a", body).await.ok(), expected);
            assert_eq!(
                job.step_retry_if_async("b", Failure::is_declined, body)
                    .await
                    .ok(),
                expected
            );
        }
        job.finish_async().await
    });
    runtime.block_on(task).unwrap().unwrap();
}

fn unfinished_jobs_are_listed_and_abandoned(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let straggler = job(&store);
    send(&straggler, &ledger, "a").unwrap();
    store.job("mail", "yesterday").unwrap().finish().unwrap();
    let listed = store.unfinished_jobs().pages(10).next().unwrap().unwrap();
    assert_eq!(
        listed.iter().map(|job| job.id().key()).collect::<Vec<_>>(),
        ["today"]
    );
    store.abandon_job(&listed[0]).unwrap();
    assert_eq!(
        (store.unfinished_jobs().count(), records_of_steps(&store)),
        (Ok(0), [0, 0])
    );

    let successor = job(&store);
    assert_eq!(send(&successor, &ledger, "a"), Ok(2));
    assert_eq!(send(&straggler, &ledger, "b"), refused(Error::JobEnded));
    assert_eq!(straggler.finish(), Err(Error::JobEnded));
    store.abandon_job(&listed[0]).unwrap();
    assert_eq!(send(&successor, &ledger, "a"), Ok(2));
}

fn a_step_that_ends_after_its_job_leaves_nothing(place: &Place) {
    let store = place.open();
    let abandon = || job(&store).abandon();
    assert_eq!(job(&store).step("a", abandon), Ok(()));
    assert_eq!(job(&store).repeatable_step("a", abandon), Ok(()));
    assert_eq!(records_of_steps(&store), [0, 0]);
    assert_eq!(
        job(&store).step("a", || Ok::<_, Failure>(
            job(&store).finish() == Err(Error::InProgress)
        )),
        Ok(true)
    );
}

#[test]
fn a_step_is_found_among_its_jobs_records() {
    let (store, ledger) = (Place::memory().open(), Ledger::default());
    let (job, other) = (job(&store), store.job("mail", "tomorrow").unwrap());
    send(&job, &ledger, "a").unwrap();
    let find = |job: &Job, step| {
        let found = job.records().get("mail", Some("today"), step).unwrap();
        found.map(|record| record.state())
    };
    assert_eq!(find(&job, "a"), Some(State::Done));
    assert_eq!([find(&job, "b"), find(&other, "a")], [None, None]);
}

#[test]
fn a_repeatable_step_whose_result_no_longer_decodes_runs_again() {
    let store = Place::memory().open();
    let items = 0..600;
    let before = job(&store);
    for item in items.clone() {
        before
            .repeatable_step(item, || Ok::<_, Error>(item))
            .unwrap();
    }
    let after = job(&store);
    for item in items {
        let text = || Ok::<_, Error>(item.to_string());
        assert_eq!(after.repeatable_step(item, text), text());
    }
}

#[test]
fn threads_share_a_job() {
    let (job, ledger) = (job(&Place::memory().open()), Ledger::default());
    let runs = together(4, || {
        (0..1000)
            .map(|item| send(&job, &ledger, item))
            .collect::<Vec<_>>()
    });
    assert!(runs.iter().all(|run| *run == runs[0]));
    assert_eq!(ledger.charges(), 1000);
}

#[test]
fn bad_input_is_refused() {
    let (store, ledger) = (Place::memory().open(), Ledger::default());
    let invalid = |cause: &str| Error::InvalidKey(cause.into());
    assert_eq!(
        store.job("mail", "k".repeat(961)).unwrap_err(),
        invalid("the job's key is longer than 960 bytes")
    );
    let job = store.job("mail", "k".repeat(960)).unwrap();
    assert_eq!(
        send(&job, &ledger, ""),
        refused(invalid("the key is empty"))
    );
    assert_eq!(send(&job, &ledger, "k".repeat(1024)), Ok(1));
    let step = job.records().pages(1).next().unwrap().unwrap().remove(0);
    assert!(matches!(
        store.abandon_job(&step),
        Err(Error::InvalidKey(_))
    ));
}

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
mod across_processes {
    use super::*;
    use crate::support::server::Worker;

    on_durable_stores!(
        a_killed_step_is_not_repeated,
        a_killed_repeatable_step_runs_again,
        runners_share_the_steps,
    );

    fn a_killed_step_is_not_repeated(place: &Place) {
        Worker::on_task(place, "die-in-step");
        let job = job(&place.open());
        let has_run = |item| {
            let ledger = Ledger::default();
            let body = || {
                ledger.charge();
                Ok(())
            };
            job.step(item, body).map(|()| ledger.charges() == 1)
        };
        let expected = [
            Ok(false),
            Ok(false),
            Ok(false),
            Err(Error::OutcomeUnknown),
            Ok(true),
        ];
        assert_eq!([0, 1, 2, 3, 4].map(has_run), expected);
        assert_eq!(place.effects(), ["0", "1", "2", "3"]);
    }

    fn a_killed_repeatable_step_runs_again(place: &Place) {
        Worker::on_task(place, "die-in-repeatable-step");
        Worker::race(place, "die-in-repeatable-step", 1);
        assert_eq!(place.effects(), ["0", "1", "2", "3", "3", "4"]);
    }

    fn runners_share_the_steps(place: &Place) {
        Worker::race(place, "share-job", 3);
        assert!(
            place
                .effects()
                .into_iter()
                .eq((0..100).map(|item| item.to_string()))
        );
    }
}

#[cfg(any(feature = "postgres", feature = "redis"))]
mod on_servers {
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::support::proxy::{Proxy, WATCHED};

    on!([postgres: "postgres", redis: "redis"] [
        resuming_reads_many_steps_at_once,
        so_it_does_after_steps_that_overlapped,
        an_interrupted_finish_is_completed,
    ]);

    fn resuming_reads_many_steps_at_once(place: &Place) {
        let ((proxy, proxied), ledger) = (Proxy::before(place), Ledger::default());
        for place in [place, &proxied] {
            let job = place.open().job("mail", WATCHED).unwrap();
            for item in 1..=515 {
                assert_eq!(send(&job, &ledger, item), Ok(item));
            }
        }
        let requests = proxy.requests.load(SeqCst);
        assert!((1..25).contains(&requests), "{requests}");
    }

    /// Steps begin 25 at a time, and end in the opposite order.
    fn so_it_does_after_steps_that_overlapped(place: &Place) {
        fn overlap(job: &Job, item: u32) -> Result<u32, Failure> {
            job.repeatable_step(item, || {
                if !item.is_multiple_of(25) {
                    overlap(job, item + 1)?;
                }
                Ok(item)
            })
        }
        let first = place.open().job("mail", WATCHED).unwrap();
        for start in (1..550).step_by(25) {
            overlap(&first, start).unwrap();
        }
        let (proxy, proxied) = Proxy::before(place);
        let resumed = proxied.open().job("mail", WATCHED).unwrap();
        for item in 1..=512 {
            assert_eq!(send(&resumed, &Ledger::default(), item), Ok(item));
        }
        let requests = proxy.requests.load(SeqCst);
        assert!((1..25).contains(&requests), "{requests}");
    }

    /// Each round lets the finish get one request further before the store is cut off.
    fn an_interrupted_finish_is_completed(place: &Place) {
        let ((proxy, proxied), ledger) = (Proxy::before(place), Ledger::default());
        let (store, unreliable) = (place.open(), proxied.open());
        for round in 0.. {
            let key = format!("{WATCHED}-{round}");
            let job = unreliable.job("mail", &key).unwrap();
            let charge = send(&job, &ledger, "a");
            proxy.replies_to_spare.store(round, SeqCst);
            proxy.replies_to_lose.store(u32::MAX, SeqCst);
            let finished = job.finish();
            proxy.replies_to_lose.store(0, SeqCst);

            let resumed = store.job("mail", &key).unwrap();
            if !resumed.is_finished() {
                assert_eq!(send(&resumed, &ledger, "a"), charge);
                resumed.finish().unwrap();
            }
            assert_eq!(
                (ledger.charges(), resumed.records().count()),
                (round + 1, Ok(0))
            );
            if finished.is_ok() {
                return assert!(round > 3);
            }
        }
    }
}

#[test]
#[cfg(feature = "sqlite")]
fn a_finished_job_is_still_finished_years_later() {
    let place = Place::sqlite();
    let store = place.open();
    store.job("invoices", "may").unwrap().finish().unwrap();
    let forgotten = store.job("invoices", "june").unwrap().retain(PATIENCE);
    forgotten.finish().unwrap();
    let ten_years_pass = "UPDATE memo_records SET expires_at = expires_at - 315360000000";
    let file = rusqlite::Connection::open(place.file()).unwrap();
    file.execute(ten_years_pass, []).unwrap();
    let is_finished = |month| store.job("invoices", month).unwrap().is_finished();
    assert_eq!(["may", "june"].map(is_finished), [true, false]);
}

#[test]
fn a_step_returns_though_its_job_is_abandoned_and_the_memory_store_is_full() {
    let store = Place::memory().open();
    let (job, (ended, has_ended)) = (store.job("mail", 1).unwrap(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        let fill = |key| call(&store, key).run(|_| false, || Ok::<_, Error>("x".repeat(15 << 20)));
        ended.send(job.step("a", || {
            store.job("mail", 1)?.abandon()?;
            Ok::<_, Error>((0..100).any(|key| fill(key).is_err()))
        }))
    });
    assert_eq!(has_ended.recv_timeout(PATIENCE), Ok(Ok(true)));
}
