//! The default bound never makes a recursion repeat work, and frames are small.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use futures_lite::future::{block_on, yield_now};
use memo_core::{Cache, Policy, Status, memoize};

use crate::support::{Runs, finishes};

/// The number of paths through a grid, where `paths` gives that for a smaller one.
fn grid(x: u32, y: u32, paths: impl Fn(u32, u32) -> u64) -> u64 {
    if x == 0 || y == 0 {
        1
    } else {
        paths(x - 1, y).wrapping_add(paths(x, y - 1))
    }
}

/// The states that `grid(side, side)` reaches.
const fn states(side: u64) -> u64 {
    (side + 1) * (side + 1) - 1
}

fn weight(item: usize) -> u32 {
    item as u32 * 37 % 89 + 3
}

#[test]
fn a_million_states_run_once_each_and_stay_for_the_next_call() {
    static RUNS: Runs = Runs::new();
    #[memoize(name = "knapsack")]
    fn best(items: usize, room: u32) -> u32 {
        RUNS.tick();
        let Some(item) = items.checked_sub(1) else {
            return 0;
        };
        let with = room
            .checked_sub(weight(item))
            .map(|left| best(item, left) + item as u32 % 50);
        best(item, room).max(with.unwrap_or(0))
    }
    let (items, room) = (280, 5000);
    let (mut reached, mut distinct) = (vec![false; room + 1], 1);
    reached[room] = true;
    for item in (0..items).rev() {
        for left in weight(item) as usize..=room {
            reached[left - weight(item) as usize] |= reached[left];
        }
        distinct += reached.iter().filter(|reached| **reached).count();
    }

    let answer = best(items, room as u32);
    assert!(distinct > 1_000_000);
    assert_eq!((best(items, room as u32), RUNS.get()), (answer, distinct));
    assert_eq!(
        memo_core::caches().find("knapsack").unwrap().len(),
        distinct
    );
}

#[test]
fn other_callers_do_not_evict_what_a_recursion_needs() {
    static RUNS: Runs = Runs::new();
    static DONE: AtomicBool = AtomicBool::new(false);
    #[memoize(handle)]
    fn paths(id: u32, x: u32, y: u32) -> u64 {
        if id == 0 {
            RUNS.tick();
        }
        grid(x, y, |x, y| paths(id, x, y))
    }
    let others = thread::spawn(|| {
        (1..)
            .take_while(|_| !DONE.load(SeqCst))
            .for_each(|id| _ = paths(id, id % 9, 8))
    });
    paths(0, 250, 250);
    DONE.store(true, SeqCst);
    others.join().unwrap();
    assert_eq!(RUNS.get() as u64, states(250));
}

#[test]
fn mutual_async_parallel_and_thread_local_recursions_get_room_too() {
    #[memoize(handle)]
    fn ping(x: u32, y: u32) -> u64 {
        grid(x, y, pong)
    }
    #[memoize(handle)]
    fn pong(x: u32, y: u32) -> u64 {
        grid(x, y, ping)
    }
    #[memoize(handle)]
    async fn later(x: u32, y: u32) -> u64 {
        if x == 0 || y == 0 {
            yield_now().await;
            return 1;
        }
        Box::pin(later(x - 1, y))
            .await
            .wrapping_add(Box::pin(later(x, y - 1)).await)
    }
    #[memoize(handle)]
    fn forked(depth: u32, x: u32, y: u32) -> u64 {
        if depth == 0 {
            return grid(x, y, |x, y| forked(0, x, y));
        }
        let (a, b) = rayon::join(|| forked(0, x, y), || forked(0, x - 1, y));
        a.wrapping_add(b).wrapping_add(forked(0, x / 2, y))
    }
    #[memoize(handle, thread_local)]
    fn local(x: u32, y: u32) -> u64 {
        grid(x, y, local)
    }

    let expected = ping(200, 200);
    assert_eq!([block_on(later(200, 200)), local(200, 200)], [expected; 2]);
    rayon::ThreadPoolBuilder::new()
        .num_threads(2)
        .build()
        .unwrap()
        .install(|| forked(1, 200, 200));
    assert_eq!(ping::stats().misses + pong::stats().misses, states(200));
    assert_eq!(
        [later::stats().misses, local::stats().misses],
        [states(200); 2]
    );
    assert!(forked::stats().misses < states(200) + states(200) / 10);
    assert_eq!(
        [ping::len() + pong::len(), later::len(), local::len()],
        [states(200) as usize; 3]
    );
}

