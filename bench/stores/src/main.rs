//! `cargo run --release --ignore-rust-version -- [NAME]...`
//!
//! The names are `memory`, `postgres`, `redis`, `sqlite`, `scale`, `layer`, `bodies`, `wide`,
//! `load` and `job`. The last three and `scale` can be kept to one store, as in `load-redis`.
//!
//! Contenders take turns in each round, and each figure is the median of the rounds.

mod bodies;
mod by_hand;
mod job;
mod layer;
mod load;
mod memory;
mod scale;
mod servers;
mod sqlite;
mod wide;

use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::Store;

const CENTS: u64 = 2500;

#[idempotent(name = "pay", store = store, key = id, retry_if = |_| false)]
fn pay(store: &Store, id: &str, cents: u64) -> Result<u64, Error> {
    Ok(cents)
}

#[idempotent(name = "pay", store = store, key = id, retry_if = |_| false)]
async fn pay_async(store: &Store, id: &str, cents: u64) -> Result<u64, Error> {
    Ok(cents)
}

/// Random, and as long as a UUID.
fn new_keys(count: usize) -> Vec<String> {
    let random = RandomState::new();
    let key = |n: usize| format!("{:016x}-{:019x}", random.hash_one(n), random.hash_one(!n));
    (0..count).map(key).collect()
}

/// Nanoseconds per key for first calls, then for replays.
type Timing = [f64; 2];
type Contender<'a> = (&'a str, &'a mut dyn FnMut(&[String]) -> Timing);

fn time_twice(keys: &[String], mut call_each: impl FnMut()) -> Timing {
    [(); 2].map(|()| {
        let start = Instant::now();
        call_each();
        start.elapsed().as_nanos() as f64 / keys.len() as f64
    })
}

/// Prints each contender's times, and its speed as a multiple of the first contender's.
fn compare(
    title: &str,
    rounds: usize,
    keys: usize,
    contenders: &mut [Contender<'_>],
) -> Vec<Timing> {
    let mut timings = vec![Vec::new(); contenders.len()];
    for round in 0..=rounds {
        // Shuffled, so that nobody always inherits the heap that one rival leaves behind.
        let (mut order, random) = (Vec::from_iter(0..contenders.len()), RandomState::new());
        order.sort_by_key(|index| random.hash_one(index));
        for index in order {
            let timing = contenders[index].1(&new_keys(keys));
            // The first round only warms up.
            timings[index].extend((round > 0).then_some(timing));
        }
    }
    let median = |index: usize, phase: usize| {
        let mut times: Vec<f64> = timings[index].iter().map(|t| t[phase]).collect();
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    };
    println!("\n{title:<44} {:>18} {:>18}", "first call", "replay");
    for (index, (name, _)) in contenders.iter().enumerate() {
        print!("  {name:<42}");
        for phase in 0..2 {
            let time = median(index, phase);
            print!(" {time:>8.0} ns {:>5.2}x", median(0, phase) / time);
        }
        println!();
    }
    (0..contenders.len())
        .map(|index| [0, 1].map(|phase| median(index, phase)))
        .collect()
}

fn on_threads(threads: usize, keys: &[String], call: impl Fn(&str) + Sync) -> Timing {
    time_twice(keys, || {
        std::thread::scope(|scope| {
            for share in keys.chunks(keys.len().div_ceil(threads)) {
                scope.spawn(|| share.iter().for_each(|key| call(key)));
            }
        });
    })
}

/// Gives each task one of `states` and a share of the keys; a task hands its state back.
fn on_tasks<S: Send + 'static, F: Future<Output = S> + Send + 'static>(
    runtime: &tokio::runtime::Runtime,
    states: &mut Vec<S>,
    keys: &[String],
    task: impl Fn(S, Vec<String>) -> F,
) -> Timing {
    time_twice(keys, || {
        let shares = keys.chunks(keys.len() / states.len());
        let tasks = states.drain(..).zip(shares);
        let tasks = tasks.map(|(state, share)| runtime.spawn(task(state, share.to_vec())));
        for task in tasks.collect::<Vec<_>>() {
            states.push(runtime.block_on(task).unwrap());
        }
    })
}

async fn pay_each(store: Store, keys: Vec<String>) -> Store {
    for key in keys {
        assert_eq!(pay_async(&store, &key, CENTS).await, Ok(CENTS));
    }
    store
}

fn pay_on_threads(threads: usize, store: &Store, keys: &[String]) -> Timing {
    on_threads(threads, keys, |key| {
        assert_eq!(pay(store, key, CENTS), Ok(CENTS))
    })
}

fn resident_mib() -> f64 {
    memory_stats::memory_stats().unwrap().physical_mem as f64 / f64::from(1 << 20)
}

fn main() {
    let mut names: Vec<String> = std::env::args().skip(1).collect();
    if let [role, url, ledger] = &names[..]
        && role == load::SERVER_ROLE
    {
        return load::serve(url, ledger);
    }
    if names.is_empty() {
        let all = [
            "memory", "postgres", "redis", "sqlite", "scale", "layer", "bodies", "wide", "load",
            "job",
        ];
        names = all.map(String::from).into();
    }
    const STORES: [&str; 4] = ["memory", "sqlite", "postgres", "redis"];
    for name in &names {
        let (name, store) = name.split_once('-').unwrap_or((name, ""));
        let on_each = |stores: &[&str], run: fn(&str)| match store {
            "" => stores.iter().copied().for_each(run),
            _ => run(store),
        };
        match name {
            "memory" => memory::run(),
            "postgres" => servers::postgres(),
            "redis" => servers::redis(),
            "sqlite" => sqlite::run(),
            "layer" => layer::run(),
            "bodies" => bodies::run(),
            "scale" => on_each(&STORES, scale::run),
            "wide" => on_each(&STORES, wide::run),
            "load" => on_each(&STORES[1..], load::run),
            "job" => on_each(&STORES[1..], job::run),
            other => panic!("no benchmark is called {other:?}"),
        }
    }
}
