//! Connections on which a thread that may block sends a cache's requests itself. That saves the
//! wake-ups on the way to the stores' threads and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Client, RedisResult};

use crate::store::background;

const MAX_CONNECTIONS: usize = 8;
/// A short-lived program is done before another connection has paid for itself.
const REQUESTS_PER_CONNECTION: usize = 16;
/// No timer can interrupt the thread, so this is as long as a cache waits for an answer.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type BlockingConnection = Arc<Mutex<redis::Connection>>;

pub(super) struct BlockingPool {
    client: Client,
    idle: Mutex<Vec<BlockingConnection>>,
    /// How many requests have found none idle.
    shortages: AtomicUsize,
}

impl BlockingPool {
    pub(super) fn new(client: Client) -> Arc<BlockingPool> {
        Arc::new(BlockingPool {
            client,
            idle: Mutex::default(),
            shortages: AtomicUsize::new(0),
        })
    }

    /// It never waits: with none idle, the caller uses the shared connection.
    pub(super) fn borrow(self: &Arc<BlockingPool>) -> Option<BlockingConnection> {
        self.idle.lock().pop().or_else(|| {
            let shortages = self.shortages.fetch_add(1, Relaxed) + 1;
            if shortages.is_multiple_of(REQUESTS_PER_CONNECTION)
                && shortages <= REQUESTS_PER_CONNECTION * MAX_CONNECTIONS
            {
                let pool = Arc::clone(self);
                background::spawn(background::elsewhere(move || pool.grow()));
            }
            None
        })
    }

    pub(super) fn give_back(&self, connection: BlockingConnection) {
        self.idle.lock().push(connection);
    }

    fn grow(&self) -> RedisResult<()> {
        let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        self.give_back(Arc::new(Mutex::new(connection)));
        Ok(())
    }
}
