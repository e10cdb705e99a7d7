//! Running the body of a miss, on a thread or in a task. These frames stay on the stack through a
//! recursion, so they do little themselves.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use super::run::Run;
use super::{Core, Miss, Start};
use crate::cache::outcome::{Outcome, Status, deliver};
use crate::cache::telemetry::{EnteredSpan, Span};
use crate::key::passed::{self, Passed};

#[inline]
pub fn run<K, R, O: Outcome<R>>(
    miss: &mut Miss<'_, K, O::Value>,
    outcome: &O,
    body: impl FnOnce() -> R,
) -> (R, Status) {
    if miss.is_waiting()
        && let Some(joined) = miss.join(outcome)
    {
        return joined;
    }
    let _span = miss.begin();
    miss.finish(outcome, body())
}

impl<K, V: Clone, R> Start<'_, K, V, R> {
    #[inline]
    pub(crate) fn or_run(
        mut self,
        outcome: &impl Outcome<R, Value = V>,
        body: impl FnOnce() -> R,
    ) -> (R, Status) {
        match self {
            Self::Done(done) => done,
            Self::Miss(ref mut miss) => run(miss, outcome, body),
        }
    }
}

impl Run {
    #[inline(never)]
    fn begin(&mut self, core: &Core) {
        self.enter(core);
    }
}

impl<'a, K, V: Clone> Miss<'a, K, V> {
    #[inline]
    pub(crate) fn run_async<O, F>(self, outcome: O, body: F) -> Running<'a, K, V, O, F> {
        Running {
            body,
            task: Task::new(self, outcome),
        }
    }

    #[cold]
    pub(crate) fn join<R, O: Outcome<R, Value = V>>(&mut self, outcome: &O) -> Option<(R, Status)> {
        match self.poll_wait(None, outcome.error_type()) {
            Poll::Ready(Some((answer, status))) => Some((deliver(outcome, answer), status)),
            _ => None,
        }
    }

    #[inline]
    fn begin(&mut self) -> Option<EnteredSpan> {
        let Some(engine) = self.engine else {
            return None;
        };
        if self.unreserved.is_none() {
            self.run.begin(&engine.core);
        }
        Some(engine.core.meter.telemetry.span().enter())
    }
}

pin_project! {
    /// Holds the body's future once, where an `async fn` that took it would hold it twice.
    pub struct Running<'a, K: 'static, V: 'static, O, F> {
        #[pin]
        body: F,
        // Boxed, since a debug build's frames hold several copies of the future.
        task: Box<Task<'a, K, V, O>>,
    }
}

/// For a tier, which acts between the wait and the body.
#[cfg(feature = "store")]
impl<'a, K, O: Outcome<F::Output>, F: Future> Running<'a, K, O::Value, O, F> {
    /// Ready with an answer, or with none once the call has nobody left to wait for.
    pub(crate) fn poll_join(
        self: Pin<&mut Self>,
        waker: &Waker,
    ) -> Poll<Option<(F::Output, Status)>> {
        let joined = self.project().task.wait(waker);
        joined.map_or(Poll::Ready(None), |polled| polled.map(Some))
    }

    pub(crate) fn parts(self: Pin<&mut Self>) -> (&mut Miss<'a, K, O::Value>, &O) {
        let task = self.project().task;
        (&mut task.miss, &task.outcome)
    }
}

impl<K, O: Outcome<F::Output>, F: Future> Future for Running<'_, K, O::Value, O, F> {
    type Output = (F::Output, Status);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.task.miss.is_waiting()
            && let Some(polled) = this.task.wait(context.waker())
        {
            return polled;
        }
        let polling = Polling::new(this.task);
        let polled = this.body.poll(context);
        polling.conclude(polled)
    }
}

/// All of a running call but its body.
struct Task<'a, K: 'static, V: 'static, O> {
    miss: Miss<'a, K, V>,
    outcome: O,
    span: Option<Span>,
    /// Its references, which are on a thread's list only during a poll. So a future that is leaked
    /// leaves no address behind.
    inputs: Vec<Passed>,
}

impl<'a, K, V: Clone, O> Task<'a, K, V, O> {
    fn new(mut miss: Miss<'a, K, V>, outcome: O) -> Box<Self> {
        let mut inputs = Vec::new();
        if mem::take(&mut miss.run.passes_inputs) {
            passed::suspend(&mut inputs);
        }
        Box::new(Self {
            miss,
            outcome,
            span: None,
            inputs,
        })
    }

    /// `None` if the body is to run now.
    fn wait<R>(&mut self, waker: &Waker) -> Option<Poll<(R, Status)>>
    where
        O: Outcome<R, Value = V>,
    {
        match self.miss.poll_wait(Some(waker), self.outcome.error_type()) {
            Poll::Ready(Some((answer, status))) => {
                Some(Poll::Ready((deliver(&self.outcome, answer), status)))
            }
            Poll::Ready(None) => None,
            Poll::Pending => Some(Poll::Pending),
        }
    }
}

/// Keeps a task's run on the thread's stack for one poll, even one that panics.
struct Polling<'t, 'a, K: 'static, V: 'static, O> {
    task: &'t mut Task<'a, K, V, O>,
    _span: Option<EnteredSpan>,
}

impl<'t, 'a, K, V: Clone, O> Polling<'t, 'a, K, V, O> {
    fn new(task: &'t mut Task<'a, K, V, O>) -> Self {
        let mut _span = None;
        if let Some(engine) = task.miss.engine {
            let span = task
                .span
                .get_or_insert_with(|| engine.core.meter.telemetry.span());
            _span = Some(span.enter());
            task.miss.run.resume(&engine.core, &mut task.inputs);
        }
        Self { task, _span }
    }

    fn conclude<R>(self, polled: Poll<R>) -> Poll<(R, Status)>
    where
        O: Outcome<R, Value = V>,
    {
        match polled {
            Poll::Ready(result) => Poll::Ready(self.task.miss.finish(&self.task.outcome, result)),
            Poll::Pending => Poll::Pending,
        }
    }
}

impl<K, V, O> Drop for Polling<'_, '_, K, V, O> {
    fn drop(&mut self) {
        if let Some(engine) = self.task.miss.engine {
            self.task
                .miss
                .run
                .suspend(&engine.core, &mut self.task.inputs);
        }
    }
}
