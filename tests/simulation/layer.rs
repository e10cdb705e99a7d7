//! Requests under the HTTP layer.

use std::convert::Infallible;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Request, Response, StatusCode};
use axum::response::IntoResponse;
use futures_lite::{StreamExt, future::yield_now, stream};
use memo_core::http::{IdempotencyLayer, Recorded};
use tower::{Layer, ServiceExt, service_fn};

use crate::calls::pay;
use crate::process::{Process, Program};
use crate::search::Scenario;
use crate::support::Failure;

const KEY: &str = "order";

fn created<B>(receipt: u32, body: B) -> Response<B> {
    let response = Response::builder().status(StatusCode::CREATED);
    response.header("receipt", receipt).body(body).unwrap()
}

fn text(receipt: u32) -> String {
    format!("receipt {receipt}")
}

fn whole(receipt: u32) -> Response<Body> {
    created(receipt, text(receipt).into())
}

pub fn recorded(receipt: u32) -> Recorded {
    Recorded::from(created(receipt, Bytes::from(text(receipt))))
}

/// Sends the request to `handler`, and reads the whole response.
async fn request<F>(process: Process, handler: fn(Process) -> F) -> bool
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let builder = IdempotencyLayer::builder(&process.store, "orders").unscoped();
    let layer = process.layer.get_or_init(|| builder.build().unwrap());
    let server = process.clone();
    let service = layer.layer(service_fn(move |_| {
        let response = handler(server.clone());
        async { Ok::<_, Infallible>(response.await) }
    }));
    let request = Request::post("/orders").header("idempotency-key", KEY);
    let request = request.header("content-type", "application/json");
    let request = request.body(Body::from(r#"{"meal":"ramen"}"#)).unwrap();
    let (head, body) = service.oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let receipt = head.headers.get("receipt");
    let receipt = receipt.map(|receipt| receipt.to_str().unwrap().parse().unwrap());
    match (head.status.as_u16(), receipt) {
        (201, Some(receipt)) if body == text(receipt) => process.observe(KEY, Ok(receipt)),
        (409 | 429 | 500 | 502 | 503, None) => false,
        _ => {
            process.wrong_answer(format!("the response was {head:?} with {body:?}"));
            false
        }
    }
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
fn a_whole_response() {
    search(false, |process| {
        Box::pin(request(process, |process| async move {
            whole(process.charge(KEY).await)
        }))
    });
}

#[test]
fn a_streamed_response() {
    search(false, |process| {
        Box::pin(request(process, |process| async move {
            let receipt = process.charge(KEY).await;
            let pieces = stream::iter(["receipt ".into(), receipt.to_string()]);
            let pieces = pieces.then(async |piece| {
                yield_now().await;
                Ok::<String, Infallible>(piece)
            });
            created(receipt, Body::from_stream(pieces))
        }))
    });
}

#[test]
fn a_request_that_is_turned_away_and_retried() {
    async fn handler(process: Process) -> Response<Body> {
        match process.is_declined(KEY) {
            true => StatusCode::TOO_MANY_REQUESTS.into_response(),
            false => whole(process.charge(KEY).await),
        }
    }
    search(false, |process| {
        Box::pin(async {
            request(process.clone(), handler).await || request(process, handler).await
        })
    });
}

#[test]
fn a_handler_that_fails_after_its_effect() {
    search(true, |process| {
        Box::pin(request(process, |process| async move {
            process.charge(KEY).await;
            StatusCode::BAD_GATEWAY.into_response()
        }))
    });
}

#[test]
fn a_handler_that_returns_the_error_of_an_inner_call() {
    search(true, |process| {
        Box::pin(request(process, |process| async move {
            let receipt = process.charge(KEY).await;
            match pay(&process, "commission", 5).await {
                Ok(_) => whole(receipt),
                Err(Failure::Refused(error)) => error.into_response(),
                Err(other) => unreachable!("{other:?}"),
            }
        }))
    });
}
