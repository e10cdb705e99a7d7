//! Sending the writes that wait together in one pipeline.
//!
//! They share a round trip, and one `WAIT` for the replicas, which holds up the connection.

use std::mem;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::replication::{AppliedWrite, Replication};
use crate::store::{Error, ErrorKind, background};

/// For the keys of one primary.
pub(super) struct WriteQueue {
    connection: Arc<Connection>,
    /// `None` if no replica is waited for.
    pub replication: Option<Replication>,
    /// `None` while no task is sending.
    waiting: Mutex<Option<Vec<QueuedWrite>>>,
}

struct QueuedWrite {
    slot: Slot,
    command: Cmd,
    answer: oneshot::Sender<Result<AppliedWrite, Error>>,
}

impl WriteQueue {
    pub(super) fn new(connection: &Arc<Connection>, replication: Option<Replication>) -> Arc<Self> {
        Arc::new(WriteQueue {
            connection: Arc::clone(connection),
            replication,
            waiting: Mutex::new(None),
        })
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        slot: Slot,
        command: Cmd,
    ) -> Result<AppliedWrite, Error> {
        let (answer, reply) = oneshot::channel();
        let start_sending = || {
            background::spawn(Arc::clone(self).send_waiting());
            Vec::new()
        };
        let write = QueuedWrite {
            slot,
            command,
            answer,
        };
        self.waiting
            .lock()
            .get_or_insert_with(start_sending)
            .push(write);
        let dropped = || Error::new(ErrorKind::NoReply, "Redis: the write was dropped");
        reply.await.map_err(|_| dropped())?
    }

    async fn send_waiting(self: Arc<Self>) {
        while let Some(writes) = self.take_waiting() {
            match self.send(&writes).await {
                // The client sends a whole pipeline after one key that has moved.
                Err(_) if writes.len() > 1 && self.connection.is_cluster() => {
                    let alone = |write| async {
                        let write = vec![write];
                        answer(self.send(&write).await, write);
                    };
                    join_all(writes.into_iter().map(alone)).await;
                }
                sent => answer(sent, writes),
            }
        }
    }

    /// `None` ends the task that asked.
    fn take_waiting(&self) -> Option<Vec<QueuedWrite>> {
        let mut waiting = self.waiting.lock();
        let mut writes = mem::take(waiting.as_mut()?);
        // A claim whose caller has given up must not come after its release.
        writes.retain(|write| !write.answer.is_closed());
        waiting.take_if(|_| writes.is_empty());
        waiting.is_some().then_some(writes)
    }

    async fn send(
        &self,
        writes: &[QueuedWrite],
    ) -> Result<Vec<Result<AppliedWrite, Error>>, Error> {
        let mut commands = Pipeline::with_capacity(writes.len() + 1);
        for write in writes {
            commands.add_command(write.command.clone());
        }
        if let Some(replication) = &self.replication {
            replication.add_wait(&mut commands);
        }
        let mut answers = self.connection.send(writes[0].slot, &commands).await?;
        let replicated = self.replication.as_ref().map_or(Ok(()), |replication| {
            replication.confirm(self.connection.accept(answers.pop().unwrap_or(Value::Nil)))
        });
        let written = |answer| {
            let (answer, replicated) = (self.connection.accept(answer)?, replicated.clone());
            Ok(AppliedWrite { answer, replicated })
        };
        Ok(answers.into_iter().map(written).collect())
    }
}

fn answer(sent: Result<Vec<Result<AppliedWrite, Error>>, Error>, writes: Vec<QueuedWrite>) {
    let failed = |error: Error| writes.iter().map(|_| Err(error.clone())).collect();
    let answers = sent.unwrap_or_else(failed);
    for (write, answer) in writes.into_iter().zip(answers) {
        let _ = write.answer.send(answer);
    }
}
