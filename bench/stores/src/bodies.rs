//! What comparing a JSON body by value adds to a repeat, beside the time to parse that body.

use std::convert::Infallible;
use std::hint::black_box;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response};
use futures_lite::future::block_on;
use memo_core::http::IdempotencyLayer;
use memo_core::store::Store;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tower::{Layer, ServiceExt, service_fn};

use crate::{Timing, compare, new_keys, time_twice};

const BYTES: usize = 64 << 10;

pub fn run() {
    let line =
        |n: usize| json!({"sku": new_keys(1)[0], "cents": n * 37, "gift": false, "note": null});
    let shapes: [(&str, &dyn Fn(usize) -> Value); 4] = [
        ("order lines", &line),
        ("numbers", &|n| json!(n as f64 / 7.0)),
        ("long texts", &|_| json!(new_keys(50).concat())),
        ("wide objects", &|_| {
            new_keys(300).into_iter().zip(0..).collect()
        }),
    ];
    for (name, item) in shapes {
        let count = BYTES / (item(1000).to_string().len() + 1);
        let body = Bytes::from(Value::from_iter((0..count).map(item)).to_string());
        let respelt = Bytes::from([&body[..], b"\n"].concat());
        let parse = |keys: &[String], parse: fn(&[u8])| {
            time_twice(keys, || keys.iter().for_each(|_| parse(black_box(&body))))
        };
        compare(
            &format!("JSON of {} KiB: {name}", body.len() >> 10),
            21,
            40,
            &mut [
                ("serde_json, to a Value", &mut |keys| {
                    parse(keys, |body| {
                        drop(black_box(serde_json::from_slice::<Value>(body)))
                    })
                }),
                ("serde_json, keeping nothing", &mut |keys| {
                    parse(keys, |body| {
                        drop(black_box(serde_json::from_slice::<IgnoredAny>(body)))
                    })
                }),
                ("layer, repeated in another spelling", &mut |keys| {
                    send(keys, [&body, &respelt])
                }),
                ("layer, repeated byte for byte", &mut |keys| {
                    send(keys, [&body; 2])
                }),
            ],
        );
    }
}

fn send(keys: &[String], bodies: [&Bytes; 2]) -> Timing {
    let layer = IdempotencyLayer::builder(&Store::open("memory://").unwrap(), "orders");
    let handler = service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let service = layer.unscoped().build().unwrap().layer(handler);
    let mut bodies = bodies.into_iter();
    time_twice(keys, || {
        let body = bodies.next().unwrap();
        for key in keys {
            let request = Request::post("/orders")
                .header("content-type", "application/json")
                .header("idempotency-key", key);
            let request = request.body(Body::from(body.clone())).unwrap();
            let response = block_on(service.clone().oneshot(request)).unwrap();
            assert_eq!(response.status(), 200);
        }
    })
}
