//! Waiting until the replicas have a write.
//!
//! `WAIT` answers for what its own connection wrote, so it goes in one pipeline with the writes. It
//! also holds up that connection, so writes that wait together share one.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::oneshot;

use super::connection::Connection;
use super::record::parse;
use crate::store::{Error, ErrorKind, background};

const WAIT_MILLIS: u64 = 1000;

/// A write that the primary has applied.
pub(super) struct Written {
    pub answer: Value,
    pub replicated: Result<(), Error>,
}

impl Written {
    /// Where no replica is waited for.
    pub(super) fn unreplicated(answer: Value) -> Written {
        let replicated = Ok(());
        Written { answer, replicated }
    }

    /// For a write that the caller is about to rely on.
    pub(super) fn confirmed(self) -> Result<Value, Error> {
        self.replicated.map(|()| self.answer)
    }
}

pub(super) struct Replication {
    connection: Arc<Connection>,
    required: usize,
    /// How many were keeping up at the survey. Waiting for more would only delay the answer.
    available: usize,
    has_fallen_short: AtomicBool,
    /// `None` while no task is sending.
    waiting: Mutex<Option<Vec<Write>>>,
}

struct Write {
    slot: Slot,
    command: Cmd,
    answer: oneshot::Sender<Result<Written, Error>>,
}

impl Replication {
    pub(super) fn new(
        connection: &Arc<Connection>,
        required: usize,
        available: usize,
    ) -> Arc<Replication> {
        Arc::new(Replication {
            connection: Arc::clone(connection),
            required,
            available,
            has_fallen_short: AtomicBool::new(available < required),
            waiting: Mutex::new(None),
        })
    }

    pub(super) fn has_fallen_short(&self) -> bool {
        self.has_fallen_short.load(Relaxed)
    }

    pub(super) fn require_available(&self) -> Result<(), Error> {
        self.require(self.available, ErrorKind::NotDurable, "are keeping up")
    }

    fn require(&self, count: usize, kind: ErrorKind, what: &str) -> Result<(), Error> {
        let required = self.required;
        if count >= required {
            return Ok(());
        }
        self.has_fallen_short.store(true, Relaxed);
        let message = format_args!(
            "Redis: only {count} of {required} replicas {what}, so a failover could lose the \
             record; bring them back, or say how many must have it with ?replicas=N"
        );
        Err(Error::new(kind, message))
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        slot: Slot,
        command: Cmd,
    ) -> Result<Written, Error> {
        let (answer, reply) = oneshot::channel();
        let start_sending = || {
            background::spawn(Arc::clone(self).send_waiting());
            Vec::new()
        };
        let write = Write {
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
    fn take_waiting(&self) -> Option<Vec<Write>> {
        let mut waiting = self.waiting.lock();
        let mut writes = mem::take(waiting.as_mut()?);
        // A claim whose caller has given up must not come after its release.
        writes.retain(|write| !write.answer.is_closed());
        waiting.take_if(|_| writes.is_empty());
        waiting.is_some().then_some(writes)
    }

    async fn send(&self, writes: &[Write]) -> Result<Vec<Result<Written, Error>>, Error> {
        let mut commands = Pipeline::with_capacity(writes.len() + 1);
        for write in writes {
            commands.add_command(write.command.clone());
        }
        commands
            .cmd("WAIT")
            .arg(self.required.min(self.available))
            .arg(WAIT_MILLIS);
        let mut answers = self.connection.send(writes[0].slot, &commands).await?;
        let count = self.connection.accept(answers.pop().unwrap_or(Value::Nil));
        // Whatever went wrong, the primary has the writes.
        let replicated = match count.and_then(parse) {
            Ok(count) => self.require(count, ErrorKind::NoReply, "confirmed the write"),
            Err(error) => Err(Error::new(ErrorKind::NoReply, error).context("WAIT failed")),
        };
        let written = |answer| {
            let (answer, replicated) = (self.connection.accept(answer)?, replicated.clone());
            Ok(Written { answer, replicated })
        };
        Ok(answers.into_iter().map(written).collect())
    }
}

fn answer(sent: Result<Vec<Result<Written, Error>>, Error>, writes: Vec<Write>) {
    let failed = |error: Error| writes.iter().map(|_| Err(error.clone())).collect();
    let answers = sent.unwrap_or_else(failed);
    for (write, answer) in writes.into_iter().zip(answers) {
        let _ = write.answer.send(answer);
    }
}
