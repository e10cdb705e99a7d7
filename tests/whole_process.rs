//! What affects a whole process: the switch for all caches, and the pool for background refreshes.
//! Each test runs its part in a child, which is this program again.

use std::collections::HashMap;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};

use futures_lite::future::block_on;
use memo_core::{Cache, memoize, set_enabled};

/// In the child, runs `part`. In the parent, gives what the child wrote to standard error.
fn in_child(variables: &[(&str, &str)], part: fn()) -> Option<String> {
    if env::var_os("MEMO_TEST_CHILD").is_some() {
        part();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let output = (child
        .env("MEMO_TEST_CHILD", "1")
        .envs(variables.iter().copied()))
    .output()
    .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{errors}"
    );
    Some(errors)
}

static RUNS: AtomicUsize = AtomicUsize::new(0);

#[memoize(handle)]
fn plain() -> u32 {
    RUNS.fetch_add(1, SeqCst);
    1
}

#[memoize]
async fn in_task() {
    RUNS.fetch_add(1, SeqCst);
}

#[memoize(thread_local)]
fn per_thread() {
    RUNS.fetch_add(1, SeqCst);
}

#[memoize(batch = ids, handle)]
fn batched(ids: &[u32]) -> HashMap<u32, u32> {
    RUNS.fetch_add(1, SeqCst);
    ids.iter().map(|&id| (id, id)).collect()
}

#[memoize]
fn recursive(n: u32) -> u32 {
    RUNS.fetch_add(1, SeqCst);
    if n == 0 {
        1
    } else {
        recursive(n - 1) + recursive(n - 1)
    }
}

/// How many bodies one call of each function runs.
fn runs() -> usize {
    let before = RUNS.load(SeqCst);
    assert_eq!((plain(), batched::one(1), recursive(2)), (1, Some(1), 4));
    block_on(in_task());
    per_thread();
    RUNS.load(SeqCst) - before
}

#[test]
fn refresh_if_keeps_nothing_while_caching_is_off() {
    #[memoize(skip(value), refresh_if = value > 1)]
    fn latest(value: u32) -> u32 {
        value
    }
    in_child(&[], || {
        latest(1);
        set_enabled(false);
        assert_eq!(latest(2), 2);
        set_enabled(true);
        assert_eq!(latest(0), 1);
    });
}

#[test]
fn a_source_that_hangs_leaves_threads_for_other_functions() {
    #[memoize(handle, refresh_after = "1ms", background)]
    fn hanging(_key: u32) {
        loop {
            thread::park();
        }
    }
    #[memoize(refresh_after = "1ms", background)]
    fn healthy() -> usize {
        RUNS.fetch_add(1, SeqCst)
    }
    in_child(&[], || {
        (0..20).for_each(|key| hanging::insert(key, ()));
        thread::sleep(Duration::from_millis(20));
        (0..20).for_each(hanging);
        let is_refreshed = |_| {
            thread::sleep(Duration::from_millis(5));
            healthy() > 0
        };
        assert!((0..2000).any(is_refreshed));
    });
}

#[test]
fn set_enabled_makes_every_call_run_its_body() {
    in_child(&[], || {
        assert_eq!((runs(), runs()), (7, 0));
        set_enabled(false);
        plain::insert(1);
        assert_eq!((runs(), runs()), (11, 11));
        let by_hand = Cache::new(1);
        assert_eq!(
            [1, 2].map(|n| by_hand.get_or_insert_with(&(), || n)),
            [1, 1]
        );
        plain::invalidate();
        set_enabled(true);
        assert_eq!((runs(), runs()), (1, 0));
    });
}

#[test]
fn the_environment_variable_does_the_same() {
    in_child(&[("MEMO_DISABLE", "1")], || {
        assert_eq!((runs(), runs(), plain::len()), (11, 11, 0));
        set_enabled(true);
        assert_eq!((runs(), runs()), (7, 0));
    });
}

#[test]
fn refreshes_that_hang_are_bounded_and_let_the_process_exit() {
    #[memoize(handle, name = "rate", refresh_after = "1ms", background)]
    fn rate(id: u32) -> u32 {
        if thread::current().name() == Some("memo-refresh") {
            RUNS.fetch_add(1, SeqCst);
            thread::sleep(Duration::MAX);
        }
        id
    }
    let errors = in_child(&[], || {
        for _ in 0..2 {
            assert!((0..2000).all(|id| rate(id) == id));
            thread::sleep(Duration::from_millis(20));
        }
        assert!(RUNS.load(SeqCst) <= 8);
        assert!(rate::stats().refresh_errors >= 2000 - 1024 - 8);
    });
    let message = "memo: a background refresh of `rate` was dropped";
    assert!(errors.is_none_or(|errors| errors.matches(message).count() == 1));
}
