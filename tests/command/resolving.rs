//! The verbs that change a store.

use std::collections::BTreeMap;

use axum::http::{Request, StatusCode};
use memo_core::http::{Body, IdempotencyLayer};
use memo_core::idempotency::Recovery;
use memo_core::store::State;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower::ServiceExt;

use crate::support::*;
use crate::{memo, run};

on_durable_stores!(
    a_call_is_resolved_and_corrected,
    a_recovered_payment_is_not_freed_by_a_late_answer,
    a_step_is_resolved_and_its_job_abandoned,
);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Receipt {
    Paid {
        cents: i64,
        fee: Option<f64>,
        note: Option<String>,
    },
}

fn a_call_is_resolved_and_corrected(place: &Place) {
    let store = place.open();
    let pay = || {
        call(&store, "a")
            .scope("ann")
            .run(|_| false, || Err::<Receipt, _>(Failure::TimedOut))
    };
    pay().unwrap_err();
    memo(place, "records resolve pay a --done paid --yes").fails_with("JSON");
    memo(place, "records resolve pay a --done -7 --yes").succeeds();
    assert!(format!("{:?}", pay()).contains("ResultUnavailable"));

    let right = json!({"Paid": {"cents": -7, "fee": 0.5, "note": null}});
    memo(
        place,
        &format!("records resolve pay a --scope ann --done {right} -y"),
    )
    .succeeds();
    assert_eq!(
        pay(),
        Ok(Receipt::Paid {
            cents: -7,
            fee: Some(0.5),
            note: None
        })
    );
    assert_eq!(
        memo(place, "records show pay a --json").json()["value"],
        right
    );

    memo(place, "records resolve pay a --not-done --yes").succeeds();
    assert_eq!(pay(), Err(Failure::TimedOut));
}

fn a_recovered_payment_is_not_freed_by_a_late_answer(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    ledger.time_out(call(&store, "a")).unwrap_err();
    let recovering = call(&store, "a").recover(|_: &str| Recovery::Done(70));
    let retry = recovering.run(Failure::is_declined, || Ok(ledger.charge()));
    assert_eq!(retry, Ok(70));
    memo(place, "records resolve pay a --not-done --yes").fails_with("forget");
    assert_eq!(ledger.pay(call(&store, "a")), Ok(70));
}

fn a_step_is_resolved_and_its_job_abandoned(place: &Place) {
    let store = place.open();
    let step = |result| store.job("mail", "may").unwrap().step("ann", || result);
    step(Err(Failure::TimedOut)).unwrap_err();
    memo(place, "records resolve mail ann --scope may --done 7 --yes").succeeds();
    assert_eq!(step(Ok(8)), Ok(7));

    store.job("mail", "april").unwrap().finish().unwrap();
    assert_eq!(memo(place, "jobs --json").column("key"), ["may"]);
    assert_eq!(
        memo(place, "jobs list --all --json").column("state"),
        ["finished", "unfinished"]
    );
    memo(place, "jobs abandon mail april --yes").fails_with("is finished");
    memo(place, "jobs abandon mail may").fails_with("nothing was changed");
    memo(place, "jobs abandon mail may --yes").succeeds();
    assert_eq!(step(Ok(8)), Ok(8));
}

#[test]
fn a_change_waits_for_a_yes() {
    let place = Place::sqlite();
    let store = place.open();
    Ledger::default()
        .time_out(call(&store, "a").label("5 to ann"))
        .unwrap_err();
    let answer = |typed| {
        run(
            &place.url(),
            &["records", "resolve", "pay", "a", "--not-done"],
            typed,
        )
    };
    for typed in ["", "\n", "no\n"] {
        answer(typed)
            .fails_with("5 to ann")
            .fails_with("nothing was changed");
        assert_eq!(state(&store, "a"), Some(State::Unknown));
    }
    answer(" Yes\r\n").succeeds();
    assert_eq!(state(&store, "a"), None);
}

