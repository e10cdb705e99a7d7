//! `keys`, `update`, and the counts of refreshes.

use std::panic::catch_unwind;

use futures_lite::future::{block_on, yield_now};
use memo_core::{Cache, memoize};

use crate::support::{on_threads, poll_once};

#[test]
fn keys_lists_the_owned_arguments() {
    #[memoize(handle)]
    fn rate(currency: &str, year: u32) -> usize {
        currency.len() + year as usize
    }
    assert_eq!((rate::keys(), rate("EUR", 1)), (vec![], 4));
    assert_eq!(rate::keys(), [("EUR".to_owned(), 1)]);

    let cache = Cache::new(10);
    cache.insert(1, "a");
    assert_eq!(Vec::from_iter(cache.keys()), [1]);
    let entry = cache.peek_entry(&1).unwrap();
    assert_eq!((entry.value, entry.age, entry.time_left), ("a", None, None));
}

#[test]
fn no_update_is_lost() {
    let cache = Cache::<String, u32>::new(10);
    let mut seen = on_threads(4, |_| {
        let add = |round| {
            if round % 100 == 0 {
                cache.invalidate_if(|_, _| false);
            }
            cache.update("count", |old| old.unwrap_or(0) + 1)
        };
        Vec::from_iter((0..1000).map(add))
    })
    .concat();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(1..=4000));
    assert_eq!((cache.get("count"), cache.stats().misses), (Some(4000), 0));
}

#[test]
fn an_update_beats_a_run_and_survives_a_panic() {
    #[memoize(handle)]
    async fn stock(product: &str) -> usize {
        yield_now().await;
        product.len()
    }
    let mut running = Box::pin(stock("tea"));
    assert!(poll_once(&mut running).is_none());
    assert_eq!(stock::update("tea", |old| old.unwrap_or(10) - 1), 9);
    assert_eq!((block_on(running), stock::peek("tea")), (3, Some(9)));
    assert!(catch_unwind(|| stock::update("tea", |_| panic!("broken"))).is_err());
    assert_eq!(stock::update("tea", |old| old.unwrap() - 1), 8);
}

#[test]
fn refreshes_are_counted_apart_and_counts_can_start_afresh() {
    #[memoize(handle, skip(force), refresh_if = force)]
    fn rate(id: u32, force: bool) -> u32 {
        id
    }
    let counts = || {
        let stats = rate::stats();
        [stats.hits, stats.misses, stats.refreshes, stats.entries]
    };
    assert_eq!(
        [
            rate(1, false),
            rate(1, false),
            rate(1, true),
            rate::refresh(1, false)
        ],
        [1; 4]
    );
    assert_eq!(counts(), [1, 1, 2, 1]);
    rate::reset_stats();
    assert_eq!(counts(), [0, 0, 0, 1]);
    rate(1, false);
    assert_eq!(counts(), [1, 0, 0, 1]);
}
