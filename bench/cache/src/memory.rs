//! Bytes on the heap, as the allocator is asked for them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use memo_core::{Cache, memoize};

/// Off while anything is timed, since all threads would share the counter.
static COUNTING: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);

struct Counter;

fn count(bytes: isize) {
    if COUNTING.load(Relaxed) {
        BYTES.fetch_add(bytes, Relaxed);
    }
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counter = Counter;

/// What `make` returns, and the bytes that it left allocated.
fn measure<T>(make: impl FnOnce() -> T) -> (T, f64) {
    BYTES.store(0, Relaxed);
    COUNTING.store(true, Relaxed);
    let made = make();
    COUNTING.store(false, Relaxed);
    (made, BYTES.load(Relaxed) as f64)
}

/// What a result takes for each key that it reads, when it has the key to itself and when all share it.
fn bytes_per_link() -> [f64; 2] {
    let per_result = |reads: u64, stride: u64| {
        let (sources, results) = (Cache::<u64, u64>::new(1), Cache::new(1000));
        let read = |key: u64| {
            (0..reads)
                .filter_map(|id| sources.get(&(key * stride + id)))
                .count()
        };
        measure(|| (0..1000).for_each(|key| _ = results.get_or_insert_with(&key, || read(key)))).1
            / 1000.0
    };
    println!(
        "A result with one link takes {:.0} bytes more.",
        per_result(1, 1) - per_result(0, 1)
    );
    [100, 0].map(|stride| (per_result(100, stride) - per_result(0, stride)) / 100.0)
}

#[memoize]
fn once<const WHICH: u64>(key: u64) -> u64 {
    key + WHICH
}

pub fn report() {
    println!("\n### Memory\n");
    let (first, second) = (measure(|| once::<1>(1)).1, measure(|| once::<2>(1)).1);
    println!("A function called once holds {second} bytes; the first in a process, {first}.\n");
    let [own, shared] = bytes_per_link();
    println!(
        "Each of 100 links takes {own:.0} bytes, or {shared:.0} to a key that others read too.\n"
    );
    println!(
        "| `u64 -> u64` entries | memo, bytes each | quick_cache, bytes each |\n|---|--:|--:|"
    );
    for capacity in [1000, 1_000_000] {
        for (state, keys) in [
            ("just full", capacity as u64),
            ("after 10 times as many keys", capacity as u64 * 10),
        ] {
            let (ours, our_bytes) = measure(|| {
                let cache = Cache::new(capacity);
                (0..keys).for_each(|key| _ = cache.get_or_insert_with(&key, || key));
                cache
            });
            let (theirs, their_bytes) = measure(|| {
                let cache = quick_cache::sync::Cache::new(capacity);
                (0..keys).for_each(|key| cache.insert(key, key));
                cache
            });
            println!(
                "| {capacity}, {state} | {:.1} | {:.1} |",
                our_bytes / ours.len() as f64,
                their_bytes / theirs.len() as f64
            );
        }
    }
}
