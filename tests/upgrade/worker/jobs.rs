//! Jobs. Each command opens its job anew, as a process that resumes it does.

use std::time::Duration;

use crate::STORE;
use crate::body::{self, Failure, Receipt, describe, lease};

pub fn obey(key: &str, order: &[&str]) -> String {
    describe(carry_out(key, order))
}

fn carry_out(key: &str, order: &[&str]) -> Result<String, Failure> {
    let job = STORE.job("invoices", key)?.max_wait(Duration::ZERO);
    Ok(match *order {
        ["step", id, ending] => {
            let job = job.lease(lease(ending));
            job.step(id, || body::run(ending)).map(Receipt::summary)?
        }
        ["repeatable", id] => job.repeatable_step(id, || body::run("succeed"))?.summary(),
        // A recap closes after 256 attempts. Declined ones leave no record, which keeps it small.
        ["steps", count, "declined", declined] => {
            let step = |id| {
                job.step(id, || {
                    body::count_run();
                    Ok::<_, Failure>(format!("{id}:{}", crate::name()))
                })
            };
            let results: Result<Vec<_>, _> = (0..count.parse::<u32>().unwrap()).map(step).collect();
            for _ in 0..declined.parse().unwrap() {
                let decline = || Err::<(), _>(Failure::Declined);
                let answer = job.step_retry_if("declined", Failure::is_declined, decline);
                assert!(answer.unwrap_err().is_declined());
            }
            results?.join(" ")
        }
        ["finish"] => job.finish().map(|()| "finished")?.into(),
        ["abandon"] => job.abandon().map(|()| "abandoned")?.into(),
        ["state"] => if job.is_finished() {
            "finished"
        } else {
            "open"
        }
        .into(),
        _ => panic!("no such order: {order:?}"),
    })
}
