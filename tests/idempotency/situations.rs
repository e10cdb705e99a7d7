//! What a repeat gets in each situation, on every store.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{block_on, or, pending, poll_once};
use memo_core::idempotency::{Call, Error};
use memo_core::store::{EventKind, State, conformance};
use serde::{Deserialize, Serialize};

use crate::support::*;

on_every_store![
    the_backend_conforms,
    a_repeat_gets_the_first_result,
    concurrent_duplicates_run_once,
    concurrent_calls_each_get_their_own_answer,
    tasks_and_blocking_calls_share_a_runtime,
    a_repeat_waits_no_longer_than_max_wait,
    other_arguments_are_a_mismatch,
    a_harmless_error_frees_the_key,
    a_timeout_after_the_charge_is_unknown,
    a_panic_is_unknown,
    a_future_dropped_in_the_body_is_unknown,
    a_future_dropped_anywhere_strands_no_key,
    rerun_unknown_runs_again,
    a_rerun_dropped_before_its_body_leaves_the_outcome_unknown,
    a_rerun_that_does_nothing_leaves_the_outcome_unknown,
    a_slow_call_keeps_its_lease,
    a_result_that_cannot_be_stored_is_not_made_again,
    a_result_that_no_longer_decodes_is_not_made_again,
    awkward_values_replay_exactly,
    names_scopes_and_keys_are_plain_data,
    only_finished_records_expire,
];

fn the_backend_conforms(place: &Place) {
    conformance::check(&place.open());
}

fn a_repeat_gets_the_first_result(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let answers = ["a", "a", "b", "a"].map(|key| ledger.pay(call(&store, key)).unwrap());
    assert_eq!((answers, ledger.charges()), ([1, 1, 2, 1], 2));
    assert_eq!(place.events(), []);
}

fn concurrent_duplicates_run_once(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let pay_all = || (0..20).map(|key| ledger.pay(call(&store, key)).unwrap());
    for answers in together(16, || pay_all().collect::<Vec<_>>()) {
        assert_eq!(answers, Vec::from_iter(1..=20));
    }
    assert_eq!(ledger.charges(), 20);
}

fn concurrent_calls_each_get_their_own_answer(place: &Place) {
    let (store, callers) = (place.open(), Ledger::default());
    together(32, || {
        let caller = callers.charge();
        for round in 0..10 {
            let key = format!("{caller}-{round}");
            let run = |outcome| {
                call(&store, &key)
                    .arguments(&key)
                    .run(|_| false, || outcome)
            };
            if (caller + round) % 3 == 0 {
                assert_eq!(run(Err(Failure::TimedOut)), Err(Failure::TimedOut));
                assert_eq!(run(Ok("again".to_owned())), refused(Error::OutcomeUnknown));
            } else {
                assert_eq!(run(Ok(key.clone())).as_ref(), Ok(&key));
                assert_eq!(run(Ok("again".to_owned())).as_ref(), Ok(&key));
            }
        }
    });
    assert!(!place.events().contains(&EventKind::LeaseLost));
}

fn tasks_and_blocking_calls_share_a_runtime(place: &Place) {
    // One thread, with neither timers nor I/O.
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(async {
        let store = place.builder().open_async(place.url()).await.unwrap();
        let ledger = Arc::new(Ledger::default());
        let mut tasks = tokio::task::JoinSet::new();
        for _ in 0..32 {
            let ledger = Arc::clone(&ledger);
            tasks.spawn(
                call(&store, "a").run_async(Failure::is_declined, || async move {
                    tokio::task::yield_now().await;
                    Ok(ledger.charge())
                }),
            );
        }
        assert!(tasks.join_all().await.iter().all(|paid| *paid == Ok(1)));
        // More than a task's budget, without yielding.
        assert!((0..300).all(|_| ledger.pay(call(&store, "a")) == Ok(1)));
    });
}

