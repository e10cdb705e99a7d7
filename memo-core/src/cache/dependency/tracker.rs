//! Carrying a run to other threads and tasks.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use super::Node;
use crate::cache::load::stack;

/// Stands for the result that is being computed, in the threads and tasks that its body starts.
/// See [`tracker`].
#[derive(Clone)]
pub struct Tracker(Option<Arc<Node>>);

/// Lets the result that is being computed depend on what other threads and tasks read for it.
/// Outside a memoized body, it tracks nothing.
///
/// ```
/// use memo_core::memoize;
///
/// #[memoize(handle)]
/// fn price(product_id: u64) -> u64 { product_id * 2 }
///
/// #[memoize(handle)]
/// fn total(a: u64, b: u64) -> u64 {
///     let tracker = memo_core::tracker();
///     let first = std::thread::spawn(move || tracker.run(|| price(a)));
///     price(b) + first.join().unwrap()
/// }
///
/// total(1, 2);
/// price::invalidate(1);
/// assert_eq!(total::peek(1, 2), None);
/// ```
#[must_use]
pub fn tracker() -> Tracker {
    Tracker(stack::node())
}

impl Tracker {
    /// Runs `work` as part of that body, on whichever thread calls this.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.clone().map(stack::Tracking::new);
        work()
    }

    /// Makes a future part of that body, on whichever thread polls it.
    pub fn wrap<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let tracker = self.clone();
        async move {
            let mut future = pin!(future);
            poll_fn(|context| tracker.run(|| future.as_mut().poll(context))).await
        }
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker").finish_non_exhaustive()
    }
}
