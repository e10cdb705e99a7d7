//! Running the body of a miss, on a thread or in a task. These frames stay on the stack through a
//! recursion, so they do little themselves.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

use super::{Core, Miss, Start};
use crate::cache::flight::stack::Frame;
use crate::cache::flight::{FlightId, Loan, Stopwatch};
use crate::cache::outcome::{Outcome, Status, deliver};
use crate::cache::telemetry::{EnteredSpan, Span};

/// The thread is inside the body.
pub(super) struct Inside {
    pub stopwatch: Stopwatch,
    pub frame: Frame,
    _span: EnteredSpan,
}

impl Core {
    #[inline]
    fn enter(&self, flight: Option<FlightId>) -> Frame {
        let frame = Frame::enter(self.identity(), flight);
        if frame.is_nested() {
            // Now, so that it covers what other threads compute while this call waits for them.
            frame.open_loan(self.identity(), &|| self.lender.lend(self.identity()));
        }
        frame
    }

    fn begin_run(&self, flight: Option<FlightId>, span: &mut Span) -> Inside {
        *span = self.meter.telemetry.span();
        let frame = self.enter(flight);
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
        suspended: &mut Suspended,
    ) -> Inside {
        let frame = self.enter(flight);
        if !suspended.loans.is_empty() {
            frame.resume(mem::take(&mut suspended.loans));
        }
        Inside {
            stopwatch: suspended.stopwatch,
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
            task: Box::new(Task {
                miss: self,
                outcome,
                suspended: None,
                span: Span::default(),
            }),
        }
    }

    #[cold]
    pub(crate) fn join<R, O: Outcome<R, Value = V>>(&mut self, outcome: &O) -> Option<(R, Status)> {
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
        let inside = this.task.enter();
        this.task.leave(inside, this.body.poll(context))
    }
}

/// All of a running call but its body.
struct Task<'a, K, V, O> {
    miss: Miss<'a, K, V>,
    outcome: O,
    span: Span,
    suspended: Option<Suspended>,
}

/// What a body that has begun keeps between polls.
struct Suspended {
    stopwatch: Stopwatch,
    loans: Vec<Loan>,
}

impl<K, V: Clone, O> Task<'_, K, V, O> {
    /// `None` if the body is to run now.
    fn wait<R>(&mut self, waker: &Waker) -> Option<Poll<(R, Status)>>
    where
        O: Outcome<R, Value = V>,
    {
        match self.miss.poll_for_answer(waker, self.outcome.error_type()) {
            Poll::Ready(found) => {
                found.map(|(answer, status)| Poll::Ready((deliver(&self.outcome, answer), status)))
            }
            Poll::Pending => Some(Poll::Pending),
        }
    }

    #[inline]
    fn enter(&mut self) -> Option<Inside> {
        match (&mut self.suspended, self.miss.engine) {
            (Some(suspended), Some(engine)) => Some(engine.core.resume_run(
                self.miss.flight,
                &self.span,
                suspended,
            )),
            _ => self.miss.begin(&mut self.span),
        }
    }

    #[inline]
    fn leave<R>(&mut self, inside: Option<Inside>, polled: Poll<R>) -> Poll<(R, Status)>
    where
        O: Outcome<R, Value = V>,
    {
        match polled {
            Poll::Ready(result) => Poll::Ready(self.miss.finish(inside, &self.outcome, result)),
            Poll::Pending => {
                if let Some(Inside {
                    stopwatch, frame, ..
                }) = inside
                {
                    let loans = frame.suspend();
                    self.suspended = Some(Suspended { stopwatch, loans });
                }
                Poll::Pending
            }
        }
    }
}
