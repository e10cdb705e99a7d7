//! Which responses are recorded, and that a replay is exact.

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use axum::routing::any;
use http_body_util::BodyExt;
use memo_core::http::{Outcome, Recorded};
use memo_core::store::{EventKind, Kind, State};

use super::app::{App, Routes, Shared, by_user, routes};
use super::client::{post, wait};
use crate::support::*;

on_every_store!(
    a_replay_is_exact,
    a_body_of_any_size_is_replayed_to_its_own_request_alone,
    the_status_decides_the_outcome,
    an_unknown_request_is_listed_and_resolved,
    a_stream_flows_and_is_replayed,
    a_large_response_arrives_and_is_not_made_again,
);

const KEPT: [(&str, &[u8]); 7] = [
    ("location", b"/orders/1"),
    ("cache-control", b"no-store"),
    ("link", b"<a>; title=\"b, c\""),
    ("link", b"<d>"),
    ("link", b"<d>"),
    ("x-latin", b"caf\xE9"),
    ("x-empty", b""),
];
const DROPPED: [(&str, &[u8]); 5] = [
    ("set-cookie", b"session=secret"),
    ("date", b"Thu, 01 Jan 1970 00:00:00 GMT"),
    ("connection", b"keep-alive, X-Hop"),
    ("keep-alive", b"timeout=5"),
    ("x-hop", b"1"),
];

fn a_replay_is_exact(place: &Place) {
    let order = async |effects: Shared| {
        effects.ledger.charge();
        let add = |head: axum::http::response::Builder, (name, value): (_, &[u8])| {
            head.header(name, value)
        };
        let head = KEPT
            .into_iter()
            .chain(DROPPED)
            .fold(Response::builder(), add);
        head.status(201)
            .body(Body::from(Vec::from_iter(0..=255)))
            .unwrap()
    };
    let app = App::serve(place, by_user, |layer| {
        Routes::new().route("/", any(order)).layer(layer)
    });
    let [mut first, mut replay] = [(); 2].map(|()| app.client.post("/", "a"));
    for (name, value) in DROPPED {
        assert_eq!(first.headers.remove(name).unwrap(), value);
        assert!(
            replay.headers.remove(name).is_none_or(|own| own != value),
            "{name}"
        );
    }
    assert_eq!(
        replay.headers.remove("idempotent-replayed").unwrap(),
        "true"
    );
    assert_eq!(replay.headers.len(), KEPT.len() + 1, "{:?}", replay.headers);
    assert_eq!((replay.status, replay.headers), (201, first.headers));
    assert_eq!((replay.body, app.charges()), (Bytes::from_iter(0..=255), 1));
}

fn a_body_of_any_size_is_replayed_to_its_own_request_alone(place: &Place) {
    let echo = async |effects: Shared, body: Bytes| {
        effects.ledger.charge();
        body
    };
    let app = App::serve(place, by_user, |layer| {
        Routes::new().route("/echo", any(echo)).layer(layer)
    });
    for (charges, size) in (1..).zip([1, 4000, 4096, 64 << 10]) {
        let send = |body: &[u8]| {
            app.client
                .send(post("/echo", &size.to_string()), body.to_vec())
        };
        let mut body: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
        for is_replay in [false, true] {
            let answer = send(&body);
            assert!(
                answer.body == body && answer.is_replay() == is_replay,
                "{size}"
            );
        }
        body[size - 1] ^= 1;
        send(&body).assert_problem(422, "key_reused");
        assert_eq!(app.charges(), charges);
    }
}

fn the_status_decides_the_outcome(place: &Place) {
    let app = App::start(place);
    let groups: [(&[u16], _); 3] = [
        (&[400, 401, 403, 404, 405, 413, 415, 422, 429], None),
        (&[408, 500, 502, 503, 504], Some(State::Unknown)),
        (&[200, 201, 204, 303, 402, 409, 410], Some(State::Done)),
    ];
    for (statuses, state) in groups {
        for status in statuses {
            let (path, key, before) = (
                format!("/status/{status}"),
                status.to_string(),
                app.charges(),
            );
            let [first, second] = [(); 2].map(|()| app.client.post(&path, &key));
            assert_eq!([first.status, second.status], [*status; 2]);
            assert_eq!(
                app.record(&key).map(|record| record.state()),
                state,
                "{status}"
            );
            let runs = if state.is_some() { 1 } else { 2 };
            assert_eq!(
                (second.is_replay(), app.charges() - before),
                (state.is_some(), runs)
            );
        }
    }
    assert_eq!(place.events(), [EventKind::OutcomeUnknown; 5]);
}

