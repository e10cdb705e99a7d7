//! Handlers that run to their end whether or not their client stays.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::store::background::{block_on, within};
use crate::store::{Error, ErrorKind};

/// Counts and bounds them.
pub(super) struct InFlight {
    limit: usize,
    count: AtomicUsize,
    none_left: Notify,
}

/// Counts as one running handler until it is dropped.
pub(super) struct Permit(Arc<InFlight>);

impl InFlight {
    pub(super) fn new(limit: usize) -> Arc<InFlight> {
        Arc::new(InFlight {
            limit,
            count: AtomicUsize::new(0),
            none_left: Notify::new(),
        })
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(SeqCst)
    }

    pub(super) async fn drain(&self, timeout: Duration) -> Result<(), Error> {
        let drained = async {
            // Each wait begins before the count is read, so no notice is missed.
            while let (notice, 1..) = (self.none_left.notified(), self.count()) {
                notice.await;
            }
        };
        within(timeout, drained).await.ok_or_else(|| {
            let message =
                format_args!("handlers still running after {timeout:?}: {}", self.count());
            Error::new(ErrorKind::Busy, message)
        })
    }
}

impl Permit {
    pub(super) fn new(in_flight: &Arc<InFlight>) -> Option<Permit> {
        let InFlight { limit, count, .. } = &**in_flight;
        let add = |count| (count < *limit).then(|| count + 1);
        count.fetch_update(SeqCst, SeqCst, add).ok()?;
        Some(Permit(Arc::clone(in_flight)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.0.count.fetch_sub(1, SeqCst) == 1 {
            self.0.none_left.notify_waiters();
        }
    }
}

thread_local!(static IS_IN_FIRST_POLL: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is running a handler that has not yet waited for anything.
pub(super) fn is_in_first_poll() -> bool {
    IS_IN_FIRST_POLL.get()
}

/// Puts the flag back, also after a panic.
struct FlagGuard(bool);

impl Drop for FlagGuard {
    fn drop(&mut self) {
        IS_IN_FIRST_POLL.set(self.0);
    }
}

/// Runs in the request's own task, and moves to a new one only if it is dropped unfinished.
pub(super) struct DetachOnDrop<F: Future + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    /// Where it has been running, which is not always where it is dropped.
    runtime: Option<Handle>,
    has_waited: bool,
}

impl<F: Future + Send + 'static> DetachOnDrop<F> {
    pub(super) fn new(work: F) -> Self {
        let work = Some(Box::pin(work));
        DetachOnDrop {
            work,
            runtime: None,
            has_waited: false,
        }
    }
}

impl<F: Future + Send + 'static> Future for DetachOnDrop<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // Taken out, so that work which panics is not resumed.
        let mut work = self.work.take().expect("polled after its end");
        let _guard = FlagGuard(IS_IN_FIRST_POLL.replace(!self.has_waited));
        let progress = work.as_mut().poll(cx);
        if progress.is_pending() {
            self.has_waited = true;
            self.work = Some(work);
            self.runtime = self.runtime.take().or_else(|| Handle::try_current().ok());
        }
        progress
    }
}

impl<F: Future + Send + 'static> Drop for DetachOnDrop<F> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            detach(self.runtime.take(), work);
        }
    }
}

/// Outside Tokio it takes a thread, because a handler that blocked the stores' own would hold up
/// every lease. If it cannot start, it is dropped and its outcome is unknown.
pub(super) fn detach(runtime: Option<Handle>, work: impl Future + Send + 'static) {
    let work = async { drop(work.await) };
    match runtime {
        Some(runtime) => drop(runtime.spawn(work)),
        None => {
            let thread = std::thread::Builder::new().name("memo-handler".into());
            drop(thread.spawn(|| block_on(work)));
        }
    }
}