#[test]
fn only_forget_removes_a_success_and_nothing_touches_a_running_call() {
    let place = Place::sqlite();
    let (store, ledger) = (place.open(), Ledger::default());
    let forget = || memo(&place, "records forget pay a --yes");
    let paid = ledger.pay_during(call(&store, "a"), || {
        drop(forget().fails_with("still running"))
    });
    assert_eq!(paid, Ok(1));
    memo(&place, "records resolve pay a --not-done --yes").fails_with("left alone");
    forget().succeeds();
    forget().fails_with("no record");
    assert_eq!(ledger.pay(call(&store, "a")), Ok(2));
}

#[test]
fn a_key_in_two_scopes_needs_its_scope() {
    let place = Place::sqlite();
    let store = place.open();
    for user in ["ann", "bob"] {
        Ledger::default()
            .time_out(call(&store, "a").scope(user))
            .unwrap_err();
    }
    memo(&place, "records forget pay a --yes").fails_with("--scope");
    memo(&place, "records forget pay a --scope bob --yes").succeeds();
    assert_eq!(memo(&place, "records list --json").column("scope"), ["ann"]);
}

#[tokio::test]
async fn a_request_is_shown_and_resolved_as_a_response() {
    let place = Place::sqlite();
    let layer = IdempotencyLayer::builder(&place.open(), "api").unscoped();
    let route = axum::routing::post(async || (StatusCode::BAD_GATEWAY, "no reply"));
    let app = axum::Router::new()
        .fallback(route)
        .layer(layer.build().unwrap());
    let post = async || {
        let request = Request::post("/pay").header("idempotency-key", "a");
        app.clone()
            .oneshot(request.body(Body::empty()).unwrap())
            .await
            .unwrap()
    };
    post().await;
    let shown = memo(&place, "records show api a --json").json();
    assert_eq!(shown["label"], "POST /pay");
    assert_eq!(
        (&shown["value"]["status"], &shown["value"]["body"]),
        (&json!(502), &json!("no reply"))
    );

    memo(&place, "records resolve api a --done 7 --yes").fails_with("an object with a status");
    let receipt = r#"{"wei":18446744073709551617,"id":7}"#;
    let paid = format!(r#"{{"status":201,"headers":{{"Location":"/7"}},"body":{receipt}}}"#);
    memo(
        &place,
        &format!("records resolve api a --done {paid} --yes"),
    )
    .succeeds();
    let (head, body) = post().await.into_parts();
    assert_eq!(
        (head.status.as_u16(), &head.headers["location"]),
        (201, &"/7".parse().unwrap())
    );
    assert_eq!(head.headers["content-type"], "application/json");
    assert_eq!(axum::body::to_bytes(body, 99).await.unwrap(), receipt);
}

#[test]
fn numbers_are_resolved_exactly_or_refused() {
    type Numbers = (u128, Vec<i128>, BTreeMap<String, u128>, [f64; 3], u8);
    let place = Place::sqlite();
    let store = place.open();
    let pay = || call(&store, "a").run(|_| false, || Err::<Numbers, _>(Failure::TimedOut));
    pay().unwrap_err();
    let resolve = |json: &str| memo(&place, &format!("records resolve pay a -y --done {json}"));
    resolve(&format!("[{}0]", u128::MAX)).fails_with("128 bits");
    resolve(&"[".repeat(50_000)).fails_with("JSON");
    assert_eq!(state(&store, "a"), Some(State::Unknown));

    let (max, min, wei, rate) = (u128::MAX, i128::MIN, (1 << 64) + 1, 0.9856906946328695);
    let floats = format!("[{rate},{0},-{0}]", 10_u128.pow(20));
    resolve(&format!(r#"[{max},[{min},-1],{{"wei":{wei}}},{floats},7]"#)).succeeds();
    let fields = BTreeMap::from([("wei".into(), wei)]);
    assert_eq!(
        pay(),
        Ok((max, vec![min, -1], fields, [rate, 1e20, -1e20], 7))
    );
}
