//! Calls, by the attribute and by hand.

use std::sync::LazyLock;
use std::time::Duration;

use memo_core::idempotency::{Call, Tickets};
use memo_core::idempotent;

use crate::process::{Process, Program};
use crate::search::Scenario;
use crate::support::Failure;

const KEY: &str = "payment";

#[idempotent(name = "pay", store = process.store, key = key, max_wait = Duration::ZERO,
             retry_if = Failure::is_declined)]
pub async fn pay(process: &Process, key: &str, cents: u32) -> Result<u32, Failure> {
    assert_eq!(cents, 5);
    Ok(process.charge(key).await)
}

fn call(process: &Process, key: &str) -> Call {
    let call = Call::new(&process.store, "pay", key);
    call.arguments(&5).max_wait(Duration::ZERO)
}

#[track_caller]
fn search(fails: bool, program: Program) {
    let keys = &[KEY];
    Scenario {
        program,
        keys,
        fails,
    }
    .search();
}

#[test]
fn a_call_that_succeeds() {
    search(false, |process| {
        Box::pin(async move { process.observe(KEY, pay(&process, KEY, 5).await) })
    });
}

#[test]
fn a_call_that_its_process_repeats() {
    search(false, |process| {
        Box::pin(async move {
            process.observe(KEY, pay(&process, KEY, 5).await);
            process.observe(KEY, pay(&process, KEY, 5).await)
        })
    });
}

#[test]
fn a_call_that_is_declined_and_retried() {
    search(false, |process| {
        Box::pin(async move {
            let body = || async {
                match process.is_declined(KEY) {
                    true => Err(Failure::Declined),
                    false => Ok(process.charge(KEY).await),
                }
            };
            let attempt = || call(&process, KEY).run_async(Failure::is_declined, body);
            process.observe(KEY, attempt().await) || process.observe(KEY, attempt().await)
        })
    });
}

#[test]
fn a_call_that_fails_after_its_effect() {
    search(true, |process| {
        Box::pin(async move {
            let answer = call(&process, KEY).run_async(Failure::is_declined, || async {
                process.charge(KEY).await;
                Err(Failure::TimedOut)
            });
            process.observe(KEY, answer.await)
        })
    });
}

#[test]
fn a_call_with_a_ticket() {
    static TICKETS: LazyLock<Tickets> = LazyLock::new(|| {
        Tickets::new(["a secret for the simulation"], Duration::from_secs(86_400)).unwrap()
    });
    static TICKET: LazyLock<String> = LazyLock::new(|| TICKETS.issue("").unwrap());
    let program: Program = |process| {
        Box::pin(async move {
            let body = || async { Ok(process.charge(&TICKET).await) };
            let call = call(&process, &TICKET).tickets(&TICKETS);
            process.observe(&TICKET, call.run_async(Failure::is_declined, body).await)
        })
    };
    let keys = &[TICKET.as_str()];
    Scenario {
        program,
        keys,
        fails: false,
    }
    .search();
}
