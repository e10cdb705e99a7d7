//! Ending a job on Redis without a pass over its steps.

use memo_core::idempotency::{Error, Job};
use memo_core::store::{Kind, Store};

use super::redis::{ask, send};
use crate::support::server::Server;
use crate::support::*;

fn run_steps(job: &Job, steps: std::ops::Range<u32>) {
    steps.for_each(|step| job.step(step, || Ok::<_, Error>(())).unwrap());
}

fn eval<T: redis::FromRedisValue>(server: &Server, script: &str) -> T {
    let mut client = redis::Client::open(&*server.url).unwrap();
    redis::cmd("EVAL")
        .arg(script)
        .arg(0)
        .query(&mut client)
        .unwrap()
}

fn calls_of(server: &Server, command: &str) -> u32 {
    let stats: redis::InfoDict = ask(&server.url, "INFO commandstats");
    let line: String = stats
        .get(&format!("cmdstat_{command}"))
        .unwrap_or("calls=0".into());
    line.split(['=', ',']).nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_long_job_ends_before_its_steps_are_removed_and_any_process_removes_them() {
    let server = Server::start(&["redis"]);
    send(&server, "CONFIG SET appendfsync no");
    let url = format!("{}?assume_durable", server.url);
    let store = Store::open(&url).unwrap();
    let job = store.job("job", 1).unwrap();
    run_steps(&job, 0..10_500);
    // Its checkpoints are few, and would be removed at once.
    let forget_recaps =
        r"for _, key in ipairs(redis.call('KEYS','*\255r\255*')) do redis.call('DEL',key) end";
    eval::<()>(&server, forget_recaps);
    // The removal fails, so the steps stay as if the process had exited.
    send(&server, "ACL SETUSER default -srem");
    send(&server, "CONFIG RESETSTAT");
    job.finish().unwrap();
    // A batch or two of the removal may have been tried.
    assert!(calls_of(&server, "hmget") < 3000);
    assert!(ask::<u32>(&server.url, "DBSIZE") > 5000);
    assert_eq!(job.records().count(), Ok(0));
    assert_eq!(store.records().kind(Kind::Step).count(), Ok(0));

    send(&server, "ACL SETUSER default +srem");
    let other = Store::open(&url).unwrap();
    Ledger::default().pay(call(&other, "a")).unwrap();
    eventually(|| ask::<u32>(&server.url, "DBSIZE") == 2);
}

#[test]
fn an_unknown_step_is_found_whoever_listed_it() {
    let server = Server::start(&["redis"]);
    let store = Store::open(&server.url).unwrap();
    let job = store.job("job", 1).unwrap();
    job.step("lost", || Err::<(), _>(Failure::TimedOut))
        .unwrap_err();
    run_steps(&job, 0..600);
    assert_eq!(job.finish(), Err(Error::OutcomeUnknown));

    // As if a release that keeps no index had run that step.
    let unindex = "for _, index in ipairs(redis.call('KEYS', '*}')) do
        for _, key in ipairs(redis.call('HKEYS', index)) do
            if key:sub(-4) == 'lost' then
                redis.call('HDEL', index, key)
                return redis.call('HINCRBY', index, 'count', -1)
            end
        end
    end";
    assert_eq!(eval::<u32>(&server, unindex), 600);
    assert_eq!(job.finish(), Err(Error::OutcomeUnknown));
}