fn a_repeat_waits_no_longer_than_max_wait(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let first = ledger.pay_during(call(&store, "a"), || {
        for max_wait in [0, 50].map(Duration::from_millis) {
            let start = std::time::Instant::now();
            let repeat = ledger.pay(call(&store, "a").max_wait(max_wait));
            assert_eq!(repeat, refused(Error::InProgress));
            assert!(start.elapsed() >= max_wait);
        }
    });
    assert_eq!((first, ledger.charges()), (Ok(1), 1));
}

fn other_arguments_are_a_mismatch(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let of = |cents: u32| call(&store, "a").arguments(&cents);
    let gets = |error| assert_eq!(ledger.pay(of(2)), refused(error));
    assert_eq!(ledger.pay_during(of(1), || gets(Error::InProgress)), Ok(1));
    gets(Error::Mismatch);
    assert_eq!(ledger.pay(of(1)), Ok(1));
}

fn a_harmless_error_frees_the_key(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let declined = call(&store, "a").run(Failure::is_declined, || Err::<u32, _>(Failure::Declined));
    assert_eq!(
        (declined, state(&store, "a")),
        (Err(Failure::Declined), None)
    );
    assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
}

#[track_caller]
fn assert_unknown(place: &Place, store: &memo_core::store::Store, ledger: &Ledger, cause: &str) {
    assert_eq!(ledger.pay(call(store, "a")), refused(Error::OutcomeUnknown));
    assert_eq!(ledger.charges(), 1);
    assert!(record(store, "a").unwrap().cause().unwrap().contains(cause));
    assert_eq!(place.events(), [EventKind::OutcomeUnknown]);
}

fn a_timeout_after_the_charge_is_unknown(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    assert_eq!(ledger.time_out(call(&store, "a")), Err(Failure::TimedOut));
    assert_unknown(place, &store, &ledger, "TimedOut");
}

fn a_panic_is_unknown(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let pay = || ledger.pay_and(call(&store, "a"), || panic!("in the body"));
    assert!(catch_unwind(AssertUnwindSafe(pay)).is_err());
    assert_unknown(place, &store, &ledger, "panicked");
}

fn a_future_dropped_in_the_body_is_unknown(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let (charged, has_charged) = tokio::sync::oneshot::channel();
    let paying = call(&store, "a").run_async(Failure::is_declined, || async {
        charged.send(ledger.charge()).unwrap();
        pending().await
    });
    block_on(or(paying, async { Ok(has_charged.await.unwrap()) })).unwrap();
    assert_unknown(place, &store, &ledger, "dropped");
}

fn a_future_dropped_anywhere_strands_no_key(place: &Place) {
    let store = place.open();
    for key in 0..20 {
        let ledger = Ledger::default();
        let body = || async { Ok(ledger.charge()) };
        let mut paying = Box::pin(call(&store, key).run_async(Failure::is_declined, body));
        // Dropped while it claims, or while it records.
        while block_on(poll_once(&mut paying)).is_none() && key % 2 > ledger.charges() {}
        drop(paying);
        assert_eq!(ledger.pay(call(&store, key)), Ok(1));
    }
}

fn rerun_unknown_runs_again(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    ledger.time_out(call(&store, "a")).unwrap_err();
    let answers = together(8, || ledger.pay(call(&store, "a").rerun_unknown()).unwrap());
    assert_eq!((answers, ledger.charges()), (vec![2; 8], 2));
}

fn a_rerun_that_does_nothing_leaves_the_outcome_unknown(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let of = |cents: u32| call(&store, "a").arguments(&cents).rerun_unknown();
    ledger.time_out(of(1)).unwrap_err();
    let declined = of(1).run(Failure::is_declined, || Err::<u32, _>(Failure::Declined));
    assert_eq!(declined, Err(Failure::Declined));

    let unknown = record(&store, "a").expect("the first run may have charged");
    assert_eq!(unknown.state(), State::Unknown);
    assert!(unknown.cause().unwrap().contains("TimedOut"));
    assert_eq!(ledger.pay(of(2)), refused(Error::OutcomeUnknown));
    assert_eq!(ledger.pay(of(1)), Ok(2));
}

