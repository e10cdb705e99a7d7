//! Every interface on one store, with inputs of many shapes and sizes, for one caller.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Request, Response};
use futures_lite::future::block_on;
use memo_core::http::IdempotencyLayer;
use memo_core::idempotency::{Call, Error, Tickets};
use memo_core::idempotent;
use memo_core::store::{State, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower::{Layer, ServiceExt, service_fn};

use crate::new_keys;
use crate::servers::Database;

/// A row makes first calls until it has spent this or used its keys, and at least three.
const BUDGET: Duration = Duration::from_millis(100);
const MAX_KEYS: usize = 2000;
const LEASE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    sku: String,
    count: u32,
    cents: u64,
    note: Option<String>,
}

#[idempotent(name = "result", store = store, key = id, skip(result), retry_if = |_| false)]
fn give<T>(store: &Store, id: &str, result: &T) -> Result<T, Error>
where
    T: Clone + PartialEq + Serialize + DeserializeOwned,
{
    Ok(result.clone())
}

#[idempotent(name = "argument", store = store, key = id, retry_if = |_| false)]
fn take(store: &Store, id: &str, argument: &impl Serialize) -> Result<(), Error> {
    Ok(())
}

pub fn run(backend: &str) {
    let database = Database::new(backend);
    // A new one for each row, since the memory store would fill up.
    let open = || Store::open(&database.url).unwrap();
    println!("\n{backend:<44} {:>12} {:>12}", "first, µs", "again, µs");
    let line = |sku: String| Line {
        count: sku.len() as u32,
        cents: 1999,
        note: None,
        sku,
    };
    let lines = |count| Vec::from_iter(new_keys(count).into_iter().map(line));
    let text = new_keys(1 << 15).concat()[..1 << 20].to_owned();
    let map: HashMap<_, _> = new_keys(10_000).into_iter().zip(0_u64..).collect();
    shape("a number", &open, 7_u64);
    shape("10 structs", &open, lines(10));
    shape("10,000 structs", &open, lines(10_000));
    shape("a map of 10,000", &open, map);
    shape("1 MiB of text", &open, text.clone());
    shape("1 MiB in a Vec<u8>", &open, text.clone().into_bytes());
    for length in [100, 1 << 20] {
        layer(&open(), Bytes::from(text[..length].to_owned()));
    }
    tickets(&open());
    locks(&open());
    jobs(&open(), &text[..4096]);
}

fn shape<T>(name: &str, open: &impl Fn() -> Store, value: T)
where
    T: Clone + Debug + PartialEq + Serialize + DeserializeOwned,
{
    let store = open();
    row(&format!("result: {name}"), new_keys(MAX_KEYS), |key| {
        give(&store, key, &value).unwrap();
    });
    let store = open();
    row("  the same by hand", new_keys(MAX_KEYS), |key| {
        let body = || Ok::<_, Error>(value.clone());
        Call::new(&store, "by hand", key)
            .run(|_| false, body)
            .unwrap();
    });
    let store = open();
    row(&format!("argument: {name}"), new_keys(MAX_KEYS), |key| {
        take(&store, key, &value).unwrap();
    });
}

fn layer(store: &Store, body: Bytes) {
    let echo =
        async |request: Request<Body>| Ok::<_, Infallible>(Response::new(request.into_body()));
    let layer = IdempotencyLayer::builder(store, "echo").unscoped().build();
    let service = layer.unwrap().layer(service_fn(echo));
    let name = format!("layer: {} bytes each way", body.len());
    row(
        &name,
        new_keys(MAX_KEYS.min((128 << 20) / body.len())),
        |key| {
            let request = Request::post("/echo?b=1&a=2").header("idempotency-key", key);
            let request = request.body(Body::from(body.clone())).unwrap();
            let response = block_on(service.clone().oneshot(request)).unwrap();
            let echoed = block_on(to_bytes(response.into_body(), usize::MAX));
            assert_eq!(echoed.unwrap().len(), body.len());
        },
    );
}

fn tickets(store: &Store) {
    let tickets = Tickets::new(["a secret for this benchmark"], LEASE).unwrap();
    let issued = (0..MAX_KEYS).map(|_| tickets.issue("ann").unwrap());
    row("a call with a ticket", issued.collect(), |ticket| {
        let call = Call::new(store, "spend", ticket).scope("ann");
        let spent = call.tickets(&tickets).run(|_| false, || Ok::<_, Error>(7));
        assert_eq!(spent, Ok(7));
    });
}

fn locks(store: &Store) {
    row("lock and release", new_keys(MAX_KEYS), |name| {
        store.lock(name, LEASE).unwrap().release().unwrap();
    });
    row(
        "lock, token, extend and release",
        new_keys(MAX_KEYS),
        |name| {
            let token = store.lock(name, LEASE).unwrap().into_token().unwrap();
            token.extend(store, LEASE).unwrap();
            token.release(store).unwrap();
        },
    );
}

fn jobs(store: &Store, page: &str) {
    let job = store.job("import", "today").unwrap();
    row("a step", new_keys(MAX_KEYS), |id| {
        job.step(id, || Ok::<_, Error>(7)).unwrap();
    });
    row("a repeatable step of 4 KiB", new_keys(MAX_KEYS), |id| {
        let body = || Ok::<_, Error>(page.to_owned());
        job.repeatable_step(id, body).unwrap();
    });
    row(
        "a job of one step, to its finish",
        new_keys(MAX_KEYS),
        |key| {
            let job = store.job("brief", key).unwrap();
            if !job.is_finished() {
                job.step("only", || Ok::<_, Error>(7)).unwrap();
                job.finish().unwrap();
            }
        },
    );
    row("counting the unknown records", new_keys(MAX_KEYS), |_| {
        assert_eq!(store.records().state(State::Unknown).count(), Ok(0));
    });
}

/// Prints the median time of a first call, and of a second with the same key.
fn row(name: &str, keys: Vec<String>, call: impl Fn(&str)) {
    let time = |key: &String| {
        let start = Instant::now();
        call(key);
        start.elapsed()
    };
    let start = Instant::now();
    let in_budget = |&(index, _): &(usize, _)| index < 3 || start.elapsed() < BUDGET;
    let used = keys.iter().enumerate().take_while(in_budget);
    let first: Vec<_> = used.map(|(_, key)| time(key)).collect();
    let again = keys[..first.len()].iter().map(time).collect();
    let [first, again] = [first, again].map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e6
    });
    println!("  {name:<42} {first:>12.1} {again:>12.1}");
}
