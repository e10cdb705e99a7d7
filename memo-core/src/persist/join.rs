//! Running many requests side by side.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

/// Enough to share round trips and commits, and few enough to poll them all at each wake.
const AT_ONCE: usize = 128;

/// Runs futures side by side, and gives their outputs in order.
pub(super) async fn join_all<F: Future>(
    futures: impl ExactSizeIterator<Item = F>,
) -> Vec<F::Output> {
    let mut outputs = Vec::from_iter((0..futures.len()).map(|_| None));
    let (mut unstarted, mut running) = (futures.enumerate(), Vec::new());
    poll_fn(|context| {
        let mut is_pending = |(index, future): &mut (usize, Pin<Box<F>>)| {
            let polled = future.as_mut().poll(context);
            polled
                .map(|output| outputs[*index] = Some(output))
                .is_pending()
        };
        running.retain_mut(&mut is_pending);
        while running.len() < AT_ONCE
            && let Some((index, future)) = unstarted.next()
        {
            let mut started = (index, Box::pin(future));
            if is_pending(&mut started) {
                running.push(started);
            }
        }
        if running.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    outputs.into_iter().flatten().collect()
}
