//! Writes that wait together share a statement, and so a round trip and a commit.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::provider::Provider;
use super::statements::{HasRecordId, WriteResults};
use super::{Schema, Session};
use crate::store::backend::{OwnedDraft, Reply};
use crate::store::background;
use crate::store::{Error, ErrorKind};

/// A write waits only while this many statements are under way.
const MAX_STATEMENTS: usize = 3;
const MAX_WRITES_PER_STATEMENT: usize = 128;
const MAX_BYTES_PER_STATEMENT: usize = 256 << 10;
const MAX_WAIT: Duration = Duration::from_secs(4);

type WriteFuture<'a, T> = Pin<Box<dyn Future<Output = WriteResults<T>> + Send + 'a>>;
type WriteAll<K, T> = for<'a> fn(Session<'a>, &'a [(K, OwnedDraft)]) -> WriteFuture<'a, T>;

/// Writes of one sort, each with a key `K` and an answer `T`.
pub(super) struct Queue<K, T> {
    provider: Arc<Provider>,
    schema: Arc<Schema>,
    write_all: WriteAll<K, T>,
    state: Mutex<QueueState<K, T>>,
}

struct QueueState<K, T> {
    waiting: VecDeque<Waiting<K, T>>,
    senders: usize,
}

struct Waiting<K, T> {
    write: (K, OwnedDraft),
    since: Instant,
    answer: oneshot::Sender<Result<T, Error>>,
}

impl<K: HasRecordId, T: Send + 'static> Queue<K, T> {
    pub(super) fn new(
        provider: &Arc<Provider>,
        schema: &Arc<Schema>,
        write_all: WriteAll<K, T>,
    ) -> Arc<Self> {
        Arc::new(Queue {
            provider: Arc::clone(provider),
            schema: Arc::clone(schema),
            write_all,
            state: Mutex::new(QueueState {
                waiting: VecDeque::new(),
                senders: 0,
            }),
        })
    }

    pub(super) fn push(self: &Arc<Self>, target: K, draft: OwnedDraft) -> Reply<T> {
        let (answer, reply) = Reply::channel();
        let waiting = Waiting {
            write: (target, draft),
            since: Instant::now(),
            answer,
        };
        let mut state = self.state.lock();
        state.waiting.push_back(waiting);
        if state.senders < MAX_STATEMENTS {
            state.senders += 1;
            drop(state);
            background::spawn(Arc::clone(self).send_all());
        }
        reply
    }

    async fn send_all(self: Arc<Self>) {
        while let Some(mut group) = self.take_group() {
            let since = group[0].since;
            // Statements that lock rows in one order cannot deadlock.
            group.sort_by(|a, b| a.write.0.id().cmp(b.write.0.id()));
            let split = |waiting: Waiting<K, T>| (waiting.write, waiting.answer);
            let (writes, senders): (Vec<_>, Vec<_>) = group.into_iter().map(split).unzip();
            match Box::pin(background::in_time(self.send(&writes, since))).await {
                Ok(Ok(answers)) => {
                    for (sender, answer) in senders.into_iter().zip(answers) {
                        let _ = sender.send(answer);
                    }
                }
                // Nothing was written. One record, locked by a transaction, must not fail the rest.
                Ok(Err(error)) if writes.len() > 1 && error.kind() == ErrorKind::Busy => {
                    for (sender, write) in senders.into_iter().zip(writes) {
                        let queue = Arc::clone(&self);
                        background::spawn(async move {
                            let alone = [write];
                            let sent = background::in_time(queue.send(&alone, since)).await;
                            let _ = sender.send(sent.and_then(|answers| answers?.remove(0)));
                        });
                    }
                }
                Ok(Err(error)) | Err(error) => {
                    for sender in senders {
                        let _ = sender.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    /// The outer error says that there was no connection to send them on.
    async fn send(
        &self,
        writes: &[(K, OwnedDraft)],
        since: Instant,
    ) -> Result<WriteResults<T>, Error> {
        let mut checkout = self.provider.check_out(since).await?;
        let answers = (self.write_all)(checkout.session(&self.schema), writes).await;
        Ok(checkout.check_in(answers))
    }

    /// `None` ends the sender that asked.
    fn take_group(&self) -> Option<Vec<Waiting<K, T>>> {
        let mut state = self.state.lock();
        let (mut group, mut bytes, now) = (Vec::new(), 0, Instant::now());
        while group.len() < MAX_WRITES_PER_STATEMENT
            && bytes < MAX_BYTES_PER_STATEMENT
            && let Some(waiting) = state.waiting.pop_front()
        {
            if now - waiting.since > MAX_WAIT {
                let message = "PostgreSQL is too slow: earlier writes are still waiting for it";
                let _ = waiting
                    .answer
                    .send(Err(Error::new(ErrorKind::Busy, message)));
            } else {
                bytes += waiting.write.1.as_draft().value.len();
                group.push(waiting);
            }
        }
        if group.is_empty() {
            state.senders -= 1;
            return None;
        }
        Some(group)
    }
}
