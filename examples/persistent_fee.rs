//! Run it twice: the second run reads nothing.
//!
//! `cargo run --features sqlite --example persistent_fee [-- --clear]`

use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use memo_core::memoize;

#[derive(Parser)]
#[command(about = None, long_about = None)]
struct Options {
    /// Forget the stored fees first
    #[arg(long)]
    clear: bool,
}

/// Stands for a slow database read.
#[memoize(persist, ttl = "1h", handle)]
fn get_fee(product_id: u64) -> f64 {
    println!("reading the fee of product {product_id} ...");
    thread::sleep(Duration::from_secs(1));
    0.1
}

fn main() {
    if Options::parse().clear
        && let Err(error) = get_fee::clear()
    {
        eprintln!("{error}");
        std::process::exit(1);
    }
    for product_id in [100, 200] {
        let start = Instant::now();
        let fee = 1000.0 * get_fee(product_id);
        println!("product {product_id}: {fee} in {:.1?}", start.elapsed());
    }
}
