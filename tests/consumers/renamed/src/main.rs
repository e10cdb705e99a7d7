//! Each shape of expansion, in a crate where the name `memo_core` does not exist.
#![deny(warnings)]
#![forbid(unsafe_code)]

use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_lite::future::block_on;
use memo::idempotency::Error;
use memo::store::Store;
use memo::{Cache, idempotent, memoize};

/// Returns another number at each run, so two equal results mean one run.
fn run_number() -> u32 {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    RUNS.fetch_add(1, Relaxed)
}

/// As a library would pass the runtime on to its own users.
mod reexport {
    pub use memo as runtime;
}

#[memoize(crate = memo)]
fn plain(_id: u64) -> u32 {
    run_number()
}

#[memoize(crate = crate::reexport::runtime, handle, ttl = "1h", policy = lru, capacity = 8)]
fn with_options(_name: &str) -> Result<u32, String> {
    Ok(run_number())
}

#[memoize(crate = memo, thread_local)]
fn per_thread(_id: u64) -> Rc<u32> {
    Rc::new(run_number())
}

#[memoize(crate = memo, handle)]
async fn later(_ids: &[u64]) -> u32 {
    run_number()
}

static STORE: LazyLock<Store> = LazyLock::new(|| Store::open("memory://").expect("a valid URL"));

#[memoize(crate = memo, persist = STORE, version = 1, capacity = 0, handle)]
fn stored(_id: u64) -> u32 {
    run_number()
}

struct Shop(Cache<u64, u32>);

impl Shop {
    #[memoize(crate = memo, cache = self.0)]
    fn price(&self, _id: u64) -> u32 {
        run_number()
    }
}

#[idempotent(crate = memo, name = "pay", store = store, key = id, retry_if = |_| false)]
fn pay(store: &Store, id: &str, _cents: u64) -> Result<u32, Error> {
    Ok(run_number())
}

#[idempotent(crate = memo, name = "refund", store = store, key = id, retain = "1h", retry_if = |_| false)]
async fn refund(store: &Store, id: &str) -> Result<u32, Error> {
    Ok(run_number())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    assert_eq!(plain(1), plain(1));
    assert_ne!(plain(1), plain(2));
    assert_eq!(per_thread(1), per_thread(1));
    assert_eq!(block_on(later(&[1])), block_on(later(&[1])));
    assert_eq!(later::stats().hits, 1);

    let first = with_options("a")?;
    assert_eq!(with_options::peek("a"), Some(first));
    with_options::invalidate("a");
    assert_ne!(with_options("a")?, first);

    let first = stored(1);
    assert_eq!(stored::with_status(1), (first, memo::Status::Stored));

    let shop = Shop(Cache::new(8));
    assert_eq!(shop.price(1), shop.price(1));

    let store = Store::open("memory://")?;
    assert_eq!(pay(&store, "a", 5)?, pay(&store, "a", 5)?);
    assert!(matches!(pay(&store, "a", 6), Err(Error::Mismatch)));
    let first = block_on(refund(&store, "a"))?;
    assert_eq!(block_on(refund(&store, "a"))?, first);
    Ok(())
}
