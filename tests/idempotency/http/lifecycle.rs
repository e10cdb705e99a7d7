//! Clients that hang up, handlers that panic, and servers that shut down.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, Response};
use axum::routing::any;
use futures_lite::future::{block_on, poll_once};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use memo_core::http::Body;
use memo_core::store::State;
use tower::{Service, ServiceBuilder, ServiceExt};

use super::app::{App, Routes, Shared, by_user};
use super::client::{Client, RUNTIME, post, wait};
use crate::support::*;

on_every_store!(
    a_handler_outlives_its_client,
    shutdown_drains_handlers_whose_client_has_left,
    a_panic_is_unknown,
);

fn a_handler_outlives_its_client(place: &Place) {
    let app = App::start(place);
    app.hang_up("a");
    app.client
        .post("/slow", "a")
        .assert_problem(409, "in_progress");
    app.effects.gate.add_permits(1);
    assert_eq!(
        app.client.settle("/slow", "a").summary(),
        (200, "charge 1", true)
    );
    assert_eq!((app.charges(), place.events()), (1, vec![]));
}

fn shutdown_drains_handlers_whose_client_has_left(place: &Place) {
    let mut app = App::start(place);
    app.hang_up("a");
    app.shut_down();
    let error = wait(app.layer.drain(Duration::from_millis(10))).unwrap_err();
    assert_eq!(error.to_string(), "handlers still running after 10ms: 1");
    app.effects.gate.add_permits(1);
    wait(app.layer.drain(PATIENCE)).unwrap();
    assert_eq!(app.record("a").unwrap().state(), State::Done);
}

fn a_panic_is_unknown(place: &Place) {
    let fail = async |effects: Shared| assert_eq!(effects.ledger.charge(), 0, "as it is meant to");
    let app = App::serve(place, by_user, |layer| {
        Routes::new().route("/", any(fail)).layer(layer)
    });
    assert!(app.client.try_start(post("/", "a"), "").is_err());
    app.client
        .settle("/", "a")
        .assert_problem(500, "outcome_unknown");
    assert_eq!((app.charges(), app.layer.running()), (1, 0));
}

#[test]
fn handlers_without_a_client_are_bounded() {
    let app = App::with(&Place::memory(), |store| by_user(store).max_running(2));
    app.client.post("/pay", "old");
    app.hang_up("a");
    app.hang_up("b");
    app.client
        .post("/pay", "new")
        .assert_problem(503, "overloaded");
    assert!(app.client.post("/pay", "old").is_replay());
    app.effects.gate.add_permits(1);
    eventually(|| app.layer.running() == 1);
    assert_eq!(
        app.client.post("/pay", "new").summary(),
        (200, "charge 4", false)
    );
}

#[test]
fn half_a_request_leaves_its_key_free() {
    let app = App::start(&Place::memory());
    let mut socket = app.client.open("/pay", "a", "Content-Length: 5\r\n");
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let answer = std::io::read_to_string(&mut socket).unwrap();
    assert!(!answer.contains("charge"), "{answer}");
    assert_eq!(
        app.client.post("/pay", "a").summary(),
        (200, "charge 1", false)
    );
}

/// The concurrency limit panics if it is called without having been polled ready.
#[test]
fn it_works_with_plain_hyper() {
    let (store, ledger) = (Place::memory().open(), Arc::new(Ledger::default()));
    let service = ServiceBuilder::new()
        .layer(by_user(&store).build().unwrap())
        .concurrency_limit(1)
        .service_fn(move |_: Request<Body>| {
            let response = Response::new(ledger.charge().to_string());
            async { Ok::<_, Infallible>(response) }
        });
    let listener = wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let client = Client(listener.local_addr().unwrap());
    let server = RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(socket), service));
        }
    });
    for expected in [("a", "1", false), ("a", "1", true), ("b", "2", false)] {
        assert_eq!(
            client.post("/", expected.0).summary(),
            (200, expected.1, expected.2)
        );
    }
    server.abort();
}

#[test]
fn a_dropped_request_is_finished_without_tokio() {
    let (store, gate) = (Place::memory().open(), Arc::new(tokio::sync::Notify::new()));
    let (layer, handlers_gate) = (by_user(&store).build().unwrap(), Arc::clone(&gate));
    let mut service = ServiceBuilder::new().layer(&layer).service_fn(move |_| {
        let gate = Arc::clone(&handlers_gate);
        async move {
            gate.notified().await;
            Ok::<_, Infallible>(Response::new(Body::empty()))
        }
    });
    let request = post("/", "a").body(Body::empty()).unwrap();
    assert!(block_on(poll_once(service.call(request))).is_none());
    gate.notify_one();
    block_on(layer.drain(PATIENCE)).unwrap();
    assert_eq!(store.records().state(State::Done).count(), Ok(1));
}

#[test]
fn a_service_that_fails_is_unknown() {
    let layer = by_user(&Place::memory().open()).build().unwrap();
    let fail = async |_| Err::<Response<Body>, _>("the upstream is gone");
    let service = ServiceBuilder::new().layer(layer).service_fn(fail);
    let send = || {
        block_on(
            service
                .clone()
                .oneshot(post("/", "a").body(Body::empty()).unwrap()),
        )
    };
    assert_eq!(send().unwrap_err(), "the upstream is gone");
    assert_eq!(send().unwrap().status(), 500);
}

#[cfg(any(feature = "postgres", feature = "redis"))]
mod lost_replies {
    use super::*;
    use crate::support::proxy::{Proxy, WATCHED};
    use std::sync::atomic::Ordering::SeqCst;

    on!([postgres: "postgres", redis: "redis"] [a_store_that_does_not_answer_runs_nothing]);

    fn a_store_that_does_not_answer_runs_nothing(place: &Place) {
        let (proxy, place) = Proxy::before(place);
        let app = App::start(&place);
        proxy.replies_to_lose.store(u32::MAX, SeqCst);
        let answer = app.client.post("/pay", WATCHED);
        answer.assert_problem(503, "store_unavailable");
        assert_eq!(
            (&answer.headers["retry-after"], app.charges()),
            (&1.into(), 0)
        );
        proxy.replies_to_lose.store(0, SeqCst);
        app.store.drain(PATIENCE).unwrap();
        assert_eq!(
            app.client.post("/pay", WATCHED).summary(),
            (200, "charge 1", false)
        );
    }
}