#[test]
fn a_recursions_states_outlast_a_panic_and_can_be_invalidated() {
    #[memoize(handle)]
    fn paths(x: u32, y: u32) -> u64 {
        let result = grid(x, y, paths);
        if (x, y) == (150, 150) {
            std::panic::resume_unwind(Box::new("as planned"));
        }
        result
    }
    let panic = catch_unwind(|| paths(150, 150)).unwrap_err();
    assert_eq!(
        (panic.downcast_ref(), paths::len()),
        (Some(&"as planned"), states(150) as usize - 1)
    );
    assert_eq!(paths::invalidate_if(|key, _| key.0 == 7), 151);
    assert_eq!(paths::with_status(8, 8), (12_870, Status::Computed));
    assert!(paths::invalidate(3, 3));
    assert_eq!(paths::peek(4, 4), None);
}

#[test]
fn a_small_recursion_keeps_all_its_entries() {
    #[memoize(handle)]
    fn paths(x: u32, y: u32) -> u64 {
        grid(x, y, paths)
    }
    paths(90, 90);
    assert_eq!(
        (paths::len() as u64, paths::stats().evictions),
        (states(90), 0)
    );
}

#[test]
fn a_stated_bound_is_exact_in_mid_recursion() {
    #[memoize(handle, capacity = 500)]
    fn paths(x: u32, y: u32) -> u64 {
        assert!(paths::len() <= 500);
        grid(x, y, paths)
    }
    assert_eq!(finishes(|| paths(30, 30)), 118_264_581_564_861_424);
}

#[test]
fn a_table_larger_than_a_full_cache_runs_about_as_often_as_under_lru() {
    fn distance(cache: &Cache<(u32, u32), u32>, i: u32, j: u32) -> u32 {
        cache.get_or_insert_with(&(i, j), || {
            if i == 0 || j == 0 {
                return i + j;
            }
            let change = distance(cache, i - 1, j - 1) + u32::from(i * 7 % 5 != j * 3 % 5);
            change
                .min(distance(cache, i - 1, j) + 1)
                .min(distance(cache, i, j - 1) + 1)
        })
    }
    for capacity in [800, 2000, 5000] {
        let [ours, lru] = [Policy::Adaptive, Policy::Lru].map(|policy| {
            finishes(move || {
                let cache = Cache::builder().capacity(capacity).policy(policy).build();
                for n in (0..capacity as u32).cycle().take(capacity * 5) {
                    cache.get_or_insert_with(&(u32::MAX, n), || 0);
                }
                distance(&cache, 150, 150);
                cache.stats().misses - capacity as u64
            })
        });
        assert!(
            ours * 10 <= lru * 11,
            "{ours} runs against {lru} at capacity {capacity}"
        );
    }
}

#[test]
fn two_thousand_frames_fit_a_default_stack() {
    #[memoize]
    fn depth(n: u64) -> u64 {
        if n == 0 { 0 } else { depth(n - 1) + 1 }
    }
    #[memoize(handle, ttl = "1h")]
    fn with_options(n: usize, text: &str) -> Result<String, String> {
        if n == 0 {
            Ok(text.to_owned())
        } else {
            with_options(n - 1, text)
        }
    }
    #[memoize]
    async fn later(n: u64) -> u64 {
        if n == 0 {
            0
        } else {
            Box::pin(later(n - 1)).await + 1
        }
    }
    let thread = thread::Builder::new()
        .stack_size(2 << 20)
        .spawn(|| (depth(2000), block_on(later(2000)), with_options(2000, "a")));
    assert_eq!(
        thread.unwrap().join().unwrap(),
        (2000, 2000, Ok("a".into()))
    );
}
