//! Where a statement gets its connection.
//!
//! sqlx's pool pings a connection each time it comes back, which doubles the round trips. The
//! protocol repeats a request that meets a dead connection, so the store's own need no such test.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection, PgPool};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::statements::failure;
use crate::store::background::connect_in_time;
use crate::store::{Error, ErrorKind};

/// Firewalls forget a quiet connection without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(120);

/// The server's defaults must not weaken a commit, and it should give up before the client does.
/// Each statement is planned once, and a plan made for a small table must suit a large one.
/// The default compression takes longer than all the rest of writing a large value.
const SESSION: &str = "
    SELECT set_config('statement_timeout', '4s', false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('plan_cache_mode', 'force_generic_plan', false),
        set_config('enable_seqscan', 'off', false),
        set_config('search_path', coalesce($1, current_setting('search_path')), false),
        (SELECT set_config(name, 'lz4', false) FROM pg_settings
            WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END";

pub(super) enum Source {
    Own(Box<Connections>),
    Users(PgPool),
}

pub(super) struct Connections {
    options: PgConnectOptions,
    search_path: Option<String>,
    permits: Semaphore,
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

/// Dropped in mid-statement, a connection of the store's own is closed.
pub(super) enum Borrowed<'a> {
    Own(PgConnection, &'a Connections, SemaphorePermit<'a>),
    Users(PoolConnection<sqlx::Postgres>),
}

impl Source {
    pub(super) fn own(options: PgConnectOptions, search_path: Option<String>, max: usize) -> Self {
        Source::Own(Box::new(Connections {
            options: options.disable_statement_logging(),
            search_path,
            permits: Semaphore::new(max),
            idle: Mutex::default(),
        }))
    }

    pub(super) async fn borrow(&self) -> Result<Borrowed<'_>, Error> {
        let own = match self {
            Source::Own(own) => own,
            Source::Users(pool) => {
                let acquire = async { pool.acquire().await.map_err(failure) };
                return connect_in_time(acquire).await.map(Borrowed::Users);
            }
        };
        let permit = own.permits.acquire().await;
        let permit = permit.expect("the semaphore is never closed");
        let connection = match own.take_idle() {
            Some(connection) => connection,
            None => Box::pin(connect_in_time(own.connect())).await?,
        };
        Ok(Borrowed::Own(connection, own, permit))
    }
}

impl Connections {
    fn take_idle(&self) -> Option<PgConnection> {
        let mut idle = self.idle.lock();
        let now = Instant::now();
        let stale = idle.partition_point(|&(_, since)| now - since > MAX_IDLE);
        idle.drain(..stale);
        idle.pop().map(|(connection, _)| connection)
    }

    async fn connect(&self) -> Result<PgConnection, Error> {
        let mut connection = self.options.connect().await.map_err(failure)?;
        let session = sqlx::query(SESSION).bind(&self.search_path);
        session.execute(&mut connection).await.map_err(failure)?;
        Ok(connection)
    }
}

impl Borrowed<'_> {
    pub(super) fn connection(&mut self) -> &mut PgConnection {
        match self {
            Borrowed::Own(connection, ..) => connection,
            Borrowed::Users(connection) => connection,
        }
    }

    /// Ends the loan, and passes on the statement's answer.
    pub(super) fn give_back<T>(self, answer: Result<T, Error>) -> Result<T, Error> {
        if let Borrowed::Own(connection, own, _permit) = self {
            let mut idle = own.idle.lock();
            match answer.as_ref().map_err(Error::kind) {
                // What broke this connection has most likely broken the others.
                Err(ErrorKind::NoReply | ErrorKind::Unreachable) => idle.clear(),
                _ => idle.push((connection, Instant::now())),
            }
        }
        answer
    }
}
