//! `background`: a refresh that no caller waits for.
//!
//! The expansion makes a job that owns the arguments and makes the call in a given mode. The caller
//! runs it to be served. If that caller has claimed the refresh, it also hands a clone of the job over.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::cache::engine::{CallMode, Engine, RefreshFailure, RefreshGuard, Refreshes};
use crate::cache::outcome::{Outcome, Status};
use crate::key::query::Query;
use crate::scoped::{current_sandbox, in_sandbox};
pub use owned::{OwnedArgument, keep, keep_borrowed};
use report::report;
pub use report::{RefreshError, on_refresh_error};

mod owned;
mod pool;
mod report;

/// The keys that a call is to have refreshed.
pub struct Refresh {
    claims: Vec<RefreshGuard>,
    refreshes: Arc<Refreshes>,
    sandbox: Option<usize>,
}

fn claim_key(engine: &Engine, query: &impl Query, mode: CallMode) -> Option<RefreshGuard> {
    let report = |cause| report(engine.refreshes(), cause);
    (mode == CallMode::ServeDue).then(|| engine.claim(query, &report))?
}

pub fn claim(engine: &Engine, query: &impl Query, mode: CallMode) -> Option<Refresh> {
    Some(Refresh::new(engine, vec![claim_key(engine, query, mode)?]))
}

/// Also gives the items that were claimed.
pub fn claim_items<'i, T: Clone + 'i, Q: Query>(
    engine: &Engine,
    items: impl IntoIterator<Item = &'i T>,
    key: impl Fn(&'i T) -> Q,
    mode: CallMode,
) -> Option<(Refresh, Vec<T>)> {
    let claim = |item| Some((claim_key(engine, &key(item), mode)?, T::clone(item)));
    let (claims, items): (Vec<_>, Vec<_>) = items.into_iter().filter_map(claim).unzip();
    (!claims.is_empty()).then(|| (Refresh::new(engine, claims), items))
}

impl Refresh {
    fn new(engine: &Engine, claims: Vec<RefreshGuard>) -> Self {
        Self {
            claims,
            refreshes: engine.refreshes().clone(),
            sandbox: current_sandbox(),
        }
    }

    pub fn on_pool<R>(
        self,
        outcome: impl Outcome<R> + Send + 'static,
        job: impl FnOnce() -> (R, Status) + Send + 'static,
    ) {
        let cache = Arc::as_ptr(&self.refreshes).addr();
        let mut pending = PendingRefresh(Some(self));
        pool::submit(
            cache,
            Box::new(move || {
                _ = pending.step(|| Poll::Ready(succeeded(&outcome, job())));
            }),
        );
    }

    pub fn spawn<R, O: Outcome<R>, F: Future<Output = (R, Status)>, T>(
        self,
        outcome: O,
        job: F,
        spawn: impl FnOnce(Refreshing<O, F>) -> T,
    ) {
        let pending = PendingRefresh(Some(self));
        // Outside its runtime, `tokio::spawn` panics. That drops the refresh, which reports it.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            drop(spawn(Refreshing {
                job,
                outcome,
                pending,
            }))
        }));
    }
}

fn succeeded<R>(outcome: &impl Outcome<R>, (result, status): (R, Status)) -> bool {
    outcome.value(&result).is_some() && status != Status::Stale
}

/// A refresh that has been handed over, and must be reported unless it succeeds.
struct PendingRefresh(Option<Refresh>);

impl PendingRefresh {
    /// `step` is ready with whether the job has succeeded.
    fn step(&mut self, step: impl FnOnce() -> Poll<bool>) -> Poll<()> {
        let Some(refresh) = &self.0 else {
            return Poll::Ready(());
        };
        match catch_unwind(AssertUnwindSafe(|| in_sandbox(refresh.sandbox, step))) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(true)) => self
                .0
                .take()
                .iter()
                .for_each(|it| it.refreshes.note_success()),
            Ok(Poll::Ready(false)) => self.fail(RefreshFailure::Failed),
            Err(_) => self.fail(RefreshFailure::Panicked),
        }
        Poll::Ready(())
    }

    fn fail(&mut self, cause: RefreshFailure) {
        if let Some(Refresh {
            claims, refreshes, ..
        }) = self.0.take()
        {
            drop(claims);
            report(&refreshes, cause);
        }
    }
}

impl Drop for PendingRefresh {
    fn drop(&mut self) {
        self.fail(RefreshFailure::Dropped);
    }
}

pin_project! {
    /// The future that the user's function spawns.
    pub struct Refreshing<O, F> {
        #[pin]
        job: F,
        outcome: O,
        pending: PendingRefresh,
    }
}

impl<R, O: Outcome<R>, F: Future<Output = (R, Status)>> Future for Refreshing<O, F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        (this.pending).step(|| {
            this.job
                .poll(context)
                .map(|done| succeeded(this.outcome, done))
        })
    }
}
