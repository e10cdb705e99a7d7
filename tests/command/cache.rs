//! `memo cache`.

use std::sync::{LazyLock, OnceLock};

use memo_core::memoize;
use memo_core::store::Store;

use crate::memo;
use crate::support::*;

static URL: OnceLock<String> = OnceLock::new();
static STORE: LazyLock<Store> = LazyLock::new(|| Store::open(URL.get().unwrap()).unwrap());
static RUNS: LazyLock<Ledger> = LazyLock::new(Ledger::default);

#[memoize(persist = STORE, name = "fee", version = "1")]
fn fee(_product: u32) -> u32 {
    RUNS.charge()
}

#[memoize(persist = STORE, version = 1, tags = ["taxes"])]
fn tax(_region: u32) -> u32 {
    RUNS.charge()
}

#[test]
fn results_are_added_up_and_cleared_by_function() {
    let place = Place::sqlite();
    URL.set(place.url()).unwrap();
    assert_eq!([fee(1), fee(2), tax(1)], [1, 2, 3]);
    let results = || {
        let listed = memo(&place, "cache --json").json();
        [0, 1].map(|row| listed[row]["results"].as_u64().unwrap())
    };
    assert_eq!(
        memo(&place, "cache --json").column("function"),
        ["command::cache::tax", "fee"]
    );
    assert_eq!(results(), [1, 2]);
    memo(&place, "cache clear fees --yes").fails_with("no function");
    memo(&place, "cache clear fee --yes").succeeds();
    assert_eq!(results(), [1, 0]);
    eventually(|| fee(1) != 1);
    assert_eq!(tax(1), 3);
    memo(&place, "cache invalidate-tag taxes --yes").succeeds();
    eventually(|| tax(1) != 3);
    let latest = fee(1);
    memo(&place, "cache clear --all --yes").succeeds();
    eventually(|| fee(1) != latest);
}
