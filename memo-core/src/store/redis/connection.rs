//! Sending commands to the server that holds their key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::try_join_all;
use redis::cluster_routing::{Route, SingleNodeRoutingInfo, Slot, SlotAddr};
use redis::{Cmd, ConnectionLike, FromRedisValue, Pipeline, RedisResult, Value};

use super::failure::failure;
use super::record::{self, Extent, parse};
use super::script::Script;
use super::transport::Transport;
use crate::store::Error;
use crate::store::backend::Stored;

pub(super) struct Connection {
    pub transport: Transport,
    /// A request has failed in a way that a new connection or another primary may cure.
    pub has_failed: AtomicBool,
}

impl Connection {
    pub(super) fn new(transport: Transport) -> Arc<Connection> {
        let has_failed = AtomicBool::new(false);
        Arc::new(Connection {
            transport,
            has_failed,
        })
    }

    pub(super) fn is_cluster(&self) -> bool {
        matches!(self.transport, Transport::Cluster(_))
    }

    /// A cluster's client mends its own connections.
    pub(super) fn is_broken(&self) -> bool {
        !self.is_cluster() && self.has_failed.load(Relaxed)
    }

    pub(super) async fn query<T: FromRedisValue>(
        &self,
        key: &[u8],
        command: Cmd,
    ) -> Result<T, Error> {
        let mut alone = Pipeline::with_capacity(1);
        alone.add_command(command);
        parse(self.query_all(Slot::for_key(key), &alone).await?.remove(0))
    }

    /// Runs commands in order, on the server that holds `slot`.
    pub(super) async fn query_all(
        &self,
        slot: Slot,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, Error> {
        let answers = self.send(slot, commands).await?.into_iter();
        answers.map(|answer| self.accept(answer)).collect()
    }

    /// Runs a command for each key, wherever that is.
    pub(super) async fn for_each(
        &self,
        keys: &[Vec<u8>],
        command: impl Fn(&[u8]) -> Cmd,
    ) -> Result<Vec<Value>, Error> {
        if self.is_cluster() || keys.is_empty() {
            return try_join_all(keys.iter().map(|key| self.query(key, command(key)))).await;
        }
        let mut commands = Pipeline::with_capacity(keys.len());
        keys.iter()
            .for_each(|key| _ = commands.add_command(command(key)));
        self.query_all(Slot::for_key(&keys[0]), &commands).await
    }

    /// The keys whose answers to [`record::get_state`] are wanted.
    pub(super) async fn select(
        &self,
        keys: Vec<Vec<u8>>,
        is_wanted: fn(&Value) -> bool,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let states = self.for_each(&keys, record::get_state).await?;
        let wanted = keys
            .into_iter()
            .zip(states)
            .filter(|(_, state)| is_wanted(state));
        Ok(wanted.map(|(key, _)| key).collect())
    }

    pub(super) async fn records(
        &self,
        keys: &[Vec<u8>],
        extent: Extent,
    ) -> Result<Vec<Option<Stored>>, Error> {
        // Each node has its own clock, and a redirection is followed for one command only.
        if self.is_cluster() || keys.is_empty() {
            let answers = self.for_each(keys, |key| record::get(key, extent)).await?;
            return answers.into_iter().map(record::read).collect();
        }
        self.records_on_one_server(keys, extent).await
    }

    /// In one request. It fails unless the server of the first key holds them all.
    pub(super) async fn records_on_one_server(
        &self,
        keys: &[Vec<u8>],
        extent: Extent,
    ) -> Result<Vec<Option<Stored>>, Error> {
        let mut commands = Pipeline::with_capacity(keys.len() + 1);
        // Before the reads, so that no lease seems to run out before it has.
        commands.cmd("TIME");
        for key in keys {
            commands.add_command(record::get_fields(key, extent));
        }
        let mut answers = self.query_all(Slot::for_key(&keys[0]), &commands).await?;
        let now = record::millis_of(answers.remove(0))?;
        let read = |fields| record::read_fields(fields, now);
        answers.into_iter().map(read).collect()
    }

    /// [`Connection::query_all`], with each command's refusal left for [`Connection::accept`].
    pub(super) async fn send(&self, slot: Slot, commands: &Pipeline) -> Result<Vec<Value>, Error> {
        let answers = self.send_once(slot, commands).await?;
        if !answers.iter().any(lacks_script) {
            return Ok(answers);
        }
        // Only behind the same commands do the scripts follow the same redirections.
        let mut loading = commands.clone();
        for script in Script::all() {
            loading.add_command(script.load());
        }
        let mut answers = self.send_once(slot, &loading).await?;
        for loaded in answers.split_off(commands.len()) {
            self.accept(loaded)?;
        }
        match answers.iter().any(lacks_script) {
            true => self.send_once(slot, commands).await,
            false => Ok(answers),
        }
    }

    async fn send_once(&self, slot: Slot, commands: &Pipeline) -> Result<Vec<Value>, Error> {
        let count = commands.len();
        self.review(match &self.transport {
            Transport::Single(primary) | Transport::Sentinel(primary) => {
                let mut connection = primary.connection.clone();
                connection.send_packed_commands(commands, 0, count).await
            }
            Transport::Blocking(connection) => {
                let packed = commands.get_packed_pipeline();
                connection.lock().req_packed_commands(&packed, 0, count)
            }
            Transport::Cluster(cluster) => {
                let route = Route::with_slot(slot, SlotAddr::Master);
                let (mut cluster, route) =
                    (cluster.clone(), SingleNodeRoutingInfo::SpecificNode(route));
                Box::pin(cluster.route_pipeline(commands.clone(), 0, count, route)).await
            }
        })
    }

    pub(super) fn accept(&self, answer: Value) -> Result<Value, Error> {
        match answer {
            Value::ServerError(refusal) => self.review(Err(refusal.into())),
            answer => Ok(answer),
        }
    }

    fn review<T>(&self, answer: RedisResult<T>) -> Result<T, Error> {
        let answer = answer.map_err(failure);
        if answer.as_ref().is_err_and(Error::is_transient) {
            self.has_failed.store(true, Relaxed);
        }
        answer
    }
}

fn lacks_script(answer: &Value) -> bool {
    matches!(answer, Value::ServerError(refusal) if refusal.code() == "NOSCRIPT")
}
