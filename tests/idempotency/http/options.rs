//! What the layer covers, and its settings.

use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::http::{HeaderName, Method};
use axum::routing::any;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use memo_core::http::{IdempotencyKey, IdempotencyLayer};
use memo_core::idempotency::{Call, Error, Tickets};

use super::app::{App, Routes, by_user, routes};
use super::client::{keyless, post, wait};
use crate::support::*;

#[test]
fn an_uncovered_request_streams_through() {
    let echo = |layer| {
        Routes::new()
            .route("/", any(async |body: Body| body))
            .layer(layer)
    };
    let app = App::serve(
        &Place::memory(),
        |store| by_user(store).max_request_bytes(1),
        echo,
    );
    for request in [keyless("/"), post("/", "a").method("PUT")] {
        let (mut feed, body) = Channel::<Bytes>::new(1);
        let mut echoed = app.client.start(request, Body::new(body)).into_body();
        for piece in ["one", "two"] {
            wait(feed.send_data(piece.into())).unwrap();
            assert_eq!(
                wait(echoed.frame()).unwrap().unwrap().into_data().unwrap(),
                piece
            );
        }
    }
    assert_eq!(app.store.records().count(), Ok(0));
}

#[test]
fn a_body_counts_however_it_is_cut() {
    let app = App::start(&Place::memory());
    let (mut feed, body) = Channel::<Bytes>::new(3);
    for piece in [" a", " b", " c"] {
        wait(feed.send_data(piece.into())).unwrap();
    }
    drop(feed);
    assert_eq!(
        app.client
            .send(post("/pay", "a"), Body::new(body))
            .summary(),
        (200, "charge 1 a b c", false)
    );
    assert!(app.client.send(post("/pay", "a"), " a b c").is_replay());
}

#[test]
fn a_refused_call_in_a_handler_is_answered_as_the_layer_would() {
    let place = Place::memory();
    let inner = place.open();
    let pay = async move |effects: super::app::Shared, body: String| {
        let call = crate::support::call(&inner, "order").arguments(&body);
        call.run(
            |_| false,
            || Ok::<_, memo_core::idempotency::Error>(effects.ledger.charge().to_string()),
        )
    };
    let routes = |layer| {
        axum::Router::new()
            .route("/pay", axum::routing::post(pay))
            .layer(layer)
    };
    let app = App::serve(&place, by_user, routes);
    assert_eq!(app.client.send(post("/pay", "a"), "10").status, 200);
    let refusal = app.client.send(post("/pay", "b"), "11");
    assert!(refusal.status == 422 && refusal.summary().1.contains("key_reused"));
    assert_eq!(
        app.record("b").unwrap().state(),
        memo_core::store::State::Unknown
    );
}

#[test]
fn covering_get_covers_head() {
    let app = App::with(&Place::memory(), |store| {
        by_user(store)
            .methods([Method::GET])
            .key_from_header(HeaderName::from_static("request-id"))
    });
    let send = |method| {
        app.client
            .send(keyless("/pay").method(method).header("request-id", "a"), "")
    };
    assert_eq!(
        ["GET", "GET", "HEAD"].map(|method| send(method).status),
        [200, 200, 422]
    );
    assert_eq!(send("POST").summary(), (200, "charge 2", false));
}

