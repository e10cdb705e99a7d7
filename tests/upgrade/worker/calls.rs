//! Calls with arguments of each shape. Another `number` gives other arguments.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures_lite::future::block_on;
use memo_core::idempotency::{Call, Tickets};
use memo_core::idempotent;
use serde::Serialize;

use crate::STORE;
use crate::body::{self, Failure, Receipt, describe, lease};

#[derive(Serialize)]
pub struct Order {
    quantity: u32,
    article: &'static str,
    coupon: Option<&'static str>,
    delivery: Delivery,
}

#[derive(Serialize)]
enum Delivery {
    Post { floor: Option<i8>, weight: f64 },
}

pub fn order(quantity: u32, coupon: Option<&'static str>) -> Order {
    let floor = coupon.map(|_| -1);
    Order {
        quantity,
        article: "tea",
        coupon,
        delivery: Delivery::Post {
            floor,
            weight: 0.25,
        },
    }
}

/// With `#[serde(flatten)]`, serde passes a struct as a map.
#[derive(Serialize)]
struct Flattened {
    gift: Option<bool>,
    #[serde(flatten)]
    order: Order,
}

type Map = HashMap<String, Option<u32>>;

macro_rules! functions {
    ($($function:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[idempotent(name = "attribute", store = STORE, key = key, scope = "alice", skip(ending),
                     retry_if = Failure::is_declined, lease = lease(ending), max_wait = Duration::ZERO)]
        fn $function(key: &str, ending: &str, $($argument: $type),*) -> Result<Receipt, Failure> {
            let _ = ($($argument,)*);
            body::run(ending)
        }
    )*};
}

functions! {
    scalars(cents: u32, to: &str, rate: f64, is_urgent: bool);
    optional(memo: Option<&str>, cents: u32, tip: Option<u32>);
    structure(order: &Order);
    flattened(order: &Flattened);
    maps(hashed: &Map, sorted: &BTreeMap<u32, Order>);
    sets(hashed: &HashSet<u32>, sorted: &BTreeSet<u32>);
    large(text: &str, numbers: &[u32]);
}

#[idempotent(name = "async", store = STORE, key = key, skip(ending), retain = forever,
             retry_if = Failure::is_declined, lease = lease(ending), max_wait = Duration::ZERO)]
async fn in_task(cents: u32, key: &str, ending: &str) -> Result<Receipt, Failure> {
    let _ = cents;
    body::run(ending)
}

#[idempotent(name = "withdraw", store = STORE, tickets = tickets(1), key = ticket, scope = "alice",
             skip(ending), retry_if = Failure::is_declined)]
fn withdraw(ticket: &str, cents: u32, ending: &str) -> Result<Receipt, Failure> {
    let _ = cents;
    body::run(ending)
}

pub fn tickets(seconds: u64) -> Tickets {
    Tickets::new(
        ["a secret for the upgrade tests"],
        Duration::from_secs(seconds),
    )
    .unwrap()
}

pub fn issue_ticket(seconds: u64) -> String {
    tickets(seconds).issue("alice").unwrap()
}

pub fn call(shape: &str, key: &str, number: u32, ending: &str) -> String {
    let numbers = || (0..20).map(|n| n * 100 + number);
    let map = || -> Map {
        numbers()
            .map(|n| (n.to_string(), (n > 500).then_some(n)))
            .collect()
    };
    // The difference comes last, so all of it must have been hashed.
    let text = || "0123456789abcdef".repeat(3 << 16) + &number.to_string();
    let call = || {
        let call = Call::new(&STORE, "by-hand", key).lease(lease(ending));
        call.max_wait(Duration::ZERO)
    };
    let run = |call: Call| call.run(Failure::is_declined, || body::run(ending));
    let result = match shape {
        "scalars" => scalars(key, ending, number, "bob", 0.1, true),
        "none-argument" => optional(key, ending, None, number, None),
        "struct" => structure(key, ending, &order(number, Some("spring"))),
        "none-field" => structure(key, ending, &order(number, None)),
        "flattened" => flattened(
            key,
            ending,
            &Flattened {
                gift: None,
                order: order(number, None),
            },
        ),
        "map" => maps(
            key,
            ending,
            &map(),
            &[(300, order(1, None)), (2, order(2, None))].into(),
        ),
        "set" => sets(key, ending, &numbers().collect(), &numbers().collect()),
        "large" => large(key, ending, &text(), &Vec::from_iter(0..50_000)),
        "async" => block_on(in_task(number, key, ending)),
        "ticket" => withdraw(key, number, ending),
        "hand-bare" => run(call()),
        "hand-scalar" => run(call().scope("alice").arguments(&number)),
        "hand-tuple" => run(call().arguments(&(number, None::<u8>, "bob"))),
        "hand-struct" => run(call().arguments(&order(number, Some("spring")))),
        "hand-none-field" => run(call().arguments(&order(number, None))),
        "hand-map" => run(call().arguments(&map())),
        "hand-set" => run(call().arguments(&numbers().collect::<HashSet<_>>())),
        "hand-large" => run(call().arguments(&text())),
        "hand-large-map" => run(call().arguments(&HashMap::from([(1, text()), (2, "tea".into())]))),
        "hand-rerun" => run(call().arguments(&order(number, None)).rerun_unknown()),
        "hand-ticket" => run(call()
            .scope("alice")
            .arguments(&number)
            .tickets(&tickets(1))),
        _ => panic!("no such shape: {shape}"),
    };
    describe(result.map(Receipt::summary))
}
