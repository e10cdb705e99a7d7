//! The `redis` crate's kinds of connection.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::{Client, ConnectionAddr};

use super::blocking::{BlockingConnection, BlockingPool};

#[derive(Clone)]
pub(super) enum Transport {
    Single(Primary),
    Sentinel(Primary),
    Cluster(ClusterConnection),
    /// One of a [`BlockingPool`].
    Blocking(BlockingConnection),
}

/// A server that holds every key.
#[derive(Clone)]
pub(super) struct Primary {
    pub connection: MultiplexedConnection,
    pub pool: Arc<BlockingPool>,
    pub address: ConnectionAddr,
    /// How many a sentinel lists.
    pub replicas: usize,
}

impl Primary {
    pub(super) fn new(client: Client, connection: MultiplexedConnection) -> Primary {
        Primary {
            connection,
            address: client.get_connection_info().addr().clone(),
            pool: BlockingPool::new(client),
            replicas: 0,
        }
    }
}
