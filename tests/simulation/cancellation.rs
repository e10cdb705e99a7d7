//! Dropping a future at a chosen await.

use std::pin::Pin;
use std::task::{Context, Poll};

/// Awaits count from 0, and only those that suspend the future.
#[derive(Clone, Copy, Debug)]
pub enum DropAt {
    /// What it awaits is still on its way.
    Waiting(usize),
    /// What it awaits has happened, and it is not polled again.
    Woken(usize),
}

impl DropAt {
    pub fn both(index: usize) -> [DropAt; 2] {
        [DropAt::Waiting(index), DropAt::Woken(index)]
    }
}

/// Gives `None` if it dropped the work.
pub struct Cancellable<F> {
    work: Option<Pin<Box<F>>>,
    at: Option<DropAt>,
    pub awaits: usize,
}

impl<F> Cancellable<F> {
    pub fn new(work: F, at: Option<DropAt>) -> Self {
        Cancellable {
            work: Some(Box::pin(work)),
            at,
            awaits: 0,
        }
    }
}

impl<F: Future> Future for Cancellable<F> {
    type Output = Option<F::Output>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut work = self.work.take().expect("polled after its end");
        if matches!(self.at, Some(DropAt::Woken(index)) if index + 1 == self.awaits) {
            return Poll::Ready(None);
        }
        if let Poll::Ready(output) = work.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        if matches!(self.at, Some(DropAt::Waiting(index)) if index == self.awaits) {
            return Poll::Ready(None);
        }
        self.awaits += 1;
        self.work = Some(work);
        Poll::Pending
    }
}
