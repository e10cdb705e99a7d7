//! Running the body of a miss, on a thread or in a task. These frames stay on the stack through a
//! recursion, so they do little themselves.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::{Loan, Miss, Start};
use crate::cache::flight::Stopwatch;
use crate::cache::flight::stack::Frame;
use crate::cache::outcome::{Outcome, Status, deliver};
use crate::cache::telemetry::EnteredSpan;

/// The thread is inside the body.
pub(super) struct Inside {
    pub frame: Frame,
    _span: EnteredSpan,
}

impl<K, V: Clone, R> Start<'_, K, V, R> {
    #[inline]
    pub(crate) fn or_run(
        self,
        outcome: &impl Outcome<R, Value = V>,
        body: impl FnOnce() -> R,
    ) -> (R, Status) {
        match self {
            Self::Done(done) => done,
            Self::Miss(mut miss) => miss.run(outcome, body),
        }
    }
}

impl<'a, K, V: Clone> Miss<'a, K, V> {
    #[inline]
    pub(crate) fn run<R, O>(&mut self, outcome: &O, body: impl FnOnce() -> R) -> (R, Status)
    where
        O: Outcome<R, Value = V>,
    {
        if let Some(joined) = self.join(outcome) {
            return joined;
        }
        let inside = self.begin();
        self.finish(inside, outcome, body())
    }

    #[inline]
    pub(crate) fn run_async<O, F>(self, outcome: O, body: F) -> Running<'a, K, V, O, F> {
        Running {
            body,
            miss: self,
            outcome,
            loans: Vec::new(),
            begun: false,
        }
    }

    #[inline]
    fn join<R, O: Outcome<R, Value = V>>(&mut self, outcome: &O) -> Option<(R, Status)> {
        if !self.is_waiting() {
            return None;
        }
        let (answer, status) = self.block_for_answer(outcome.error_type())?;
        Some((deliver(outcome, answer), status))
    }

    #[inline(never)]
    fn begin(&mut self) -> Option<Inside> {
        let core = &self.engine?.core;
        self.span = core.meter.telemetry.span();
        let inside = self.enter(Vec::new())?;
        self.stopwatch = core.meter.count(|tally| {
            tally.misses.add(1);
            // The outermost run's time includes this one's.
            if inside.frame.is_nested() {
                Stopwatch::Off
            } else {
                Stopwatch::start(tally)
            }
        });
        Some(inside)
    }

    #[inline]
    fn enter(&self, loans: Vec<Loan>) -> Option<Inside> {
        let frame = Frame::enter(self.engine?.core.identity(), self.flight, loans);
        Some(Inside {
            frame,
            _span: self.span.enter(),
        })
    }
}

pin_project! {
    /// Holds the body's future once, where an `async fn` that took it would hold it twice.
    pub struct Running<'a, K, V, O, F> {
        #[pin]
        body: F,
        miss: Miss<'a, K, V>,
        outcome: O,
        loans: Vec<Loan>,
        begun: bool,
    }
}

impl<K, O: Outcome<F::Output>, F: Future> Future for Running<'_, K, O::Value, O, F> {
    type Output = (F::Output, Status);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if this.miss.is_waiting()
            && let Some((answer, status)) = ready!(
                this.miss
                    .poll_for_answer(context.waker(), this.outcome.error_type())
            )
        {
            return Poll::Ready((deliver(this.outcome, answer), status));
        }
        let inside = match mem::replace(this.begun, true) {
            false => this.miss.begin(),
            true => this.miss.enter(mem::take(this.loans)),
        };
        match this.body.poll(context) {
            Poll::Ready(result) => Poll::Ready(this.miss.finish(inside, this.outcome, result)),
            Poll::Pending => {
                *this.loans = inside
                    .map(|inside| inside.frame.suspend())
                    .unwrap_or_default();
                Poll::Pending
            }
        }
    }
}
