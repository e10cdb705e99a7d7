//! Invalidation, statistics and single flight while a recursion is running, from its own thread and
//! from another.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use memo_core::{Status, memoize};

use crate::support::Runs;

/// The states of `(SIDE, SIDE)`, which are more than the default bound.
const SIDE: u32 = 150;
const STATES: usize = 151 * 151 - 1;

thread_local! {
    /// Runs near the end of a recursion, when the state `(SIDE - 1, SIDE)` and all below it are done.
    static INTERRUPTION: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Runs `recursion`, and `action` within it: on the same thread, or on one that it waits for.
fn interrupt<T>(elsewhere: bool, recursion: impl FnOnce() -> T, action: fn()) -> T {
    INTERRUPTION.set(Some(match elsewhere {
        true => Box::new(move || thread::spawn(action).join().unwrap()),
        false => Box::new(action),
    }));
    let result = recursion();
    assert!(INTERRUPTION.take().is_none(), "it was not interrupted");
    result
}

/// The least value on the edges that `(x, y)` reaches.
fn least(x: u32, y: u32, edge: u32, below: impl Fn(u32, u32) -> u32) -> u32 {
    if x == 0 || y == 0 {
        return edge;
    }
    let left = below(x - 1, y);
    if (x, y) == (SIDE, SIDE)
        && let Some(action) = INTERRUPTION.take()
    {
        action();
    }
    left.min(below(x, y - 1))
}

#[test]
fn nothing_from_before_a_clear_or_an_invalidate_if_survives() {
    static SOURCE: AtomicU32 = AtomicU32::new(0);
    #[memoize(handle)]
    fn oldest(x: u32, y: u32) -> u32 {
        least(x, y, SOURCE.load(SeqCst), oldest)
    }
    let changes: [fn(); 2] = [
        || {
            SOURCE.fetch_add(1, SeqCst);
            oldest::clear();
        },
        || {
            let old = SOURCE.fetch_add(1, SeqCst);
            assert_eq!(
                oldest::invalidate_if(|_, version| *version == old),
                STATES - 151
            );
        },
    ];
    for (change, elsewhere) in changes
        .into_iter()
        .flat_map(|change| [(change, false), (change, true)])
    {
        oldest::clear();
        let old = SOURCE.load(SeqCst);
        assert_eq!(interrupt(elsewhere, || oldest(SIDE, SIDE), change), old);
        for (x, y) in [(SIDE, SIDE - 1), (SIDE - 1, SIDE), (3, 3), (SIDE, SIDE)] {
            assert_eq!(oldest(x, y), old + 1, "({x}, {y})");
        }
    }
}

#[test]
fn the_recursion_sees_a_change_to_one_key() {
    #[memoize(handle)]
    fn state(x: u32, y: u32) -> u32 {
        least(x, y, 9, state)
    }
    for elsewhere in [false, true] {
        state::clear();
        let insert = || state::insert(SIDE - 1, SIDE - 1, 2);
        assert_eq!(interrupt(elsewhere, || state(SIDE, SIDE), insert), 2);

        state::clear();
        state::insert(SIDE, 0, 4);
        let invalidate = || {
            assert_eq!(state::peek(3, 3), Some(9));
            assert!(state::invalidate(3, 3));
            assert_eq!(state::with_status(3, 3), (9, Status::Computed));
            state::invalidate(SIDE, 0);
        };
        assert_eq!(interrupt(elsewhere, || state(SIDE, SIDE), invalidate), 9);
    }
}

#[test]
fn invalidating_a_state_that_is_running_keeps_its_result_out() {
    #[memoize(handle)]
    fn state(x: u32, y: u32) -> u32 {
        if x > SIDE {
            state(SIDE, y)
        } else {
            least(x, y, 9, state)
        }
    }
    for elsewhere in [false, true] {
        state::clear();
        let invalidate = || assert!(!state::invalidate(SIDE, SIDE));
        assert_eq!(
            interrupt(elsewhere, || state(SIDE + 1, SIDE), invalidate),
            9
        );
        assert_eq!(state::peek(SIDE, SIDE), None);
    }
}

#[test]
fn counts_are_exact_throughout() {
    static CALLS: Runs = Runs::new();
    static RUNS: Runs = Runs::new();
    #[memoize(handle)]
    fn state(x: u32, y: u32) -> u32 {
        RUNS.tick();
        least(x, y, 9, call)
    }
    fn call(x: u32, y: u32) -> u32 {
        CALLS.tick();
        state(x, y)
    }
    /// A call that is still running may not be counted yet.
    fn check(running: usize) {
        let stats = state::stats();
        assert_eq!(stats.hits as usize, CALLS.get() - RUNS.get());
        assert!(
            (RUNS.get() - running..=RUNS.get()).contains(&(stats.misses as usize)),
            "{stats}"
        );
        assert_eq!(stats.entries as usize, state::len());
    }
    for elsewhere in [false, true] {
        state::clear();
        interrupt(
            elsewhere,
            || call(SIDE, SIDE),
            || {
                check(1);
                assert_eq!(state::len(), STATES - 151);
            },
        );
        check(0);
    }
    assert_eq!(RUNS.get(), 2 * STATES);
}

#[test]
fn another_thread_gets_the_states_that_are_done() {
    static RUNS: Runs = Runs::new();
    #[memoize]
    fn state(x: u32, y: u32) -> u32 {
        RUNS.tick();
        least(x, y, 9, state)
    }
    let ask = || assert_eq!([state(3, 3), state(SIDE - 1, SIDE)], [9; 2]);
    interrupt(true, || state(SIDE, SIDE), ask);
    assert_eq!(RUNS.get(), STATES);
}

#[test]
fn a_bound_that_is_set_meanwhile_is_exact() {
    #[memoize(handle)]
    fn state(x: u32, y: u32) -> u32 {
        least(x, y, 9, state)
    }
    let set = || {
        state::set_capacity(2000);
        assert!(state::len() <= 2000);
    };
    assert_eq!(interrupt(true, || state(SIDE, SIDE), set), 9);
    assert!(state::len() <= 2000);
}
