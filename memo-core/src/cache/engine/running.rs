//! Running the body of a miss, on a thread or in a task. These frames stay on the stack through a
//! recursion, so they do little themselves.

#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::{Core, Loan, Miss, Start};
use crate::cache::flight::stack::Frame;
use crate::cache::flight::{FlightId, Stopwatch};
use crate::cache::outcome::{Outcome, Status, deliver};
use crate::cache::telemetry::{EnteredSpan, Span};

/// The thread is inside the body.
pub(super) struct Inside {
    pub stopwatch: Stopwatch,
    pub frame: Frame,
    _span: EnteredSpan,
}

impl Core {
    fn begin_run(&self, flight: Option<FlightId>, span: &mut Span) -> Inside {
        *span = self.meter.telemetry.span();
        let frame = Frame::enter(self.identity(), flight);
        let stopwatch = self.meter.count(|tally| {
            tally.misses.add(1);
            // The outermost run's time includes this one's.
            if frame.is_nested() {
                Stopwatch::Off
            } else {
                Stopwatch::start(tally)
            }
        });
        Inside {
            stopwatch,
            frame,
            _span: span.enter(),
        }
    }

    fn resume_run(
        &self,
        flight: Option<FlightId>,
        span: &Span,
        stopwatch: Stopwatch,
        loans: Vec<Loan>,
    ) -> Inside {
        let frame = Frame::enter(self.identity(), flight);
        if !loans.is_empty() {
            frame.resume(loans);
        }
        Inside {
            stopwatch,
            frame,
            _span: span.enter(),
        }
    }
}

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
    let inside = miss.begin(&mut Span::default());
    miss.finish(inside, outcome, body())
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

impl<'a, K, V: Clone> Miss<'a, K, V> {
    #[inline]
    pub(crate) fn run_async<O, F>(self, outcome: O, body: F) -> Running<'a, K, V, O, F> {
        Running {
            body,
            miss: self,
            outcome,
            loans: Vec::new(),
            begun: None,
            span: Span::default(),
        }
    }

    #[cold]
    fn join<R, O: Outcome<R, Value = V>>(&mut self, outcome: &O) -> Option<(R, Status)> {
        let (answer, status) = self.block_for_answer(outcome.error_type())?;
        Some((deliver(outcome, answer), status))
    }

    #[inline]
    fn begin(&self, span: &mut Span) -> Option<Inside> {
        Some(self.engine?.core.begin_run(self.flight, span))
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
        begun: Option<Stopwatch>,
        span: Span,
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
        let inside = match (*this.begun, this.miss.engine) {
            (Some(stopwatch), Some(engine)) => Some(engine.core.resume_run(
                this.miss.flight,
                this.span,
                stopwatch,
                mem::take(this.loans),
            )),
            _ => this.miss.begin(this.span),
        };
        *this.begun = inside.as_ref().map(|inside| inside.stopwatch);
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
