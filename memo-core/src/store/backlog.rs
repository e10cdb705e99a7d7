//! The bounded queue of writes that outlive their call.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Error, ErrorKind, background};

const MAX_BYTES: usize = 128 << 20;
/// A generous guess at what a waiting write takes beside its value.
const BYTES_PER_WRITE: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Backlog(watch::Sender<BacklogSize>);

#[derive(Default)]
struct BacklogSize {
    writes: usize,
    bytes: usize,
}

/// Gives the space back however the write ends.
struct BacklogSlot {
    usage: watch::Sender<BacklogSize>,
    bytes: usize,
}

impl Backlog {
    /// Runs `write` in the background, or returns `None` if there is no space for it.
    pub(super) fn push(
        &self,
        value_bytes: usize,
        write: impl Future<Output = ()> + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let bytes = value_bytes + BYTES_PER_WRITE;
        // Releases must not crowd out results, which cannot be made again.
        let limit = if value_bytes == 0 {
            MAX_BYTES / 2
        } else {
            MAX_BYTES
        };
        let fits = self.0.send_if_modified(|usage| {
            let fits = usage.bytes + bytes <= limit;
            if fits {
                usage.writes += 1;
                usage.bytes += bytes;
            }
            fits
        });
        fits.then(|| {
            let usage = self.0.clone();
            let reservation = BacklogSlot { usage, bytes };
            background::spawn(async move {
                write.await;
                drop(reservation);
            })
        })
    }

    pub(super) async fn drain(&self, timeout: Duration) -> Result<(), Error> {
        if self.0.borrow().writes == 0 {
            return Ok(());
        }
        let mut usage = self.0.subscribe();
        // In a task, because this wait needs thread-locals that an exiting thread has lost.
        let emptied = background::spawn(async move {
            let emptied = usage.wait_for(|usage| usage.writes == 0);
            tokio::time::timeout(timeout, emptied).await.is_ok()
        });
        emptied.await.unwrap_or(false).then_some(()).ok_or_else(|| {
            let writes = self.0.borrow().writes;
            let message = format_args!("outcomes still unrecorded after {timeout:?}: {writes}");
            Error::new(ErrorKind::Unreachable, message)
        })
    }
}

impl Drop for BacklogSlot {
    fn drop(&mut self) {
        self.usage.send_modify(|usage| {
            usage.writes -= 1;
            usage.bytes -= self.bytes;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_bounded_and_keeps_space_for_results() {
        let backlog = Backlog::default();
        let stuck = |bytes| backlog.push(bytes, std::future::pending());
        let mut writes: Vec<_> = std::iter::from_fn(|| stuck(0)).take(100_000).collect();
        assert_eq!(writes.len(), MAX_BYTES / 2 / BYTES_PER_WRITE);
        writes.push(stuck(16 << 20).expect("a result still fits"));
        assert!(stuck(MAX_BYTES / 2).is_none());

        assert!(background::block_on(backlog.drain(Duration::ZERO)).is_err());
        writes.iter().for_each(JoinHandle::abort);
        background::block_on(backlog.drain(Duration::from_secs(60))).unwrap();
    }
}
