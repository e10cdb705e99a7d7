//! Empty caches and a manual clock for one test, while other tests run in parallel.
//!
//! Inside a [`Sandbox`] every memoized function and every [`Cache`](crate::Cache) starts empty, with
//! zero statistics, and time stands still until the test moves it.
//!
//! ```
//! use memo_core::{memoize, test_util::Sandbox};
//! use std::time::Duration;
//!
//! #[memoize(handle, ttl = "5m")]
//! fn get_fee(product_id: u64) -> f64 { 0.1 }
//!
//! let sandbox = Sandbox::new();
//! get_fee(100);
//! sandbox.advance(Duration::from_secs(299));
//! assert_eq!(get_fee::peek(100), Some(0.1));
//! sandbox.advance(Duration::from_secs(1));
//! assert_eq!(get_fee::peek(100), None);
//! ```
//!
//! A sandbox covers the thread that made it, and so all of a plain `#[tokio::test]`, spawned tasks
//! included. Other threads join with [`Sandbox::run`], and tasks on other threads with
//! [`Sandbox::wrap`].

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use crate::cache::expiry::nanos;
use crate::function::registry::clear_all;
use crate::scoped::sandbox::Entered;
use crate::scoped::sandbox::clock;

/// A test's own caches and clock. It lasts until it is dropped, so bind it to a name.
#[must_use = "the sandbox ends when this is dropped"]
pub struct Sandbox {
    number: usize,
    clock: Arc<AtomicU64>,
    _entered: Entered,
    /// Other threads may borrow it, but it must end on the thread that it began on.
    _sync_but_not_send: PhantomData<MutexGuard<'static, ()>>,
}

impl Sandbox {
    /// Puts this thread in a new sandbox.
    #[expect(
        clippy::new_without_default,
        reason = "making one changes the thread's state"
    )]
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        let _entered = Entered::new(number);
        let clock = clock().expect("the thread is in a sandbox");
        Self {
            number,
            clock,
            _entered,
            _sync_but_not_send: PhantomData,
        }
    }

    /// Moves the clock by which entries expire. Waits and run times still use the real one.
    pub fn advance(&self, time: Duration) {
        // The last instant stands for "never".
        let _ = self.clock.fetch_update(Relaxed, Relaxed, |now| {
            Some(now.saturating_add(nanos(time)).min(u64::MAX - 1))
        });
    }

    /// Runs `work` in this sandbox, on whichever thread calls this.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = Entered::new(self.number);
        work()
    }

    /// Makes a future run in this sandbox, on whichever thread polls it.
    ///
    /// ```
    /// # use memo_core::{memoize, test_util::Sandbox};
    /// #[memoize(handle)]
    /// async fn get_fee(product_id: u64) -> f64 { 0.1 }
    ///
    /// # #[tokio::main] async fn main() {
    /// let sandbox = Sandbox::new();
    /// tokio::spawn(sandbox.wrap(get_fee(100))).await.unwrap();
    /// assert_eq!(get_fee::len(), 1);
    /// # }
    /// ```
    pub fn wrap<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let number = self.number;
        async move {
            let mut future = pin!(future);
            poll_fn(|context| {
                let _entered = Entered::new(number);
                future.as_mut().poll(context)
            })
            .await
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // A listener that panicked while the test is already failing would abort all tests.
        if !std::thread::panicking() {
            self.run(clear_all);
        }
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elapsed = Duration::from_nanos(self.clock.load(Relaxed));
        f.debug_struct("Sandbox")
            .field("elapsed", &elapsed)
            .finish_non_exhaustive()
    }
}
