//! Threads and bodies for models.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use memo_models::Cache;
use memo_shim::sync::atomic::{AtomicU32, Ordering::SeqCst};

pub type Numbers = Cache<u32, u32>;

/// Runs each part on a thread of its own.
pub fn race(parts: &[&(dyn Fn() + Sync)]) {
    shuttle::thread::scope(|scope| {
        for part in parts {
            scope.spawn(part);
        }
    });
}

/// A number that threads share.
#[derive(Default)]
pub struct Shared(AtomicU32);

impl Shared {
    pub fn get(&self) -> u32 {
        self.0.load(SeqCst)
    }

    /// Returns the new number.
    pub fn raise(&self) -> u32 {
        self.0.fetch_add(1, SeqCst) + 1
    }
}

/// A new key takes a shorter path into the first than into the others.
pub const KINDS: [fn() -> Numbers; 3] = [
    || Cache::new(8),
    || Cache::builder().on_evict(|_, _, _| ()).build(),
    || Cache::builder().max_weight(8, |_, _| 2).build(),
];

/// Checks a model on each kind of cache.
pub fn check_each_kind(model: impl Fn(&Numbers) + Copy + Send + Sync + 'static) {
    for kind in KINDS {
        memo_shim::check(move || model(&kind()));
    }
}

/// Polls a future once, and drops it.
pub fn poll_and_cancel<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}
