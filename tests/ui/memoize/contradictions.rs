use memo_core::memoize;

static CACHE: memo_core::Cache<(), ()> = memo_core::Cache::new(1);

#[memoize(capacity = 10, unbounded)]
fn two_bounds() {}

#[memoize(cache = CACHE, ttl = "1s")]
fn settings_for_a_given_cache() {}

#[memoize(max_weight = 10)]
fn nothing_to_weigh_with() {}

#[memoize(ttl = "1m", refresh_after = "5m")]
fn refresh_after_expiry() {}

#[memoize(stale_if_error = "1m")]
fn never_stale() -> Result<(), ()> {
    Ok(())
}

#[memoize(error_ttl = "1m")]
fn never_fails() -> u8 {
    1
}

fn main() {}
