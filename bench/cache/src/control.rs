//! How long other calls stall while a cache of a million entries is emptied.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use memo_core::memoize;

use memo_bench_support::race::median;

#[memoize(handle, unbounded)]
fn large(key: u64) -> String {
    key.to_string()
}

#[memoize]
fn other(key: u64) -> u64 {
    key
}

/// The time of `operation`, and of the slowest `call` made meanwhile, in milliseconds.
fn overlap(operation: fn(), call: fn(u64)) -> (f64, f64) {
    (0..1_000_000).for_each(|key| _ = large(key));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let caller = scope.spawn(|| {
            let time = |key: u64| {
                let start = Instant::now();
                call(key % 20_000);
                start.elapsed()
            };
            (0..)
                .take_while(|_| !done.load(Relaxed))
                .map(time)
                .max()
                .unwrap_or_default()
        });
        let start = Instant::now();
        operation();
        let elapsed = start.elapsed();
        done.store(true, Relaxed);
        (
            elapsed.as_secs_f64() * 1e3,
            caller.join().unwrap().as_secs_f64() * 1e3,
        )
    })
}

pub fn report() {
    println!("\n### Emptying a million entries\n");
    println!(
        "| operation | takes, ms | slowest call to another function, ms | to the same function, ms |\n|---|--:|--:|--:|"
    );
    let operations: [(&str, fn()); 3] = [
        ("none (sleeps)", || thread::sleep(Duration::from_millis(30))),
        ("`clear`", large::clear),
        ("`invalidate_if`", || _ = large::invalidate_if(|_, _| true)),
    ];
    for (name, operation) in operations {
        let calls: [fn(u64); 2] = [|key| _ = other(key), |key| _ = large(key)];
        let [(takes, to_other), (_, to_same)] = calls.map(|call| {
            let (times, stalls) = (0..5).map(|_| overlap(operation, call)).unzip();
            (median(times), median(stalls))
        });
        println!("| {name} | {takes:.0} | {to_other:.2} | {to_same:.2} |");
    }
}
