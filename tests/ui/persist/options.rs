use memo_core::{Cache, memoize, store::Store};

static FEES: Cache<u8, u8> = Cache::new(1);

#[memoize(persist = "redis://cache")]
fn no_version() {}

#[memoize(version = 1)]
fn only_a_version() {}

#[memoize(persist, version = VERSION)]
fn version_is_no_literal() {}

#[memoize(persist = true)]
fn with_a_flag() {}

#[memoize(persist = store, version = 1)]
fn store_is_an_argument(store: &Store) -> String {
    format!("{store:?}")
}

#[memoize(persist, cache = FEES)]
fn own_cache(id: u8) -> u8 {
    id
}

#[memoize(persist, thread_local)]
fn per_thread() {}

#[memoize(disk = true)]
fn from_another_crate() {}

#[memoize(persist = "cache.db", version = 1)]
fn not_a_url() {}

#[memoize(persist)]
fn borrowed() -> Result<&'static str, &'static str> {
    Ok("text")
}

fn main() {}
