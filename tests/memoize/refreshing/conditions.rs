//! `refresh_if` and `valid_if`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_lite::future::block_on;
use memo_core::{Cache, Status, memoize};

use crate::support::{Runs, on_threads, sleep_ms};

#[test]
fn refresh_if_replaces_the_value_on_a_method() {
    struct Client(Runs);
    impl Client {
        #[memoize(skip(self, force), refresh_if = force)]
        fn rate(&self, force: bool) -> usize {
            self.0.tick()
        }
        #[memoize(key = (), refresh_if = age > 5)]
        async fn fee(&self, age: u32) -> usize {
            self.0.tick()
        }
    }
    let client = Client(Runs::new());
    assert_eq!(
        [false, false, true, false].map(|force| client.rate(force)),
        [1, 1, 2, 2]
    );
    assert_eq!(
        [9, 0, 9, 0].map(|age| block_on(client.fee(age))),
        [3, 3, 4, 4]
    );
}

#[test]
fn refresh_if_keeps_the_old_value_when_the_new_one_fails_or_is_refused() {
    #[memoize(handle, key = (), refresh_if = force, cache_if = |rate| *rate > 0)]
    fn strict(answer: Result<u32, ()>, force: bool) -> Result<u32, ()> {
        answer
    }
    #[memoize(handle, key = (), refresh_if = force, stale_if_error = "1h")]
    fn lenient(answer: Result<u32, ()>, force: bool) -> Result<u32, ()> {
        answer
    }
    assert_eq!(strict(Ok(1), false), Ok(1));
    assert_eq!(
        (strict(Err(()), true), strict(Ok(0), true)),
        (Err(()), Ok(0))
    );
    assert_eq!(strict(Ok(9), false), Ok(1));

    assert_eq!(
        (lenient(Err(()), true), lenient(Ok(1), true)),
        (Err(()), Ok(1))
    );
    assert_eq!(lenient::with_status(Err(()), true), (Ok(1), Status::Stale));
    assert_eq!(lenient::refresh(Err(()), false), Err(()));
}

#[test]
fn a_revoked_value_is_computed_again_once() {
    static RUNS: Runs = Runs::new();
    static OLDEST: AtomicUsize = AtomicUsize::new(1);
    #[memoize(handle, valid_if = |token| *token >= OLDEST.load(SeqCst))]
    fn token() -> usize {
        sleep_ms(10);
        RUNS.tick()
    }
    assert_eq!((token(), token()), (1, 1));
    OLDEST.store(2, SeqCst);
    assert_eq!(on_threads(16, |_| token()), [2; 16]);
    OLDEST.store(3, SeqCst);
    assert_eq!((token::peek(), token::len()), (None, 0));
}

#[test]
fn a_revoked_value_does_not_take_the_place_of_an_error() {
    static OLDEST: AtomicUsize = AtomicUsize::new(1);
    #[memoize(key = (), refresh_if = true, stale_if_error = "1h", valid_if = |token| *token >= OLDEST.load(SeqCst))]
    fn token(answer: Result<usize, ()>) -> Result<usize, ()> {
        answer
    }
    assert_eq!((token(Ok(1)), token(Err(()))), (Ok(1), Ok(1)));
    OLDEST.store(2, SeqCst);
    assert_eq!(token(Err(())), Err(()));
}

#[test]
fn valid_if_may_use_other_caches() {
    static BANNED: Cache<u32, ()> = Cache::new(10);
    let sessions = Cache::builder()
        .valid_if(|user| BANNED.get(user).is_none())
        .build();
    sessions.insert("a", 7);
    assert_eq!(sessions.get(&"a"), Some(7));
    BANNED.insert(7, ());
    assert_eq!((sessions.get(&"a"), sessions.len()), (None, 0));
}

#[test]
fn each_is_a_change_for_dependents() {
    static RUNS: Runs = Runs::new();
    static OLDEST: AtomicUsize = AtomicUsize::new(1);
    static EXTRA: Cache<(), usize> = Cache::new(1);
    #[memoize(skip(force), refresh_if = force)]
    fn rate(force: bool) -> usize {
        RUNS.tick()
    }
    #[memoize(valid_if = |token| *token >= OLDEST.load(SeqCst))]
    fn token() -> usize {
        OLDEST.load(SeqCst)
    }
    #[memoize(ttl = "1h")]
    fn all() -> [usize; 3] {
        [rate(false), token(), EXTRA.get(&()).unwrap_or(0)]
    }
    assert_eq!(all(), [1, 1, 0]);
    rate(true);
    assert_eq!(all(), [2, 1, 0]);
    OLDEST.store(5, SeqCst);
    token();
    assert_eq!(all(), [2, 5, 0]);
    for count in 1..=2 {
        EXTRA.update(&(), |old| old.unwrap_or(0) + 1);
        assert_eq!(all(), [2, 5, count]);
    }
}
