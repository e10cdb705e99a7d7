//! The order of a miss's steps in a task.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::call::Miss;
use super::errand::{Done, Ending, Errand};
use crate::cache::engine::{self, Running};
use crate::cache::outcome::{SharedOutcome, Status};
use crate::store::Error;

pub(super) type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pin_project! {
    /// Holds the body's future once, and never an `Err` across a wait, which need not be `Send`.
    pub struct Persisting<K: 'static, V: 'static, O, F> {
        #[pin]
        running: Running<'static, O, F>,
        stage: Stage<K, V>,
    }
}

enum Stage<K: 'static, V: 'static> {
    /// Waits for another caller in this process, if there is one.
    Joining(Box<Errand<K, V>>),
    Inquiring(Boxed<Box<Errand<K, V>>>),
    Computing(Option<Box<Errand<K, V>>>),
    Concluding(Boxed<(V, Option<Error>)>),
}

/// A [`Miss`] that has left the stack.
pub struct Task<K: 'static, V: 'static> {
    in_memory: Box<engine::Task<'static>>,
    errand: Option<Box<Errand<K, V>>>,
}

pub fn take_task<R, K, O: SharedOutcome<R>>(
    miss: &mut Miss<K, O::Value>,
    _: &O,
) -> Task<K, O::Value> {
    let (in_memory, errand) = (miss.in_memory.take_task(), miss.errand.take());
    Task { in_memory, errand }
}

pub fn run_async<K, O: SharedOutcome<F::Output>, F: Future>(
    Task { in_memory, errand }: Task<K, O::Value>,
    outcome: O,
    body: F,
) -> Persisting<K, O::Value, O, F> {
    Persisting {
        running: in_memory.run(outcome, body),
        stage: errand.map_or(Stage::Computing(None), Stage::Joining),
    }
}

impl<K, O, F> Future for Persisting<K, O::Value, O, F>
where
    K: Send + Sync,
    O: SharedOutcome<F::Output>,
    F: Future,
{
    type Output = Done<F::Output>;

    /// This frame stays on the stack through a recursion, so it does little itself.
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(polled) = this.stage.advance(this.running.as_mut(), context) {
            return polled;
        }
        let polled = this.running.as_mut().poll(context);
        this.stage.after_body(polled, this.running, context)
    }
}

impl<K: Send + Sync, V: Clone + Send + Sync> Stage<K, V> {
    /// `None` when it is the body's turn.
    fn advance<F: Future, O: SharedOutcome<F::Output, Value = V>>(
        &mut self,
        mut running: Pin<&mut Running<'static, O, F>>,
        context: &mut Context<'_>,
    ) -> Option<Poll<Done<F::Output>>> {
        if let Stage::Joining(_) = self {
            let (miss, outcome) = running.as_mut().parts();
            match miss.join(outcome, Some(context.waker())) {
                Poll::Pending => return Some(Poll::Pending),
                Poll::Ready(Some(joined)) => return Some(Poll::Ready(joined.into())),
                Poll::Ready(None) => {}
            }
            if let Stage::Joining(errand) = mem::replace(self, Stage::Computing(None))
                && running.as_mut().parts().0.is_reserved()
            {
                running.as_mut().parts().0.note_verdict();
                *self = Stage::Inquiring(Box::pin(
                    errand.inquire(Some(running.as_mut().parts().0.patience())),
                ));
            }
        }
        let (miss, outcome) = running.parts();
        match self {
            Stage::Inquiring(inquiry) => {
                let Poll::Ready(mut errand) = inquiry.as_mut().poll(context) else {
                    return Some(Poll::Pending);
                };
                let answer = errand.answer(miss, outcome);
                *self = Stage::Computing(Some(errand));
                answer.map(Poll::Ready)
            }
            Stage::Concluding(writing) => {
                let done = |(value, failure)| Done(outcome.wrap(value), Status::Computed, failure);
                Some(writing.as_mut().poll(context).map(done))
            }
            Stage::Joining(_) | Stage::Computing(_) => None,
        }
    }

    fn after_body<F: Future, O: SharedOutcome<F::Output, Value = V>>(
        &mut self,
        polled: Poll<(F::Output, Status)>,
        mut running: Pin<&mut Running<'static, O, F>>,
        context: &mut Context<'_>,
    ) -> Poll<Done<F::Output>> {
        let (result, status) = ready!(polled);
        let Stage::Computing(Some(mut errand)) = mem::replace(self, Stage::Computing(None)) else {
            return Poll::Ready(Done(result, status, None));
        };
        let (miss, outcome) = running.as_mut().parts();
        let value = outcome.value(&result);
        match (errand.ending(value, status, miss), value) {
            (ending @ (Ending::Value { .. } | Ending::Unkept(_)), Some(value))
                if errand.has_ticket() =>
            {
                let value = value.clone();
                *self =
                    Stage::Concluding(Box::pin(async { (value, errand.conclude(ending).await) }));
                self.advance(running, context).unwrap_or(Poll::Pending)
            }
            // Dropping the errand releases its claim in the background.
            _ => Poll::Ready(Done(result, status, errand.account())),
        }
    }
}
