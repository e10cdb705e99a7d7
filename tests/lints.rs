//! Expansions raise no lint that the plain function would not. Clippy checks this file too.
#![forbid(
    unsafe_code,
    non_camel_case_types,
    unused_qualifications,
    unreachable_code
)]
#![deny(
    warnings,
    clippy::pedantic,
    missing_docs,
    missing_debug_implementations,
    rust_2018_idioms
)]
#![deny(unused_results, unused_lifetimes, trivial_casts, let_underscore_drop)]

use std::collections::BTreeMap;
use std::num::ParseIntError;
use std::time::Duration;

use memo_core::{Cache, memoize};

/// Takes each kind of argument.
#[memoize]
#[must_use]
pub fn bare(text: &str, (a, b): (u8, u8), _: u8, _unused: f64, mut count: usize) -> usize {
    const EXTRA: usize = 1;
    count += text.len();
    count + usize::from(a + b) + EXTRA
}

/// Uses most options.
///
/// # Errors
/// If the text is not a number.
#[memoize(handle, ttl = |_| Duration::from_secs(9), error_ttl = "1s", cache_if = |n| *n > 0, key = text.trim(),
          bypass_if = text.is_empty(), max_weight = 100, weigh = |_, _| 1, on_evict = |_, _, _| ())]
pub fn options(text: &str, _unused: u8) -> Result<u8, ParseIntError> {
    text.trim().parse()
}

/// Loads many.
#[memoize(handle, batch = words, gather = "1ms", refresh_if = reload, skip(reload))]
#[must_use]
pub fn batched(extra: usize, words: &[String], reload: bool) -> BTreeMap<String, usize> {
    let length = |word: &String| (word.clone(), word.len() + extra);
    words.iter().map(length).collect()
}

/// Refreshes.
///
/// # Errors
/// If the text is not a number.
#[memoize(handle, refresh_after = "1m", background = tokio::spawn, ttl = "1h", jitter = 0.1)]
pub async fn refreshed(text: &str, (a, b): (u8, u8)) -> Result<u8, ParseIntError> {
    Ok(std::future::ready(text.parse::<u8>()?).await + a + b)
}

/// Awaits.
#[memoize(handle, thread_local)]
pub async fn later(n: u8) -> u8 {
    std::future::ready(n).await
}

#[memoize(handle)]
#[expect(clippy::cast_possible_truncation)]
fn expects_a_lint(n: u32) -> u8 {
    n as u8
}

#[memoize]
#[expect(unused_variables)]
fn still_warns(unused: u8) {}

/// Is on its way out.
#[memoize(handle, key = Id)]
#[deprecated]
#[allow(non_snake_case)]
pub fn old(Id: u8, other: u8) {
    assert_ne!(Id, other);
}

#[memoize]
fn diverges(n: u8) {
    panic!("{n}");
}

/// Has a cache of its own.
#[derive(Debug, Default)]
pub struct Shop(Cache<u8, u8>, u8);

impl Shop {
    /// Reads `self`.
    #[memoize(cache = self.0)]
    pub fn price(&self, base: u8) -> u8 {
        #![allow(clippy::let_and_return)]
        let price = base + self.1;
        price
    }
}

#[test]
fn the_functions_work() {
    assert_eq!((bare("a", (1, 2), 0, 0.0, 3), options(" 7", 0)), (8, Ok(7)));
    assert_eq!(
        (
            futures_lite::future::block_on(later(1)),
            expects_a_lint(257)
        ),
        (1, 1)
    );
    still_warns(1);
    assert_eq!(Shop::default().price(2), 2);
    assert!(std::panic::catch_unwind(|| diverges(1)).is_err());
}
