//! Two fees for one product, and only one slow read.

use std::thread;
use std::time::{Duration, Instant};

use memo_core::memoize;

/// Stands for a slow database read.
#[memoize]
fn get_fee(product_id: u64) -> f64 {
    println!("reading the fee of product {product_id} ...");
    thread::sleep(Duration::from_secs(1));
    0.1
}

fn cal_fee(product_id: u64, amount: f64) -> f64 {
    amount * get_fee(product_id)
}

fn main() {
    for (product_id, amount) in [(100, 1000.0), (100, 2000.0)] {
        let start = Instant::now();
        let fee = cal_fee(product_id, amount);
        println!(
            "cal_fee({product_id}, {amount}) = {fee} in {:.1?}",
            start.elapsed()
        );
    }
}
