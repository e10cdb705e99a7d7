//! What the cache asks of the allocator. The tests take turns, since they count for the process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use futures_lite::future::block_on;
use memo_core::{Cache, memoize};

static TURN: Mutex<()> = Mutex::new(());
static PROCESS_BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    /// This thread's allocations, and the bytes that it has not freed.
    static USED: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

struct Counter;

fn count(allocations: usize, bytes: isize) {
    PROCESS_BYTES.fetch_add(bytes, Relaxed);
    USED.set((USED.get().0 + allocations, USED.get().1 + bytes));
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counter {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counter = Counter;

/// The allocations that `work` makes on this thread, and the bytes that it leaves.
fn cost_of(work: impl FnOnce()) -> (usize, isize) {
    let before = USED.get();
    work();
    (USED.get().0 - before.0, USED.get().1 - before.1)
}

#[test]
fn a_hit_allocates_nothing() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Shop(String);
    impl Shop {
        #[memoize]
        fn borrowed(
            &self,
            a: &str,
            b: &[f64],
            c: &Path,
            d: Option<&str>,
            e: &[&str],
            f: Cow<'_, str>,
        ) -> usize {
            format!("{a}{b:?}{c:?}{d:?}{e:?}{f}").len()
        }
    }
    #[memoize(key = host.as_ref(), ttl = "1h", idle = "1h")]
    fn timed(host: impl AsRef<str>) -> usize {
        host.as_ref().len()
    }
    #[memoize(policy = lru, thread_local)]
    fn ordered(text: &str) -> usize {
        text.len()
    }
    #[memoize]
    async fn later(text: &str) -> usize {
        text.len()
    }

    let _turn = TURN.lock();
    let (shop, cache) = (Shop("shop".into()), Cache::new(4));
    let calls = || {
        assert_eq!(
            shop.borrowed("a", &[0.5], Path::new("c"), Some("d"), &["e"], "f".into()),
            24
        );
        assert_eq!([timed("a"), ordered("a"), block_on(later("a"))], [1; 3]);
        assert_eq!(
            (cache.get_or_insert_with("a", || 1), cache.get("a")),
            (1, Some(1))
        );
    };
    calls();
    // Fewer than it takes for a lock to drop its fences, which may start a thread, once.
    let (allocations, _) = cost_of(|| (0..100).for_each(|_| calls()));
    assert_eq!(allocations, 0);
}

#[test]
fn evicting_a_value_that_has_to_be_dropped_allocates_nothing() {
    let _turn = TURN.lock();
    let (cache, value) = (Cache::new(100), Arc::new(()));
    let fill = |keys: Range<u32>| keys.for_each(|key| cache.insert(key, value.clone()));
    fill(0..1000);
    let (allocations, _) = cost_of(|| fill(1000..2000));
    // The policy's arrays may still grow a little.
    assert!(allocations < 10, "{allocations}");
    assert_eq!(Arc::strong_count(&value), 101);
}

/// Features add to the size, and no bound is promised with them.
#[cfg(not(any(feature = "metrics", feature = "test-util")))]
#[test]
fn a_function_called_once_holds_under_two_kibibytes_whatever_its_capacity() {
    #[memoize(name = "bare")]
    fn bare<const WHICH: u8>(n: u64) -> u64 {
        n
    }
    #[memoize(name = "huge", capacity = usize::MAX)]
    fn huge(n: u64) -> u64 {
        n
    }
    let _turn = TURN.lock();
    bare::<0>(1);
    for function in [bare::<1>, huge] {
        let (_, bytes) = cost_of(|| _ = function(1));
        assert!(bytes < 2048, "{bytes}");
    }
}

#[test]
fn memory_comes_back_from_a_recursion_after_a_smaller_bound_and_a_clear() {
    #[memoize(handle)]
    fn paths(x: u32, y: u32) -> u64 {
        if x == 0 || y == 0 {
            1
        } else {
            paths(x - 1, y).wrapping_add(paths(x, y - 1))
        }
    }
    let _turn = TURN.lock();
    let (_, full) = cost_of(|| _ = paths(400, 400));
    let (_, shrunk) = cost_of(|| paths::set_capacity(100));
    let (_, cleared) = cost_of(paths::clear);
    // The shards are about to grow their indices, and how many have depends on the seed.
    assert!(full < 400 * 400 * 72, "{full}");
    assert!(
        full + shrunk < 100_000 && cleared < 0,
        "{full} {shrunk} {cleared}"
    );
}

#[test]
fn a_hundred_thousand_short_lived_threads_reuse_their_state() {
    #[memoize(handle)]
    fn depth(n: u8) -> u8 {
        n.checked_sub(1).map_or(0, |less| depth(less) + 1)
    }
    #[memoize(handle, thread_local)]
    fn local(n: u8) -> u8 {
        n.checked_sub(1).map_or(0, |less| local(less) + 1)
    }
    let run = |threads| {
        for _ in 0..threads {
            assert_eq!(thread::spawn(|| depth(3) + local(1)).join().unwrap(), 4);
        }
        PROCESS_BYTES.load(Relaxed)
    };
    let _turn = TURN.lock();
    let before = run(100);
    let growth = run(99_900) - before;
    assert!(growth < 50_000, "{growth} bytes more");
    assert_eq!(
        (depth::stats().hits, local::stats().misses),
        (99_999, 200_000)
    );
}
