//! A hundred tasks ask for two exchange rates, and two requests go out. Any runtime will do.

use std::time::{Duration, Instant};

use memo_core::memoize;
use tokio::task::JoinSet;

/// Stands for a slow HTTP request.
#[memoize]
async fn exchange_rate(currency: &str) -> f64 {
    println!("requesting {currency} ...");
    tokio::time::sleep(Duration::from_millis(500)).await;
    if currency == "EUR" { 1.25 } else { 0.75 }
}

#[tokio::main]
async fn main() {
    let start = Instant::now();
    let mut payments = JoinSet::new();
    for currency in ["EUR", "CAD"].repeat(50) {
        payments.spawn(async move { 10.0 * exchange_rate(currency).await });
    }
    let total: f64 = payments.join_all().await.iter().sum();
    println!("100 payments come to ${total} in {:.1?}", start.elapsed());
}
