//! Jobs: their steps, their checkpoints and their ending.

use std::time::Duration;

use memo_core::idempotency::Job;

use crate::process::{Process, Program};
use crate::search::Scenario;
use crate::support::Failure;

async fn open(process: &Process) -> Option<Job> {
    let job = process.store.job_async("invoices", "january").await.ok()?;
    Some(job.max_wait(Duration::ZERO))
}

async fn send(process: &Process, job: &Job, step: &str) -> bool {
    let body = || async { Ok(process.charge(step).await) };
    process.observe(step, job.step_async(step, body).await)
}

#[track_caller]
fn search(keys: &[&str], program: Program) {
    Scenario {
        program,
        keys,
        fails: false,
    }
    .search();
}

#[test]
fn a_job_from_its_start_to_its_finish() {
    search(&["first", "second"], |process| {
        Box::pin(async move {
            let Some(job) = open(&process).await else {
                return false;
            };
            job.is_finished()
                || send(&process, &job, "first").await
                    && send(&process, &job, "second").await
                    && job.finish_async().await.is_ok()
        })
    });
}

#[test]
fn a_repeatable_step() {
    search(&["send"], |process| {
        Box::pin(async move {
            let Some(job) = open(&process).await else {
                return false;
            };
            let render = job.repeatable_step_async("render", || async { Ok(process.compute()) });
            job.is_finished()
                || process.observe("render", render.await)
                    && send(&process, &job, "send").await
                    && job.finish_async().await.is_ok()
        })
    });
}

#[test]
fn a_step_that_is_declined_and_retried() {
    search(&["send"], |process| {
        Box::pin(async move {
            let Some(job) = open(&process).await else {
                return false;
            };
            let body = || async {
                match process.is_declined("send") {
                    true => Err(Failure::Declined),
                    false => Ok(process.charge("send").await),
                }
            };
            let attempt = || job.step_retry_if_async("send", Failure::is_declined, body);
            process.observe("send", attempt().await) || process.observe("send", attempt().await)
        })
    });
}

#[test]
fn the_steps_on_either_side_of_a_recap() {
    search(&["last", "next"], |process| {
        Box::pin(async move {
            let job = process.without_faults(|| {
                let job = process.store.job("invoices", "january").unwrap();
                for step in (0..255).map(|step| step.to_string()) {
                    process.observe(&step, job.step(&step, || Ok(process.compute())));
                }
                job.max_wait(Duration::ZERO)
            });
            send(&process, &job, "last").await && send(&process, &job, "next").await
        })
    });
}
