//! Fees behind a slow source that has an outage: expiry, a stale value, an edit and what it recomputes,
//! and the statistics.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::Duration;

use memo_core::memoize;

struct Database {
    fees: HashMap<u64, f64>,
    is_down: bool,
}

#[memoize(handle, skip(database), ttl = "1s", stale_if_error = "1m")]
fn get_fee(database: &Database, product_id: u64) -> Result<f64, String> {
    sleep(Duration::from_millis(200));
    if database.is_down {
        return Err("the database is down".into());
    }
    database
        .fees
        .get(&product_id)
        .copied()
        .ok_or_else(|| format!("no product {product_id}"))
}

// Neither of these two is ever invalidated by name: they follow the fees that they read.
#[memoize(skip(database))]
fn cal_fee(database: &Database, product_id: u64, amount: f64) -> Result<f64, String> {
    println!("  computing cal_fee({product_id}, {amount})");
    Ok(amount * get_fee(database, product_id)?)
}

#[memoize(skip(database))]
fn order_fee(database: &Database, order: &[(u64, f64)]) -> Result<f64, String> {
    println!("  computing order_fee({order:?})");
    (order.iter())
        .map(|&(product_id, amount)| cal_fee(database, product_id, amount))
        .sum()
}

fn edit_fee(database: &mut Database, product_id: u64, fee: f64) {
    database.fees.insert(product_id, fee);
    get_fee::invalidate(product_id);
}

fn show(event: &str, database: &Database, product_id: u64) {
    match get_fee::with_status(database, product_id) {
        (Ok(fee), status) => println!("{event:<32} product {product_id}: {fee} ({status:?})"),
        (Err(error), _) => println!("{event:<32} product {product_id}: {error}"),
    }
}

fn show_orders(event: &str, database: &Database) {
    println!("\n{event}");
    for order in [&[(100, 1000.0), (200, 500.0)][..], &[(200, 50.0)]] {
        match order_fee(database, order) {
            Ok(fee) => println!("  {order:?} costs {fee}"),
            Err(error) => println!("  {order:?}: {error}"),
        }
    }
}

fn main() {
    let mut database = Database {
        fees: HashMap::from([(100, 0.1), (200, 0.2)]),
        is_down: false,
    };
    show("first call", &database, 100);
    show("second call", &database, 100);

    sleep(Duration::from_secs(1));
    database.is_down = true;
    show("expired, during an outage", &database, 100);
    show("never read, during the outage", &database, 200);

    database.is_down = false;
    show("after the outage", &database, 100);

    edit_fee(&mut database, 100, 0.15);
    show("after an edit", &database, 100);
    show("once more", &database, 100);

    show_orders("two orders", &database);
    show_orders("the same again", &database);
    edit_fee(&mut database, 100, 0.25);
    show_orders("after an edit of product 100 alone", &database);

    println!("\n{}", memo_core::caches());
}
