//! What every operation of a backend returns.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;

use crate::store::background::{in_time, spawn};
#[cfg(feature = "metrics")]
use crate::store::telemetry::OperationTimer;
use crate::store::{Error, ErrorKind};

/// The answer to a backend operation, now or later. The operation goes on if this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reply<T> {
    state: ReplyState<T>,
    #[cfg(feature = "metrics")]
    timer: Option<OperationTimer>,
}

#[derive(Debug)]
enum ReplyState<T> {
    Now(Option<Result<T, Error>>),
    Later(oneshot::Receiver<Result<T, Error>>),
}

impl<T> Reply<T> {
    /// An answer that is known already.
    #[inline]
    pub fn ready(answer: Result<T, Error>) -> Reply<T> {
        Reply::new(ReplyState::Now(Some(answer)))
    }

    /// Runs `operation` on the stores' own Tokio runtime, where it must not block. After five
    /// seconds it is dropped and the answer is [`ErrorKind::NoReply`].
    pub fn spawn(operation: impl Future<Output = Result<T, Error>> + Send + 'static) -> Reply<T>
    where
        T: Send + 'static,
    {
        let (sender, reply) = Reply::channel();
        spawn(async move { drop(sender.send(in_time(operation).await)) });
        reply
    }

    /// An answer that is known already needs no runtime.
    pub(super) fn map<U>(self, change: fn(T) -> U) -> Reply<U>
    where
        T: Send + 'static,
        U: Send + 'static,
    {
        match self.state {
            ReplyState::Now(answer) => Reply::new(ReplyState::Now(answer.map(|it| it.map(change)))),
            ReplyState::Later(_) => Reply::spawn(async move { self.await.map(change) }),
        }
    }

    pub(in crate::store) fn channel() -> (oneshot::Sender<Result<T, Error>>, Reply<T>) {
        let (sender, receiver) = oneshot::channel();
        (sender, Reply::new(ReplyState::Later(receiver)))
    }

    #[inline]
    fn new(state: ReplyState<T>) -> Reply<T> {
        Reply {
            state,
            #[cfg(feature = "metrics")]
            timer: None,
        }
    }

    #[cfg(feature = "metrics")]
    pub(in crate::store) fn timed(mut self, timer: OperationTimer) -> Reply<T> {
        self.timer = Some(timer);
        self
    }
}

impl<T> Unpin for Reply<T> {}

impl<T> Future for Reply<T> {
    type Output = Result<T, Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = match &mut self.state {
            ReplyState::Now(answer) => answer.take(),
            ReplyState::Later(receiver) => ready!(Pin::new(receiver).poll(cx)).ok(),
        };
        let panicked = || Err(Error::new(ErrorKind::NoReply, "the backend panicked"));
        let answer = answer.unwrap_or_else(panicked);
        #[cfg(feature = "metrics")]
        if let Some(timer) = self.timer.take() {
            timer.stop(answer.as_ref().err());
        }
        Poll::Ready(answer)
    }
}
