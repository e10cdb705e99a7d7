//! The order of a miss's steps in a task.
#![allow(missing_docs, reason = "public for the macro's output alone")]

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::call::Miss;
use super::load::{CallResult, RunOutput, StoreLoad};
use crate::cache::engine::{self, Running};
use crate::cache::outcome::{SharedOutcome, Status};
use crate::store::Error;

pub(super) type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pin_project! {
    /// Holds the body's future once, and never an `Err` across a wait, which need not be `Send`.
    pub struct Persisting<K: 'static, V: 'static, O, F> {
        #[pin]
        running: Running<'static, O, F>,
        stage: AsyncStage<K, V>,
    }
}

enum AsyncStage<K: 'static, V: 'static> {
    /// Waits for another caller in this process, if there is one.
    Joining(Box<StoreLoad<K, V>>),
    LookingUp(Boxed<Box<StoreLoad<K, V>>>),
    Computing(Option<Box<StoreLoad<K, V>>>),
    Writing(Boxed<(V, Option<Error>)>),
}

/// A [`Miss`] that has left the stack.
pub struct AsyncMiss<K: 'static, V: 'static> {
    in_memory: Box<engine::Task<'static>>,
    load: Option<Box<StoreLoad<K, V>>>,
}

pub fn take_task<R, K, O: SharedOutcome<R>>(
    miss: &mut Miss<K, O::Value>,
    _: &O,
) -> AsyncMiss<K, O::Value> {
    let (in_memory, load) = (miss.in_memory.take_task(), miss.load.take());
    AsyncMiss { in_memory, load }
}

pub fn run_async<K, O: SharedOutcome<F::Output>, F: Future>(
    AsyncMiss { in_memory, load }: AsyncMiss<K, O::Value>,
    outcome: O,
    body: F,
) -> Persisting<K, O::Value, O, F> {
    Persisting {
        running: in_memory.run(outcome, body),
        stage: load.map_or(AsyncStage::Computing(None), AsyncStage::Joining),
    }
}

impl<K, O, F> Future for Persisting<K, O::Value, O, F>
where
    K: Send + Sync,
    O: SharedOutcome<F::Output>,
    F: Future,
{
    type Output = CallResult<F::Output>;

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

impl<K: Send + Sync, V: Clone + Send + Sync> AsyncStage<K, V> {
    /// `None` when it is the body's turn.
    fn advance<F: Future, O: SharedOutcome<F::Output, Value = V>>(
        &mut self,
        mut running: Pin<&mut Running<'static, O, F>>,
        context: &mut Context<'_>,
    ) -> Option<Poll<CallResult<F::Output>>> {
        if let AsyncStage::Joining(_) = self {
            let (miss, outcome) = running.as_mut().parts();
            match miss.join(outcome, Some(context.waker())) {
                Poll::Pending => return Some(Poll::Pending),
                Poll::Ready(Some(joined)) => return Some(Poll::Ready(joined.into())),
                Poll::Ready(None) => {}
            }
            if let AsyncStage::Joining(load) = mem::replace(self, AsyncStage::Computing(None))
                && running.as_mut().parts().0.is_reserved()
            {
                running.as_mut().parts().0.note_verdict();
                *self = AsyncStage::LookingUp(Box::pin(
                    load.look_up(Some(running.as_mut().parts().0.patience())),
                ));
            }
        }
        let (miss, outcome) = running.parts();
        match self {
            AsyncStage::LookingUp(lookup) => {
                let Poll::Ready(mut load) = lookup.as_mut().poll(context) else {
                    return Some(Poll::Pending);
                };
                let answer = load.answer(miss, outcome);
                *self = AsyncStage::Computing(Some(load));
                answer.map(Poll::Ready)
            }
            AsyncStage::Writing(writing) => {
                let done =
                    |(value, failure)| CallResult(outcome.wrap(value), Status::Computed, failure);
                Some(writing.as_mut().poll(context).map(done))
            }
            AsyncStage::Joining(_) | AsyncStage::Computing(_) => None,
        }
    }

    fn after_body<F: Future, O: SharedOutcome<F::Output, Value = V>>(
        &mut self,
        polled: Poll<(F::Output, Status)>,
        mut running: Pin<&mut Running<'static, O, F>>,
        context: &mut Context<'_>,
    ) -> Poll<CallResult<F::Output>> {
        let (result, status) = ready!(polled);
        let AsyncStage::Computing(Some(mut load)) = mem::replace(self, AsyncStage::Computing(None))
        else {
            return Poll::Ready(CallResult(result, status, None));
        };
        let (miss, outcome) = running.as_mut().parts();
        let value = outcome.value(&result);
        match (load.output(value, status, miss), value) {
            (output @ (RunOutput::Value { .. } | RunOutput::Unkept(_)), Some(value))
                if load.has_write_token() =>
            {
                let value = value.clone();
                *self = AsyncStage::Writing(Box::pin(async { (value, load.finish(output).await) }));
                self.advance(running, context).unwrap_or(Poll::Pending)
            }
            // Dropping the load releases its claim in the background.
            _ => Poll::Ready(CallResult(result, status, load.report_failure())),
        }
    }
}
