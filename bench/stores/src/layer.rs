//! The time that the HTTP layer adds to a request, beside the peer's layer. Both use their memory
//! store, which starts empty in each round, and take the scope from a header.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderName, HeaderValue, Request, Response};
use memo_core::http::IdempotencyLayer;
use memo_core::store::Store;
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::{Timing, compare, on_tasks};

const ORDER: &str = r#"{"customer":"c-1842","items":[{"sku":"ramen","count":2}],"cents":2500}"#;
const RECEIPT: &str = r#"{"order":"o-77120","status":"accepted","cents":2500,"ready_in":900}"#;
static LARGE: [u8; 64 << 10] = [b'x'; 64 << 10];

/// The bodies of a request and its response.
type Shape = [&'static [u8]; 2];

pub fn run() {
    let one_thread = Builder::new_current_thread().enable_all().build().unwrap();
    let all_threads = Runtime::new().unwrap();
    let small = [ORDER, RECEIPT].map(str::as_bytes);
    race("layer, one caller", &one_thread, 1, small, 6400);
    race(
        "layer, 32 callers on all cores",
        &all_threads,
        32,
        small,
        6400,
    );
    race(
        "layer, one caller, 64 KiB each way",
        &one_thread,
        1,
        [&LARGE; 2],
        320,
    );
}

fn race(title: &str, runtime: &Runtime, callers: usize, shape: Shape, keys: usize) {
    let _entered = runtime.enter();
    let handler = service_fn(move |request: Request<Body>| async move {
        assert_eq!(
            to_bytes(request.into_body(), usize::MAX)
                .await
                .unwrap()
                .len(),
            shape[0].len()
        );
        let head = Response::builder()
            .status(201)
            .header("content-type", "application/json");
        Ok::<_, Infallible>(head.body(Body::from(shape[1].to_vec())).unwrap())
    });
    let mut bare = |keys: &[String]| time(runtime, vec![handler; callers], shape, keys);
    let mut peer = |keys: &[String]| {
        let store = idempotent::memory::MemoryStore::builder()
            .try_build()
            .unwrap();
        let layer = idempotent::middleware::IdempotencyLayer::new(store)
            .scope(|request| Some(request.headers.get("user")?.to_str().ok()?.into()));
        time(runtime, vec![layer.layer(handler); callers], shape, keys)
    };
    let mut ours = |keys: &[String]| {
        let layer = IdempotencyLayer::builder(&Store::open("memory://").unwrap(), "orders")
            .scope(|request| Some(request.headers.get("user")?.to_str().ok()?.to_owned()));
        time(
            runtime,
            vec![layer.build().unwrap().layer(handler); callers],
            shape,
            keys,
        )
    };
    let mut floor = |keys: &[String]| {
        let kept = Arc::default();
        let least = service_fn(move |request| hash_and_keep(Arc::clone(&kept), handler, request));
        time(runtime, vec![least; callers], shape, keys)
    };
    let medians = compare(
        title,
        31,
        keys,
        &mut [
            ("idempotent", &mut peer),
            ("IdempotencyLayer", &mut ours),
            ("no layer", &mut bare),
            ("only hashing and keeping", &mut floor),
        ],
    );
    for (phase, name) in ["first call", "replay"].into_iter().enumerate() {
        let [peer, ours] = [0, 1].map(|index| medians[index][phase] - medians[2][phase]);
        let share = ours / peer;
        println!("  added to a {name}: {ours:.0} ns, {share:.2} of the peer's {peer:.0} ns");
    }
}

/// The least that any layer does: it hashes the request, and keeps the response's body without a copy.
async fn hash_and_keep(
    kept: Arc<Mutex<HashMap<HeaderValue, (u128, Bytes)>>>,
    handler: impl Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
    request: Request<Body>,
) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    let key = head.headers["idempotency-key"].clone();
    let hash = twox_hash::XxHash3_128::oneshot(&body);
    let found = kept.lock().unwrap().get(&key).cloned();
    let answer = match found.filter(|found| found.0 == hash) {
        Some((_, answer)) => answer,
        None => {
            let request = Request::from_parts(head, body.into());
            let response = handler.oneshot(request).await?;
            let answer = to_bytes(response.into_body(), usize::MAX).await.unwrap();
            kept.lock().unwrap().insert(key, (hash, answer.clone()));
            answer
        }
    };
    Ok(Response::builder().status(201).body(answer.into()).unwrap())
}

fn time<S>(runtime: &Runtime, mut callers: Vec<S>, shape: Shape, keys: &[String]) -> Timing
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
    S: Send + 'static,
{
    on_tasks(
        runtime,
        &mut callers,
        keys,
        |mut service, keys| async move {
            for key in keys {
                let request = Request::post("/orders")
                    .header(HeaderName::from_static("user"), "c-1842")
                    .header(HeaderName::from_static("idempotency-key"), key);
                let request = request.body(Body::from(shape[0])).unwrap();
                let response = service.ready().await.unwrap().call(request).await.unwrap();
                assert_eq!(response.status(), 201);
                let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
                assert_eq!(body.len(), shape[1].len());
            }
            service
        },
    )
}
