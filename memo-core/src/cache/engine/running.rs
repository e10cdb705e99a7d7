//! Running the body of a miss, on a thread or in a task. These frames stay on the stack through a
//! recursion, so they do little themselves.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use super::run::Run;
use super::{Core, Miss, Start};
use crate::cache::load::stack;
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
    /// Moves the miss off the stack, where a debug build's frames would hold several copies of it.
    pub(crate) fn take_task(&mut self) -> Box<Task<'a, K, V>> {
        stack::note_task();
        let (mut miss, mut inputs) = (mem::replace(self, Self::bypass()), Vec::new());
        if mem::take(&mut miss.run.passes_inputs) {
            passed::suspend(&mut inputs);
        }
        Box::new(Task {
            miss,
            span: None,
            inputs,
        })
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
        let engine = self.engine?;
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
        outcome: O,
        task: Box<Task<'a, K, V>>,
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
        let this = self.project();
        let joined = this.task.wait(this.outcome, waker);
        joined.map_or(Poll::Ready(None), |polled| polled.map(Some))
    }

    pub(crate) fn parts(self: Pin<&mut Self>) -> (&mut Miss<'a, K, O::Value>, &O) {
        let this = self.project();
        (&mut this.task.miss, this.outcome)
    }
}

impl<K, O: Outcome<F::Output>, F: Future> Future for Running<'_, K, O::Value, O, F> {
    type Output = (F::Output, Status);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.task.miss.is_waiting()
            && let Some(polled) = this.task.wait(this.outcome, context.waker())
        {
            return polled;
        }
        let polling = Polling::new(this.task);
        let polled = this.body.poll(context);
        polling.conclude(this.outcome, polled)
    }
}

/// All of a running call but its body.
pub struct Task<'a, K: 'static, V: 'static> {
    miss: Miss<'a, K, V>,
    span: Option<Span>,
    /// Its references, which are on a thread's list only during a poll. So a future that is leaked
    /// leaves no address behind.
    inputs: Vec<Passed>,
}

impl<'a, K, V: Clone> Task<'a, K, V> {
    #[inline]
    pub(crate) fn run<O, F>(self: Box<Self>, outcome: O, body: F) -> Running<'a, K, V, O, F> {
        Running {
            body,
            outcome,
            task: self,
        }
    }

    /// `None` if the body is to run now.
    fn wait<R>(
        &mut self,
        outcome: &impl Outcome<R, Value = V>,
        waker: &Waker,
    ) -> Option<Poll<(R, Status)>> {
        match self.miss.poll_wait(Some(waker), outcome.error_type()) {
            Poll::Ready(Some((answer, status))) => {
                Some(Poll::Ready((deliver(outcome, answer), status)))
            }
            Poll::Ready(None) => None,
            Poll::Pending => Some(Poll::Pending),
        }
    }
}

/// Keeps a task's run on the thread's stack for one poll, even one that panics.
struct Polling<'t, 'a, K: 'static, V: 'static> {
    task: &'t mut Task<'a, K, V>,
    _span: Option<EnteredSpan>,
}

impl<'t, 'a, K, V: Clone> Polling<'t, 'a, K, V> {
    fn new(task: &'t mut Task<'a, K, V>) -> Self {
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

    fn conclude<R>(
        self,
        outcome: &impl Outcome<R, Value = V>,
        polled: Poll<R>,
    ) -> Poll<(R, Status)> {
        match polled {
            Poll::Ready(result) => Poll::Ready(self.task.miss.finish(outcome, result)),
            Poll::Pending => Poll::Pending,
        }
    }
}

impl<K, V> Drop for Polling<'_, '_, K, V> {
    fn drop(&mut self) {
        if let Some(engine) = self.task.miss.engine {
            self.task
                .miss
                .run
                .suspend(&engine.core, &mut self.task.inputs);
        }
    }
}
