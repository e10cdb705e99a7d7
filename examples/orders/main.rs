//! A food order, its shipping instruction and its idempotency record commit in one transaction.
//!
//! `cargo run --example orders --features sqlite [-- --store sqlite://PATH]`, or with
//! `--features sqlite,postgres -- --store postgres://...`

#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;
#[path = "../support/mod.rs"]
mod support;

use clap::Parser;
use support::Failure;

#[derive(Clone, Copy, serde::Serialize)]
struct Request<'a> {
    customer: &'a str,
    id: &'a str,
    meal: &'a str,
    address: &'a str,
}

trait Shop {
    /// Gives the order's number.
    async fn order(&mut self, request: Request<'_>) -> Result<i64, Failure>;
    /// How many orders and shipping instructions there are.
    async fn rows(&mut self) -> Result<(i64, i64), Failure>;
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let setting = support::StoreOption::parse().open();
    let store = setting.store.clone();
    if let Some(file) = setting.store.sqlite_file() {
        return story(sqlite::open(store, file)?).await;
    }
    let (scheme, _) = setting.url.split_once("://").unwrap_or_default();
    match scheme.to_lowercase().as_str() {
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => story(postgres::open(store, &setting.url).await?).await,
        _ => Err("a transaction needs a sqlite:// or postgres:// store".into()),
    }
}

async fn story(mut shop: impl Shop) -> Result<(), Failure> {
    let (id, next_id) = (support::new_id("request"), support::new_id("request"));
    let ramen = Request {
        customer: "customer-1",
        id: &id,
        meal: "ramen",
        address: "1 Main Street",
    };
    let steps = [
        (
            "Shipping fails: no address",
            Request {
                address: "",
                ..ramen
            },
            0,
        ),
        ("The corrected request", ramen, 1),
        ("A retry of it", ramen, 0),
        (
            "The same meal under a new id",
            Request {
                id: &next_id,
                ..ramen
            },
            1,
        ),
        (
            "Another customer, same id",
            Request {
                customer: "customer-2",
                ..ramen
            },
            1,
        ),
    ];
    for (step, request, new_rows) in steps {
        let (orders, shipments) = shop.rows().await?;
        match shop.order(request).await {
            Ok(number) => println!("{step}: order {number}"),
            Err(error) => println!("{step}: {error}"),
        }
        let rows = shop.rows().await?;
        println!("  orders: {}, shipping instructions: {}", rows.0, rows.1);
        assert_eq!(rows, (orders + new_rows, shipments + new_rows));
    }
    Ok(())
}
