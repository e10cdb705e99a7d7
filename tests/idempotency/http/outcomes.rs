//! Responses whose status does not show what happened.

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, Request};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use http_body_util::BodyExt;
use memo_core::http::{IdempotencyLayer, Outcome};
use memo_core::idempotency::Error;
use memo_core::store::{State, Store};
use tower::ServiceExt;

use super::app::{App, Routes, Shared, by_user};
use crate::support::Place;

on_every_store!(an_inner_refusal_after_a_charge_leaves_the_key_unknown);

fn serve(place: &Place, routes: Routes) -> App {
    App::serve(place, by_user, |layer| routes.layer(layer))
}

/// The charges that four tries of one key make, and the record that they leave.
fn after_retries(app: &App, path: &str) -> (u32, Option<State>) {
    let before = app.charges();
    let statuses = [(); 4].map(|()| app.client.post(path, path).status);
    assert_eq!(statuses, [statuses[0]; 4]);
    (
        app.charges() - before,
        app.record(path).map(|record| record.state()),
    )
}

fn keyed_only() -> IdempotencyLayer {
    let layer = IdempotencyLayer::builder(&Store::open("memory://").unwrap(), "inner");
    layer
        .unscoped()
        .key_from_header("inner-key")
        .require_key()
        .build()
        .unwrap()
}

fn an_inner_refusal_after_a_charge_leaves_the_key_unknown(place: &Place) {
    let refuse = async |effects: Shared, Path(case): Path<usize>, request: Request<Body>| {
        effects.ledger.charge();
        // The gateway's reply.
        tokio::task::yield_now().await;
        match case {
            0 => Error::InProgress.into_response(),
            1 => Error::Mismatch.into_response(),
            2 => Error::OutcomeUnknown.into_response(),
            3 => {
                let inner = Router::new()
                    .route("/3", post(async || ()))
                    .layer(keyed_only());
                inner.oneshot(request).await.unwrap()
            }
            _ => (Extension(Outcome::NotDone), Error::InProgress).into_response(),
        }
    };
    let app = serve(place, Router::new().route("/{case}", post(refuse)));
    for path in ["/0", "/1", "/2", "/3"] {
        assert_eq!(
            after_retries(&app, path),
            (1, Some(State::Unknown)),
            "{path}"
        );
    }
    assert_eq!(after_retries(&app, "/4"), (4, None));
}

#[test]
fn statuses_that_precede_any_effect_free_the_key() {
    let app = App::start(&Place::memory());
    for status in [411, 412, 414, 421, 423, 425, 426, 428, 431] {
        assert_eq!(
            after_retries(&app, &format!("/status/{status}")),
            (4, None),
            "{status}"
        );
    }
}

#[test]
fn a_grpc_status_counts_in_the_headers_and_the_trailers() {
    let answer = async |effects: Shared, Path((place, code)): Path<(String, u16)>| {
        effects.ledger.charge();
        let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        if place == "headers" {
            return status.into_response();
        }
        let body = Body::from("message").with_trailers(async { Some(Ok(status)) });
        Body::new(body).into_response()
    };
    let app = serve(
        &Place::memory(),
        Router::new().route("/{place}/{code}", post(answer)),
    );
    for (path, expected) in [
        ("/headers/14", (1, Some(State::Unknown))),
        ("/trailers/14", (1, Some(State::Unknown))),
        ("/trailers/4", (1, Some(State::Unknown))),
        ("/trailers/0", (1, Some(State::Done))),
        ("/trailers/16", (1, Some(State::Done))),
        ("/headers/16", (4, None)),
    ] {
        assert_eq!(after_retries(&app, path), expected, "{path}");
    }
}
