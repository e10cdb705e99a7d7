//! Functions whose results persist under a version that both builds give.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use futures_lite::future::block_on;
use memo_core::memoize;
use serde::{Deserialize, Serialize};

use crate::body::{Receipt, count_run};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Query {
    product: u32,
    region: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct WithFee {
    by: String,
    fee: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct WithCharge {
    by: String,
    charge: Option<u32>,
}

fn compute(_: impl Sized) -> Receipt {
    count_run();
    Receipt::by(crate::name())
}

#[memoize(persist = crate::url(), version = 1, name = "scalars", handle)]
fn scalars(product: u32, currency: &str) -> Receipt {
    compute((product, currency))
}

#[memoize(persist = crate::url(), version = 1, name = "cleared", handle)]
fn cleared(product: u32) -> Receipt {
    compute(product)
}

#[memoize(persist = crate::url(), version = "2027.1", name = "struct", ttl = "1h")]
async fn structure(query: Query) -> Receipt {
    compute(query)
}

#[memoize(persist = crate::url(), version = 1, name = "unordered")]
fn unordered(map: &HashMap<u32, Option<u32>>, set: HashSet<u32>) -> Receipt {
    compute((map, set))
}

#[memoize(persist = crate::url(), version = 1, name = "generic")]
fn generic<const SIZE: usize>(product: u32) -> Receipt {
    compute(product)
}

#[memoize(persist = crate::url(), version = 1, name = "path")]
fn path(path: &Path) -> Receipt {
    compute(path)
}

#[memoize(persist = crate::url(), version = 1, name = "renamed")]
fn before_renaming(product: u32) -> WithFee {
    count_run();
    WithFee {
        by: crate::name(),
        fee: Some(product),
    }
}

#[memoize(persist = crate::url(), version = 1, name = "renamed")]
fn after_renaming(product: u32) -> WithCharge {
    count_run();
    WithCharge {
        by: crate::name(),
        charge: Some(product),
    }
}

pub fn obey(order: &[&str]) -> String {
    let [verb, number] = *order else {
        panic!("no such order: {order:?}")
    };
    let product: u32 = number.parse().unwrap();
    let numbers = || (0..5).map(|n| n * 100 + product);
    match verb {
        "scalars" => scalars(product, "EUR").summary(),
        "cleared" => cleared(product).summary(),
        "struct" => block_on(structure(Query {
            product,
            region: None,
        }))
        .summary(),
        "unordered" => {
            unordered(&numbers().map(|n| (n, None)).collect(), numbers().collect()).summary()
        }
        "generic" => generic::<4>(product).summary(),
        "path" => path(Path::new(&format!("{product}.toml/"))).summary(),
        "path-without-slash" => path(Path::new(&format!("{product}.toml"))).summary(),
        "before-renaming" => format!("{:?}", before_renaming(product)),
        "after-renaming" => format!("{:?}", after_renaming(product)),
        "invalidate" => scalars::invalidate(product, "EUR")
            .map(|_| "done")
            .unwrap()
            .into(),
        "insert" => {
            let receipt = Receipt::by("hand".into());
            scalars::insert(product, "EUR", receipt)
                .map(|()| "done")
                .unwrap()
                .into()
        }
        "clear" => cleared::clear().map(|()| "done").unwrap().into(),
        _ => panic!("no such order: {order:?}"),
    }
}