#[test]
fn the_key_and_the_fingerprint_can_come_from_the_body() {
    let field = |body: &[u8], name| {
        Some(
            serde_json::from_slice::<serde_json::Value>(body)
                .ok()?
                .get(name)?
                .to_string(),
        )
    };
    let app = App::with(&Place::memory(), |store| {
        by_user(store)
            .key_from(move |_, body| field(body, "id"))
            .fingerprint(move |_, body| field(body, "cents"))
    });
    let send = |path, body| app.client.send(keyless(path), body);
    send("/pay", r#"{"id":1,"cents":5,"try":1}"#);
    assert!(send("/pay", r#"{"try":2, "cents":5, "id":1}"#).is_replay());
    send("/pay", r#"{"id":1,"cents":6}"#).assert_problem(422, "key_reused");
    send("/refund", r#"{"id":1,"cents":5}"#).assert_problem(422, "key_reused");
    assert_eq!(
        send("/pay", " no key").summary(),
        (200, "charge 2 no key", false)
    );
}

#[test]
fn a_handler_can_pass_its_key_on_under_the_same_name() {
    let inner_store = std::sync::OnceLock::new();
    let settings =
        |store: &memo_core::store::Store| by_user(inner_store.get_or_init(|| store.clone()));
    let app = App::serve(&Place::memory(), settings, |layer| {
        let store = inner_store.get().unwrap().clone();
        let handler = async move |Extension(key): Extension<IdempotencyKey>| {
            let call = Call::new(&store, "api", &key).scope("ann");
            call.run(|_| false, || Ok::<_, Error>(key.to_string()))
                .unwrap()
        };
        Routes::new().route("/", any(handler)).layer(layer)
    });
    assert_eq!(
        app.client.post("/", r#""a b""#).summary(),
        (200, "a b", false)
    );
    assert_eq!(app.store.records().count(), Ok(2));
}

#[test]
fn repeats_can_wait_for_the_first_response() {
    let app = App::with(&Place::memory(), |store| by_user(store).max_wait(PATIENCE));
    app.hang_up("a");
    std::thread::scope(|scope| {
        let repeat = scope.spawn(|| app.client.post("/slow", "a"));
        std::thread::sleep(Duration::from_millis(50));
        app.effects.gate.add_permits(1);
        assert_eq!(repeat.join().unwrap().summary(), (200, "charge 1", true));
    });
}

#[test]
fn an_unknown_request_can_be_run_again() {
    let app = App::with(&Place::memory(), |store| by_user(store).rerun_unknown());
    app.client.post("/status/500", "a");
    assert_eq!(
        app.client.post("/status/500", "a").summary(),
        (500, "2", false)
    );
}

#[test]
fn a_layer_around_another_does_not_record_its_refusal() {
    let app = App::serve(&Place::memory(), by_user, |layer| {
        routes().layer(layer.clone()).layer(layer)
    });
    app.client
        .post("/pay", "a")
        .assert_problem(409, "in_progress");
    assert!(app.record("a").is_none());
}

#[test]
fn keys_can_be_tickets() {
    let issuer = |ttl| Tickets::new(["sixteen bytes or more"], ttl).unwrap();
    let tickets = issuer(PATIENCE * 10);
    let app = App::with(&Place::memory(), |store| by_user(store).tickets(&tickets));
    let ticket = tickets.issue("ann").unwrap();
    assert_eq!(
        app.client.post("/pay", &ticket).summary(),
        (200, "charge 1", false)
    );
    assert!(app.client.post("/pay", &ticket).is_replay());
    app.client
        .post("/refund", &ticket)
        .assert_problem(422, "key_reused");

    let expired = issuer(Duration::from_millis(1)).issue("ann").unwrap();
    std::thread::sleep(Duration::from_millis(5));
    app.client
        .post("/pay", &expired)
        .assert_problem(400, "ticket_expired");
    for forged in ["made-up", &tickets.issue("bob").unwrap()] {
        app.client
            .post("/pay", forged)
            .assert_problem(400, "ticket_invalid");
    }
    app.client
        .send(keyless("/pay"), "")
        .assert_problem(400, "key_missing");
    assert_eq!(app.charges(), 1);
}

#[test]
fn bad_settings_are_refused() {
    let store = Place::memory().open();
    let cases = [
        (
            IdempotencyLayer::builder(&store, "").unscoped(),
            "the name is empty",
        ),
        (
            by_user(&store).key_from_header("a b"),
            r#""a b" is not a header's name"#,
        ),
        (by_user(&store).lease(Duration::ZERO), "the lease is zero"),
        (
            by_user(&store).max_response_bytes(16 << 20),
            "a response over 15 MiB cannot be recorded",
        ),
        (
            by_user(&store).documentation("a b"),
            r#""a b" is not a URL"#,
        ),
    ];
    for (builder, cause) in cases {
        assert_eq!(builder.build().unwrap_err().to_string(), cause);
    }
}

#[test]
fn a_callers_name_need_not_be_ascii() {
    let app = App::start(&Place::memory());
    let send = |user: &[u8]| {
        let request = axum::http::Request::post("/pay").header("user", user);
        app.client.send(request.header("idempotency-key", "a"), "")
    };
    let (jose, joao) = ("José".as_bytes(), "João".as_bytes());
    assert_eq!(send(jose).summary(), (200, "charge 1", false));
    assert_eq!(send(joao).summary(), (200, "charge 2", false));
    assert_eq!(send(jose).summary(), (200, "charge 1", true));
    send(b"Jos\xE9").assert_problem(400, "caller_unknown");
}

#[test]
fn a_response_of_known_length_is_recorded_before_its_last_byte_is_sent() {
    let place = Place::memory();
    let (mut feed, body) = Channel::<Bytes>::new(1);
    let body = std::sync::Arc::new(std::sync::Mutex::new(Some(Body::new(body))));
    let proxy = async move || {
        (
            [("content-length", "4")],
            body.lock().unwrap().take().unwrap(),
        )
    };
    let routes = |layer| Routes::new().route("/", any(proxy)).layer(layer);
    let app = App::serve(&place, by_user, routes);
    let response = app.client.start(post("/", "a"), "");
    wait(feed.send_data("paid".into())).unwrap();
    assert_eq!(wait(response.collect()).unwrap().to_bytes(), "paid");
    assert_eq!(app.client.post("/", "a").summary(), (200, "paid", true));
}
