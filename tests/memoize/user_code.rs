//! Keys and values that panic or call back, and calls at awkward moments in a thread's life.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::panic::catch_unwind;
use std::thread;

use memo_core::{Cache, memoize};

use crate::support::{Runs, finishes, on_threads, sleep_ms};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hook {
    Hash,
    Eq,
    Clone,
    Drop,
}

/// The hook to interrupt, how many of its calls to let pass first, and what to do there.
type Trap = (Hook, u32, fn());

thread_local! {
    static TRAP: Cell<Option<Trap>> = const { Cell::new(None) };
}

fn reach(hook: Hook) {
    match TRAP.get() {
        Some((wanted, 0, action)) if wanted == hook => {
            TRAP.set(None);
            action();
        }
        Some((wanted, left, action)) if wanted == hook => {
            TRAP.set(Some((wanted, left - 1, action)))
        }
        _ => {}
    }
}

struct Tricky(u32);

impl Hash for Tricky {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        reach(Hook::Hash);
        (self.0 % 2).hash(hasher);
    }
}

impl PartialEq for Tricky {
    fn eq(&self, other: &Self) -> bool {
        reach(Hook::Eq);
        self.0 == other.0
    }
}

impl Eq for Tricky {}

impl Clone for Tricky {
    fn clone(&self) -> Self {
        reach(Hook::Clone);
        Self(self.0)
    }
}

impl Drop for Tricky {
    fn drop(&mut self) {
        reach(Hook::Drop);
    }
}

/// Springs the trap at each of the first calls of each hook, amid hits, misses and evictions.
fn spring_everywhere(function: fn(&Tricky) -> Tricky, action: fn()) {
    for hook in [Hook::Hash, Hook::Eq, Hook::Clone, Hook::Drop] {
        for passes in 0..20 {
            TRAP.set(Some((hook, passes, action)));
            for n in [0, 1, 0, 2, 3, 4, 5, 6, 6, 7].repeat(2) {
                let _ = catch_unwind(|| assert_eq!(function(&Tricky(n)).0, n));
            }
            assert!(TRAP.get().is_none(), "{hook:?} was not reached");
            (0..8).for_each(|n| assert_eq!(function(&Tricky(n)).0, n));
        }
    }
}

#[test]
fn a_panic_in_hash_eq_clone_or_drop_leaves_the_cache_whole() {
    #[memoize(handle, capacity = 4, max_wait = "1h")]
    fn echo(key: &Tricky) -> Tricky {
        Tricky(key.0)
    }
    finishes(|| {
        on_threads(2, |_| {
            spring_everywhere(echo, || std::panic::resume_unwind(Box::new(())))
        })
    });
    assert_eq!(
        (echo::len(), echo::invalidate_if(|_, _| true), echo::len()),
        (4, 4, 0)
    );
}

#[test]
fn hash_eq_clone_and_drop_may_call_memoized_functions() {
    static CORRECT: Runs = Runs::new();
    #[memoize(handle, capacity = 4, max_wait = "1h")]
    fn echo(key: &Tricky) -> Tricky {
        Tricky(key.0)
    }
    #[memoize]
    fn other(n: u32) -> u32 {
        echo(&Tricky(n)).0
    }
    let call_back = || {
        if (0..10).all(|n| echo(&Tricky(n)).0 == n && other(n) == n) {
            CORRECT.tick();
        }
    };
    finishes(move || on_threads(2, |_| spring_everywhere(echo, call_back)));
    assert_eq!((CORRECT.get(), echo::len()), (2 * 4 * 20, 4));
}

#[test]
fn changing_a_cache_from_under_a_lock_panics_and_does_not_hang() {
    static CACHE: Cache<u8, Tricky> = Cache::new(4);
    CACHE.insert(1, Tricky(1));
    let panic = finishes(|| {
        TRAP.set(Some((Hook::Clone, 0, || _ = CACHE.invalidate(&1))));
        catch_unwind(|| CACHE.get(&1).is_some())
    });
    assert!(
        panic
            .unwrap_err()
            .downcast_ref::<&str>()
            .unwrap()
            .contains("changed from inside")
    );
    assert_eq!(CACHE.get(&1).map(|value| value.0), Some(1));
}

#[test]
fn a_thread_local_destructor_may_call() {
    static CORRECT: Runs = Runs::new();
    #[memoize(handle, max_wait = "1h")]
    fn fibonacci(n: u32) -> u64 {
        if n < 2 {
            n.into()
        } else {
            fibonacci(n - 1) + fibonacci(n - 2)
        }
    }
    #[memoize(thread_local)]
    fn local(n: u32) -> u32 {
        n
    }
    struct CallsOnDrop(u32);
    impl Drop for CallsOnDrop {
        fn drop(&mut self) {
            if fibonacci(self.0) - fibonacci(self.0 - 1) == fibonacci(self.0 - 2) && local(1) == 1 {
                CORRECT.tick();
            }
        }
    }
    thread_local! {
        static BEFORE: CallsOnDrop = const { CallsOnDrop(80) };
        static AFTER: CallsOnDrop = const { CallsOnDrop(40) };
    }
    // Whichever order destructors run in, one of these runs after those of the runtime.
    let thread = thread::spawn(|| {
        BEFORE.with(|_| ());
        fibonacci(local(3));
        AFTER.with(|_| ());
    });
    finishes(|| thread.join().unwrap());
    assert_eq!((CORRECT.get(), fibonacci::stats().misses), (2, 81));
}

#[test]
fn the_drop_of_a_result_that_is_not_kept_may_use_the_cache() {
    #[memoize(handle, skip(weight), max_weight = 100, weigh = |_, value| value.0)]
    fn heavy(_key: u8, weight: u32) -> Tricky {
        Tricky(weight)
    }
    #[memoize(skip(result), ttl = "1ns", stale_if_error = "1h", error_ttl = "1h")]
    fn failing(result: Result<u8, Tricky>) -> Result<u8, Tricky> {
        result
    }
    finishes(|| {
        heavy(1, 100);
        thread_local!(static WEIGHT: Cell<u64> = const { Cell::new(0) });
        let call = || {
            heavy(2, 50);
            WEIGHT.set(heavy::stats().weight);
        };
        TRAP.set(Some((Hook::Drop, 0, call)));
        assert_eq!((heavy::refresh(1, 101).0, WEIGHT.get()), (101, 50));

        assert!(failing(Ok(1)).is_ok());
        sleep_ms(1);
        TRAP.set(Some((Hook::Drop, 0, heavy::clear)));
        assert_eq!((failing(Err(Tricky(0))).ok(), heavy::len()), (Some(1), 0));
    });
}
