//! Six checkouts at once, in two zip codes: each rate is looked up once, and the others wait for it.

use std::thread;
use std::time::{Duration, Instant};

use memo_core::memoize;

struct Item {
    cents: u64,
    taxable: bool,
}

/// Stands for a slow tax service. The rate is in hundredths of a percent.
#[memoize]
fn tax_rate(zip_code: &str) -> Result<u64, String> {
    println!("looking up the rate for {zip_code} ...");
    thread::sleep(Duration::from_millis(500));
    match zip_code {
        "10001" => Ok(888),
        "94103" => Ok(863),
        _ => Err(format!("no rate is known for {zip_code}")),
    }
}

fn tax(items: &[Item], zip_code: &str) -> Result<u64, String> {
    let taxable: u64 = items
        .iter()
        .filter(|item| item.taxable)
        .map(|item| item.cents)
        .sum();
    Ok((taxable * tax_rate(zip_code)? + 5_000) / 10_000)
}

fn main() {
    let start = Instant::now();
    thread::scope(|scope| {
        for (order, zip_code) in (1..=6).zip(["10001", "94103"].into_iter().cycle()) {
            scope.spawn(move || {
                let items = [
                    Item {
                        cents: order * 1_000,
                        taxable: true,
                    },
                    Item {
                        cents: 350,
                        taxable: false,
                    },
                ];
                match tax(&items, zip_code) {
                    Ok(cents) => println!(
                        "order {order} to {zip_code}: tax ${}.{:02}",
                        cents / 100,
                        cents % 100
                    ),
                    Err(error) => println!("order {order}: {error}"),
                }
            });
        }
    });
    println!(
        "all done in {:.1?}\n\n{}",
        start.elapsed(),
        memo_core::caches()
    );
}