fn a_rerun_dropped_before_its_body_leaves_the_outcome_unknown(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    for key in 0..20 {
        ledger.time_out(call(&store, key)).unwrap_err();
        let rerun = call(&store, key).rerun_unknown();
        let mut rerun = Box::pin(rerun.run_async(Failure::is_declined, pending::<Result<u32, _>>));
        for _ in 0..=key % 3 {
            assert!(block_on(poll_once(&mut rerun)).is_none());
            std::thread::sleep(Duration::from_millis(key / 3));
        }
        drop(rerun);
        store.drain(PATIENCE).unwrap();
        assert_eq!(
            ledger.pay(call(&store, key)),
            refused(Error::OutcomeUnknown)
        );
    }
}

fn a_slow_call_keeps_its_lease(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let lease = Duration::from_millis(1500);
    let first = ledger.pay_during(call(&store, "a").lease(lease), || {
        let rival = call(&store, "a").rerun_unknown().max_wait(lease * 3 / 2);
        assert_eq!(ledger.pay(rival), refused(Error::InProgress));
    });
    assert_eq!((first, place.events()), (Ok(1), vec![]));
}

fn a_result_that_cannot_be_stored_is_not_made_again(place: &Place) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Receipt {
        #[serde(skip)]
        Unserialisable,
        Huge(String),
    }
    let store = place.open();
    let receipts = [Receipt::Unserialisable, Receipt::Huge("x".repeat(17 << 20))];
    for (key, receipt) in receipts.into_iter().enumerate() {
        assert!(
            call(&store, key)
                .run(|_| true, || Ok::<_, Error>(receipt))
                .is_ok()
        );
        let repeat: Result<Receipt, _> = call(&store, key).run(|_| true, || panic!("ran again"));
        assert!(matches!(repeat, Err(Error::ResultUnavailable(_))));
    }
    assert_eq!(place.events(), [EventKind::ResultNotStored; 2]);
}

fn a_result_that_no_longer_decodes_is_not_made_again(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    ledger.pay(call(&store, "a")).unwrap();
    let repeat: Result<String, _> = call(&store, "a").run(|_| true, || panic!("ran again"));
    assert!(matches!(repeat, Err(Error::ResultUnavailable(_))));
}

fn awkward_values_replay_exactly(place: &Place) {
    type Awkward = (f64, Option<Option<u8>>, u128, String);
    let store = place.open();
    let run = |value: Awkward| call(&store, "a").run(|_| true, || Ok::<_, Error>(value));
    run((f64::NAN, Some(None), u128::MAX, "\0".into())).unwrap();
    let (nan, nested, wide, text) = run(Awkward::default()).unwrap();
    assert!(nan.is_nan());
    assert_eq!((nested, wide, &*text), (Some(None), u128::MAX, "\0"));
}

fn names_scopes_and_keys_are_plain_data(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let texts = [
        "a",
        "a:",
        ":a",
        "a\0",
        "*",
        "'\"; DROP TABLE memo_records; --",
    ];
    for _first_then_repeat in 0..2 {
        let mut expected = 1..;
        for (name, key) in texts.iter().flat_map(|name| texts.map(|key| (name, key))) {
            let unscoped = || Call::new(&store, name, key);
            for call in [unscoped(), unscoped().scope("a"), unscoped().scope(":")] {
                assert_eq!(ledger.pay(call).ok(), expected.next());
            }
        }
    }
    assert_eq!(store.records().name("*").count(), Ok(texts.len() * 3));
}

fn only_finished_records_expire(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    let brief = |key| call(&store, key).retain(Duration::from_millis(30));
    ledger.time_out(brief("unknown")).unwrap_err();
    ledger.pay(brief("forever").retain_forever()).unwrap();
    ledger.pay(brief("longest").retain(Duration::MAX)).unwrap();
    ledger.pay(brief("done")).unwrap();
    eventually(|| state(&store, "done").is_none());

    assert_eq!(ledger.pay(brief("done")), Ok(5));
    let states = ["unknown", "forever", "longest"].map(|key| state(&store, key).unwrap());
    assert_eq!(states, [State::Unknown, State::Done, State::Done]);
}
