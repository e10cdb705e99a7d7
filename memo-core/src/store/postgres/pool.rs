//! Connections from a pool of the user's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sqlx::pool::PoolConnection;
use sqlx::{PgPool, Postgres};

use super::failure::failure;
use super::session::Protocol;
use crate::store::background::{connect_in_time, within};
use crate::store::{Error, ErrorKind};

/// With [`MIN_WAIT`] to find the cause, this stays within the time that an operation may take.
const MAX_WAIT: Duration = Duration::from_millis(3500);
const MIN_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Pool {
    users: PgPool,
    /// One connection beyond the user's limit, which is made just as theirs are.
    reserve: PgPool,
    /// The pool has been seen to go through a pooler.
    needs_text: AtomicBool,
}

pub(super) type PooledConnection = (PoolConnection<Postgres>, Protocol);

impl Pool {
    /// Call it on the stores' runtime, which then looks after the reserve.
    pub(super) async fn new(users: PgPool) -> Result<Pool, Error> {
        let options = users.options().clone();
        let options = options.min_connections(0).max_connections(1);
        let pool = Pool {
            reserve: options.connect_lazy_with((*users.connect_options()).clone()),
            users,
            needs_text: AtomicBool::new(false),
        };
        let protocol = Protocol::probe(&mut *pool.acquire(Instant::now()).await?).await?;
        pool.needs_text.store(protocol == Protocol::Text, Relaxed);
        Ok(pool)
    }

    /// For work that has been waiting `since` then.
    pub(super) async fn check_out(&self, since: Instant) -> Result<PooledConnection, Error> {
        self.with_protocol(self.acquire(since).await?).await
    }

    pub(super) async fn check_out_reserve(&self) -> Result<PooledConnection, Error> {
        self.with_protocol(self.acquire_reserve().await?).await
    }

    async fn with_protocol(
        &self,
        mut connection: PoolConnection<Postgres>,
    ) -> Result<PooledConnection, Error> {
        let protocol = match self.needs_text.load(Relaxed) {
            true => Protocol::Text,
            false => Protocol::of(&mut connection).await?,
        };
        if protocol == Protocol::Text {
            self.needs_text.store(true, Relaxed);
        }
        Ok((connection, protocol))
    }

    async fn acquire(&self, since: Instant) -> Result<PoolConnection<Postgres>, Error> {
        let wait = MAX_WAIT.saturating_sub(since.elapsed()).max(MIN_WAIT);
        match within(wait, self.users.acquire()).await {
            Some(Ok(connection)) => Ok(connection),
            None | Some(Err(sqlx::Error::PoolTimedOut)) => Err(self.explain_timeout().await),
            Some(Err(error)) => connect_in_time(async { Err(failure(error)) }).await,
        }
    }

    async fn acquire_reserve(&self) -> Result<PoolConnection<Postgres>, Error> {
        // The user may have rotated the password.
        let options = (*self.users.connect_options()).clone();
        self.reserve.set_connect_options(options);
        connect_in_time(async { self.reserve.acquire().await.map_err(failure) }).await
    }

    /// A pool times out alike when it is exhausted and when the server is down.
    async fn explain_timeout(&self) -> Error {
        match within(MIN_WAIT, self.acquire_reserve()).await {
            Some(Ok(_)) => {
                let max = self.users.options().get_max_connections();
                let message = format_args!(
                    "the pool given to postgres_pool has no free connection, of at most {max}"
                );
                Error::new(ErrorKind::Busy, message)
            }
            Some(Err(error)) => error,
            None => {
                let message = "cannot reach the server: the pool could not connect in time";
                Error::new(ErrorKind::Unreachable, message)
            }
        }
    }
}
