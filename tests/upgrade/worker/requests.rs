//! Requests with bodies of each shape. Another `number` gives another request.

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Request, Response, StatusCode};
use axum::{Router, routing::post};
use memo_core::http::IdempotencyLayer;
use tower::ServiceExt;

use crate::STORE;
use crate::body::{self, Failure, lease};
use crate::calls::{order, tickets};

const MAX_RESPONSE_BYTES: usize = 100;

pub fn response(status: StatusCode, text: String) -> Response<Bytes> {
    let response = Response::builder().status(status);
    let response = response.header("link", "</a>").header("link", "</b>");
    response.body(text.into()).unwrap()
}

fn handle(ending: &str) -> Response<Body> {
    let (status, text) = match body::run(ending) {
        Ok(_) if ending == "lose-result" => {
            (StatusCode::CREATED, "x".repeat(MAX_RESPONSE_BYTES + 1))
        }
        Ok(receipt) => (StatusCode::CREATED, receipt.summary()),
        Err(Failure::Declined) => (StatusCode::TOO_MANY_REQUESTS, "declined".into()),
        Err(_) => (StatusCode::BAD_GATEWAY, format!("by {}", crate::name())),
    };
    response(status, text).map(Body::from)
}

pub fn request(shape: &str, key: &str, number: u32, ending: &str) -> String {
    let layer = IdempotencyLayer::builder(&STORE, "api").scope_from_header("user");
    let layer = layer
        .lease(lease(ending))
        .max_response_bytes(MAX_RESPONSE_BYTES);
    let layer = match shape {
        "custom" => {
            layer.fingerprint(|_, body| order(body.iter().copied().map(u32::from).sum(), None))
        }
        "ticket" => layer.tickets(&tickets(1)),
        "large" => layer.max_request_bytes(4 << 20),
        _ => layer,
    };
    let (query, content_type, body) = match shape {
        "json" | "custom" | "ticket" => (
            String::new(),
            "application/json",
            format!(r#"{{ "quantity": {number}, "coupon": null, "article": ["tea", 1.50] }}"#),
        ),
        "broken-json" => (String::new(), "application/json", format!("{{{number}")),
        "large" => (
            String::new(),
            "application/json",
            format!(r#"["{}", {number}]"#, "0123456789abcdef".repeat(1 << 17)),
        ),
        "form" => (
            String::new(),
            "application/x-www-form-urlencoded",
            format!("quantity={number}&article=green+tea&note=%C3%A9"),
        ),
        "multipart" => (
            String::new(),
            "multipart/form-data; boundary=edge",
            format!(
                "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\
                 Content-Type: text/plain\r\n\r\n{number}\r\n--edge--\r\n"
            ),
        ),
        "query" => (
            format!("?to=b%6Fb&cents={number}"),
            "text/plain",
            String::new(),
        ),
        _ => panic!("no such shape: {shape}"),
    };
    let request = Request::post(format!("/orders{query}")).header("content-type", content_type);
    let request = request
        .header("user", "alice")
        .header("idempotency-key", key);
    let ending = ending.to_owned();
    let app = Router::new().route("/orders", post(move || async move { handle(&ending) }));
    let app = app.layer(layer.build().unwrap());
    crate::runtime().block_on(async {
        let response = app.oneshot(request.body(Body::from(body)).unwrap()).await;
        let (head, body) = response.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let status = head.status.as_u16();
        if let Ok(problem) = serde_json::from_slice::<serde_json::Value>(&body) {
            return format!("{status} {}", problem["code"].as_str().unwrap());
        }
        assert!(head.headers.get_all("link").iter().eq(["</a>", "</b>"]));
        let is_replay = head.headers.contains_key("idempotent-replayed");
        let mark = if is_replay { " replayed" } else { "" };
        format!("{status} {:.20}{mark}", String::from_utf8_lossy(&body))
    })
}
