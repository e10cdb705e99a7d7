//! Memory stays flat while keys, tags, threads and caches come and go. `scripts/soak` runs it.
#![cfg(feature = "test-util")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs};

use memo_core::memoize;
use memo_core::test_util::Sandbox;

use traffic::{CAPACITY, caches, call_function, give_up, on_threads, use_cache};

#[path = "stress/traffic.rs"]
mod traffic;

const PERIODS: u32 = 20;
const STEPS_PER_WAVE: u64 = 24_000;
/// On the real clock, a machine that got faster would have more entries that had yet to expire.
const TIME_PER_STEP: Duration = Duration::from_micros(1);
/// How much higher the last quarter may be than the second. The first is for warming up.
const TOLERANCE: f64 = 1.1;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counter;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counter = Counter;

/// Where the system tells. It includes what the allocator keeps back, so it is shown and not judged.
fn resident_memory() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    Some(line?.trim().to_owned())
}

#[memoize(handle, capacity = 100, tags = [key])]
fn source(key: u64) -> u64 {
    key
}

#[memoize(capacity = 500, tags = ["every result"])]
fn dependent(key: u64) -> u64 {
    source(0) + source(key) + source(key / 2)
}

fn follow_links(key: u64, choice: u8) {
    match choice {
        0..16 => memo_core::invalidate_tag(key).unwrap(),
        16..32 => _ = source::invalidate(key),
        _ => assert_eq!(dependent(key), key + key / 2),
    }
}

fn median(mut samples: Vec<usize>) -> usize {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

#[test]
#[ignore = "takes ten minutes; run scripts/soak"]
fn memory_is_flat() {
    // Small enough to be reached in the first minute.
    memo_core::set_recursion_budget(512 << 10, 256 << 10);
    let seconds = env::var("MEMO_SOAK_SECONDS").map_or(Ok(600), |seconds| seconds.parse());
    let length = Duration::from_secs(seconds.expect("the length is a whole number of seconds"));
    let (sandbox, caches) = (Sandbox::new(), caches());
    let (mut waves, mut threads) = (0, 0);
    // New threads, on keys of which half are new. The heap is measured once they have exited.
    let mut run_wave = || {
        let crowd = [2, 4, 8, 80][waves as usize % 4];
        let first = waves * 2 * CAPACITY as u64;
        let keys = first..first + 4 * CAPACITY as u64;
        on_threads(crowd, waves, |random| {
            for _ in 0..STEPS_PER_WAVE / crowd {
                let cache = &caches[random.usize(..caches.len())];
                sandbox.advance(TIME_PER_STEP);
                sandbox.run(|| match random.u8(..32) {
                    0 => give_up(cache, random, &keys),
                    1..8 => call_function(random, &keys),
                    8..10 => follow_links(random.u64(keys.clone()), random.u8(..)),
                    _ => _ = use_cache(cache, random, &keys),
                });
            }
        });
        (waves, threads) = (waves + 1, threads + crowd);
        (HEAP_BYTES.load(Relaxed), waves * STEPS_PER_WAVE, threads)
    };

    println!("seconds  operations   threads  median heap     resident");
    let start = Instant::now();
    let mut medians = Vec::new();
    for period in 1..=PERIODS {
        let mut samples = Vec::new();
        let (operations, threads) = loop {
            let (heap, operations, threads) = run_wave();
            samples.push(heap);
            if start.elapsed() >= length * period / PERIODS {
                break (operations, threads);
            }
        };
        let heap = median(samples);
        medians.push(heap);
        println!(
            "{:>7} {operations:>11} {threads:>9} {:>9} kB {:>12}",
            start.elapsed().as_secs(),
            heap / 1024,
            resident_memory().unwrap_or_default(),
        );
    }

    let quarter = |number| {
        median(
            medians
                .chunks(medians.len() / 4)
                .nth(number)
                .unwrap()
                .into(),
        )
    };
    let growth = quarter(3) as f64 / quarter(1) as f64;
    println!("the last quarter's heap is {growth:.3} times the second's");
    assert!(growth <= TOLERANCE, "memory is not flat");
}
