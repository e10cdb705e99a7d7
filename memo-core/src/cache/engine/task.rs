//! Running the body of a miss in a task.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::Miss;
use super::miss::Frame;
use super::nesting::Progress;
use crate::cache::budget;
use crate::cache::dependency::Node;
use crate::cache::load::stack;
use crate::cache::outcome::{Outcome, Status};
use crate::cache::telemetry::{EnteredSpan, Span};
use crate::key::passed::{self, Passed};

/// All of a running call but its body.
pub struct Task<'a> {
    miss: Miss<'a>,
    span: Option<Span>,
    /// Its references, which are on a thread's list only during a poll. So a future that is leaked
    /// leaves no address behind.
    inputs: Vec<Passed>,
    /// What it has read, between polls.
    node: Option<Arc<Node>>,
    /// `None` before the first poll.
    progress: Option<Progress>,
    /// It is counted among the cache's suspended recursions.
    is_suspended: bool,
}

impl<'a> Miss<'a> {
    /// Moves the miss off the stack, where a debug build's frames would hold several copies of it.
    pub(crate) fn take_task(&mut self) -> Box<Task<'a>> {
        stack::note_task();
        let (mut miss, mut inputs) = (mem::replace(self, Self::bypass()), Vec::new());
        if mem::take(&mut miss.passes_inputs) {
            passed::suspend(&mut inputs);
        }
        Box::new(Task {
            miss,
            span: None,
            inputs,
            node: None,
            progress: None,
            is_suspended: false,
        })
    }
}

impl<'a> Task<'a> {
    #[inline]
    pub(crate) fn run<O, F>(self: Box<Self>, outcome: O, body: F) -> Running<'a, O, F> {
        Running {
            body,
            outcome,
            task: self,
        }
    }

    /// Puts the run on the thread, for one poll.
    fn resume(&mut self) -> PollGuard<'_, 'a> {
        let mut _span = None;
        if let Some(engine) = self.miss.engine {
            let span = (self.span).get_or_insert_with(|| engine.counters.telemetry.span());
            _span = Some(span.enter());
            self.miss.enter(self.progress.is_none(), false);
            if let Some(node) = self.node.take() {
                stack::take_node().inspect(|fresh| node.link(fresh));
                stack::put_node(node);
            }
            if let Some(progress) = &self.progress {
                (engine.counters).count(|counts| counts.resume(self.miss.frame, progress));
                self.set_suspended(false);
            }
            if !self.inputs.is_empty() {
                passed::resume(&mut self.inputs);
                self.miss.passes_inputs = true;
            }
        }
        PollGuard { task: self, _span }
    }

    fn suspend(&mut self) {
        let Some(engine) = self.miss.engine else {
            return;
        };
        if mem::take(&mut self.miss.passes_inputs) {
            passed::suspend(&mut self.inputs);
        }
        let (frame, progress) = (self.miss.frame, self.progress.get_or_insert_default());
        engine
            .counters
            .count(|counts| counts.suspend(frame, progress));
        let is_recursion = progress.hits.is_some();
        self.set_suspended(frame == Frame::Root && is_recursion);
        self.node = stack::take_node();
        self.miss.leave(engine);
    }

    fn set_suspended(&mut self, is_suspended: bool) {
        if let Some(engine) = self.miss.engine
            && mem::replace(&mut self.is_suspended, is_suspended) != is_suspended
        {
            let change = if is_suspended { 1 } else { u32::MAX };
            (engine.counters.bounds.overflow.suspended).fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        if let Some(engine) = self.miss.engine {
            if let Some(node) = self.node.take() {
                engine.pass_on_unfinished(node);
            }
            if self.is_suspended && engine.group.exists() {
                engine.review_group();
            }
        }
        if self.is_suspended {
            self.set_suspended(false);
            budget::trim();
        }
    }
}

/// Keeps a task's run on the thread's stack for one poll, even one that panics.
struct PollGuard<'t, 'a> {
    task: &'t mut Task<'a>,
    _span: Option<EnteredSpan>,
}

impl Drop for PollGuard<'_, '_> {
    fn drop(&mut self) {
        self.task.suspend();
    }
}

pin_project! {
    /// Holds the body's future once, where an `async fn` that took it would hold it twice.
    pub struct Running<'a, O, F> {
        #[pin]
        body: F,
        outcome: O,
        task: Box<Task<'a>>,
    }
}

/// For a tier, which acts between the wait and the body.
#[cfg(feature = "store")]
impl<'a, O, F> Running<'a, O, F> {
    pub(crate) fn parts(self: Pin<&mut Self>) -> (&mut Miss<'a>, &O) {
        let this = self.project();
        (&mut this.task.miss, this.outcome)
    }
}

impl<O: Outcome<F::Output>, F: Future> Future for Running<'_, O, F> {
    type Output = (F::Output, Status);

    /// This frame stays on the stack through a recursion, so it does little itself.
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.task.miss.is_waiting()
            && let Some(polled) = wait(&mut this.task.miss, this.outcome, context)
        {
            return polled;
        }
        let polling = this.task.resume();
        let polled = this.body.poll(context);
        conclude(polling, this.outcome, polled)
    }
}

/// `None` if the body is to run now.
#[cold]
fn wait<R>(
    miss: &mut Miss<'_>,
    outcome: &impl Outcome<R>,
    context: &Context<'_>,
) -> Option<Poll<(R, Status)>> {
    match miss.join(outcome, Some(context.waker())) {
        Poll::Ready(Some(joined)) => Some(Poll::Ready(joined)),
        Poll::Ready(None) => None,
        Poll::Pending => Some(Poll::Pending),
    }
}

fn conclude<R>(
    polling: PollGuard<'_, '_>,
    outcome: &impl Outcome<R>,
    polled: Poll<R>,
) -> Poll<(R, Status)> {
    match polled {
        Poll::Ready(result) => Poll::Ready(polling.task.miss.finish(outcome, result)),
        Poll::Pending => Poll::Pending,
    }
}