#[test]
fn a_handler_can_state_its_outcome() {
    let state = async |Path(code): Path<u16>| {
        let outcome = match code {
            503 => Outcome::NotDone,
            422 => Outcome::Done,
            _ => Outcome::Unknown,
        };
        (StatusCode::from_u16(code).unwrap(), Extension(outcome))
    };
    let app = App::serve(&Place::memory(), by_user, |layer| {
        Routes::new().route("/{code}", any(state)).layer(layer)
    });
    for (code, state) in [
        ("503", None),
        ("422", Some(State::Done)),
        ("202", Some(State::Unknown)),
    ] {
        app.client.post(&format!("/{code}"), code);
        assert_eq!(app.record(code).map(|record| record.state()), state);
    }
}

fn an_unknown_request_is_listed_and_resolved(place: &Place) {
    let app = App::start(place);
    for key in ["took-effect", "did-not"] {
        app.client.post("/status/502", key);
    }
    let unknown = app.store.records().state(State::Unknown);
    assert_eq!(unknown.clone().kind(Kind::Call).count(), Ok(0));
    for record in unknown.pages(10).next().unwrap().unwrap() {
        assert_eq!(record.cause(), Some("the handler answered 502 Bad Gateway"));
        let paid = Response::builder().status(201).body("paid").unwrap();
        match record.id().key() {
            "took-effect" => unknown
                .resolve_done(&record, &Recorded::from(paid))
                .unwrap(),
            _ => unknown.resolve_not_done(&record).unwrap(),
        }
    }
    assert_eq!(
        app.client.post("/status/502", "took-effect").summary(),
        (201, "paid", true)
    );
    assert_eq!(
        app.client.post("/status/502", "did-not").summary(),
        (502, "3", false)
    );
}

fn a_stream_flows_and_is_replayed(place: &Place) {
    let app = App::start(place);
    let request = || post("/stream", "a").header("te", "trailers");
    let mut body = app.client.start(request(), "").into_body();
    let mut feed = app.feed();
    for piece in ["one ", "two"] {
        wait(feed.send_data(piece.into())).unwrap();
        assert_eq!(
            wait(body.frame()).unwrap().unwrap().into_data().unwrap(),
            piece
        );
        app.client
            .post("/stream", "a")
            .assert_problem(409, "in_progress");
    }
    let checksum = (HeaderName::from_static("checksum"), HeaderValue::from(7));
    let trailers = HeaderMap::from_iter([checksum]);
    wait(feed.send_trailers(trailers.clone())).unwrap();
    drop(feed);
    assert_eq!(wait(body.collect()).unwrap().trailers(), Some(&trailers));
    let replay = app.client.send(request(), "");
    assert_eq!(replay.summary(), (200, "one two", true));
    assert_eq!((replay.trailers, app.charges()), (Some(trailers), 1));
}

#[test]
fn a_stream_is_recorded_though_its_client_leaves() {
    let app = App::start(&Place::memory());
    drop(app.client.start(post("/stream", "a"), ""));
    let mut feed = app.feed();
    for _ in 0..100 {
        wait(feed.send_data("x".into())).unwrap();
    }
    drop(feed);
    assert_eq!(
        app.client.settle("/stream", "a").summary(),
        (200, &*"x".repeat(100), true)
    );
}

#[test]
fn a_stream_that_breaks_is_unknown() {
    let app = App::start(&Place::memory());
    let body = app.client.start(post("/stream", "a"), "").into_body();
    let mut feed = app.feed();
    wait(feed.send_data("half".into())).unwrap();
    feed.abort("the disk failed".into());
    assert!(wait(body.collect()).is_err());
    app.client
        .post("/stream", "a")
        .assert_problem(500, "outcome_unknown");
    assert_eq!(app.charges(), 1);
}

fn a_large_response_arrives_and_is_not_made_again(place: &Place) {
    let settings = |store: &_| by_user(store).max_response_bytes(10);
    let app = App::serve(place, settings, |layer| routes().layer(layer));
    let [whole, repeat] = [(); 2].map(|()| app.client.send(post("/pay", "whole"), "abc"));
    assert_eq!(whole.summary(), (200, "charge 1abc", false));
    assert_eq!(whole.headers["content-length"], "11");
    repeat.assert_problem(500, "response_unavailable");

    let body = app.client.start(post("/stream", "stream"), "").into_body();
    let mut feed = app.feed();
    for piece in ["0123", "4567", "89ab", "cdef"] {
        wait(feed.send_data(piece.into())).unwrap();
    }
    drop(feed);
    assert_eq!(wait(body.collect()).unwrap().to_bytes(), "0123456789abcdef");
    app.client
        .post("/stream", "stream")
        .assert_problem(500, "response_unavailable");
    assert_eq!(
        (app.charges(), place.events()),
        (2, vec![EventKind::ResultNotStored; 2])
    );
}
