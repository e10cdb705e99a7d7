//! Fees behind a slow source that has an outage: expiry, a stale value, an edit, and the statistics.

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

    println!("\n{}", memo_core::caches());
}
