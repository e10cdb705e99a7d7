//! What calls, requests, locks and jobs report.

use std::time::Duration;

use memo_core::idempotency::{Call, Recovery};
use memo_core::store::Store;

use super::{Log, Metrics, SECRET, TURN};

type Failure = Box<dyn std::error::Error>;

fn open() -> Store {
    Store::builder().on_event(|_| ()).open("memory://").unwrap()
}

fn pay(store: &Store, key: u8, cents: u8, result: Result<u8, &str>) -> Option<u8> {
    let call = Call::new(store, "pay", format!("{SECRET}{key}")).scope(SECRET);
    let call = call.label(SECRET).arguments(&cents);
    let is_declined = |error: &Failure| error.to_string() == "declined";
    call.run(is_declined, || Ok(result?)).ok()
}

fn measure(work: impl FnOnce()) -> impl Fn(&str) -> f64 {
    let (_turn, metrics) = (TURN.lock().unwrap(), Metrics::default());
    metrics::with_local_recorder(&metrics, work);
    let seen = metrics.0.lock().unwrap().clone();
    assert!(!format!("{seen:?}").contains(SECRET), "{seen:#?}");
    move |series| {
        *seen
            .get(series)
            .unwrap_or_else(|| panic!("no {series} in {seen:#?}"))
    }
}

#[test]
fn each_outcome_is_counted_by_name() {
    let store = open();
    let value = measure(|| {
        for (key, cents, result) in [(1, 5, Ok(1)), (1, 5, Ok(1)), (1, 6, Ok(1))] {
            pay(&store, key, cents, result);
        }
        for (key, result) in [(2, Err("declined")), (3, Err(SECRET)), (3, Ok(1))] {
            pay(&store, key, 5, result);
        }
        for _ in 0..2 {
            let call = Call::new(&store, "refund", SECRET).recover(|_| Recovery::Done(1));
            let _ = call.run(|_| false, || Err(Failure::from("timed out")));
        }
        let lock = store.lock(SECRET, Duration::from_secs(60)).unwrap();
        assert!(
            store
                .try_lock(SECRET, Duration::from_secs(60))
                .unwrap()
                .is_none()
        );
        drop(lock);
        let jobs = [(); 2].map(|()| store.job("mail", SECRET).unwrap());
        for job in &jobs {
            job.step(SECRET, || Ok::<_, Failure>(())).unwrap();
        }
        jobs[0].finish().unwrap();
    });
    for (kind, name, outcomes) in [
        (
            "call",
            "pay",
            "done replayed mismatch not_done unknown unresolved",
        ),
        ("call", "refund", "unknown recovered replayed"),
        ("lock", "lock", "acquired busy released"),
        ("job", "mail", "started resumed finished"),
        ("step", "mail", "done replayed"),
    ] {
        for outcome in outcomes.split(' ') {
            let series = format!("memo_outcomes_total kind={kind} name={name} outcome={outcome}");
            assert_eq!(value(&series), 1.0, "{series}");
        }
    }
    let event = "memo_events_total kind=call name=pay event=outcome_unknown";
    assert_eq!(value(event), 1.0);
}

#[test]
fn the_gauges_follow_the_unknown_records() {
    let store = open();
    let gauges = || {
        let value = measure(|| drop(store.summary().unwrap()));
        ["memo_unknown_records", "memo_oldest_unknown_age_seconds"]
            .map(|name| value(&format!("{name} store=memory:// namespace=default")))
    };
    let _ = measure(|| _ = pay(&store, 1, 5, Err("timed out")));
    std::thread::sleep(Duration::from_millis(100));
    let [count, age] = gauges();
    assert!(count == 1.0 && age > 0.05, "{count} {age}");
    let summary = store.summary().unwrap();
    let oldest = summary.oldest_unknown().unwrap();
    store.records().resolve_not_done(oldest).unwrap();
    assert_eq!(gauges(), [0.0, 0.0]);
}

#[test]
fn a_lost_lock_is_counted() {
    let store = open();
    let value = measure(|| {
        let token = store
            .lock(SECRET, Duration::from_secs(60))
            .unwrap()
            .into_token()
            .unwrap();
        token.release(&store).unwrap();
        assert!(token.release(&store).is_err());
    });
    assert_eq!(
        value("memo_outcomes_total kind=lock name=lock outcome=released"),
        1.0
    );
    assert_eq!(
        value("memo_outcomes_total kind=lock name=lock outcome=lost"),
        1.0
    );
}

#[cfg(feature = "sqlite")]
#[test]
fn a_stores_latency_and_errors_are_measured() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("records.db");
    let url = format!("sqlite://{}", file.display());
    let store = Store::open(&url).unwrap();
    let value = measure(|| {
        assert_eq!(pay(&store, 1, 5, Ok(1)), Some(1));
        store.check_durability().unwrap();
        let other = rusqlite::Connection::open(&file).unwrap();
        other.execute("DROP TABLE memo_records", []).unwrap();
        assert_eq!(pay(&store, 2, 5, Ok(1)), None);
    });
    let of = |name, rest| {
        value(&format!(
            "memo_store_operation_{name} store={url} operation={rest}"
        ))
    };
    assert_eq!(of("duration_seconds", "insert"), 2.0);
    assert_eq!(of("duration_seconds", "replace"), 1.0);
    assert_eq!(of("duration_seconds", "check_durability"), 1.0);
    assert_eq!(of("errors_total", "insert error=Other"), 1.0);
    assert_eq!(
        value("memo_outcomes_total kind=call name=pay outcome=store_error"),
        1.0
    );
}

#[cfg(feature = "tower")]
#[test]
fn requests_are_counted_by_their_layer() {
    use memo_core::http::{Body, IdempotencyLayer};
    use tower::ServiceExt;

    let layer = IdempotencyLayer::builder(&open(), "api").unscoped();
    let route = axum::routing::post(async || "paid");
    let app = axum::Router::new()
        .fallback(route)
        .layer(layer.build().unwrap());
    let value = measure(|| {
        for (path, key) in [("/a", SECRET), ("/a", SECRET), ("/b", SECRET), ("/a", "")] {
            let request = axum::http::Request::post(path).header("idempotency-key", key);
            super::block_on(app.clone().oneshot(request.body(Body::empty()).unwrap())).unwrap();
        }
    });
    for outcome in ["done", "replayed", "mismatch", "invalid"] {
        let series = format!("memo_outcomes_total kind=request name=api outcome={outcome}");
        assert_eq!(value(&series), 1.0, "{series}");
    }
}

#[test]
fn a_span_covers_the_body_and_events_follow_it() {
    let (_turn, log, store) = (TURN.lock().unwrap(), Log::default(), open());
    tracing::subscriber::with_default(log.clone(), || pay(&store, 1, 5, Err(SECRET)));
    let log = log.0.lock().unwrap().join("\n");
    assert!(!log.contains(SECRET), "{log}");
    let mut rest = &*log;
    for expected in [
        "run",
        "\"pay\"",
        "enter",
        "exit",
        "\"unknown\"",
        "\"outcome_unknown\"",
    ] {
        rest = rest
            .split_once(expected)
            .unwrap_or_else(|| panic!("{expected}: {log}"))
            .1;
    }
}
