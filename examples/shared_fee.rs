//! Four processes want one fee. One reads it, and when it changes they all hear.
//!
//! `cargo run --features sqlite --example shared_fee`, or with `--features redis,sqlite` and
//! `-- --store redis://localhost`.

mod support;

use std::process::{self, Command};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use clap::Parser;
use memo_core::memoize;
use memo_core::store::Store;

use support::{Failure, StoreOption, or_exit};

const PRODUCT: u64 = 100;
const NEW_FEE: f64 = 0.2;

static STORE: OnceLock<Store> = OnceLock::new();

#[derive(Parser)]
#[command(about = None, long_about = None)]
struct Options {
    #[command(flatten)]
    store: StoreOption,
    /// Be one of the four
    #[arg(long, hide = true)]
    worker: bool,
}

/// Stands for a slow database read.
#[memoize(persist = STORE, version = 1, ttl = "5m", handle)]
fn get_fee(product_id: u64) -> f64 {
    println!(
        "[{}] reading the fee of product {product_id} ...",
        process::id()
    );
    thread::sleep(Duration::from_secs(1));
    0.1
}

fn work() {
    let mut last = None;
    for _ in 0..500 {
        let (fee, status) = get_fee::with_status(PRODUCT);
        if last.replace(fee) != Some(fee) {
            println!("[{}] the fee is {fee} ({status:?})", process::id());
        }
        if fee == NEW_FEE {
            return;
        }
        thread::sleep(Duration::from_millis(20));
    }
    or_exit(Err("the new fee never came".into()))
}

fn lead(url: &str) -> Result<(), Failure> {
    if url.trim().to_lowercase().starts_with("memory:") {
        return Err("processes cannot share memory://".into());
    }
    get_fee::clear()?;
    let mut worker = Command::new(env::current_exe()?);
    worker.args(["--worker", "--store", url]);
    let workers = (0..4).map(|_| worker.spawn());
    let workers = workers.collect::<Result<Vec<_>, _>>()?;

    thread::sleep(Duration::from_secs(2));
    println!("changing the fee to {NEW_FEE}");
    get_fee::insert(PRODUCT, NEW_FEE)?;
    for mut worker in workers {
        if !worker.wait()?.success() {
            return Err("a worker failed".into());
        }
    }
    Ok(())
}

fn main() {
    let options = Options::parse();
    let setting = options.store.open();
    STORE.get_or_init(|| setting.store.clone());
    match options.worker {
        true => work(),
        false => or_exit(lead(&setting.url)),
    }
}
