//! The store's own connections.
//!
//! sqlx's pool pings a connection each time it comes back, which doubles the round trips. The
//! protocol repeats a request that meets a dead connection, so these need no such test.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::failure::failure;
use super::session::Protocol;
use crate::store::background::connect_in_time;
use crate::store::{Error, ErrorKind};

/// Firewalls forget a quiet connection without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(120);

/// These go in the startup message, which a pooler refuses or ignores, so that unlike `SET` they
/// cannot reach another client. No record's safety rests on them.
const TUNING: [(&str, &str); 4] = [
    // The server should give up before the client does.
    ("statement_timeout", "4s"),
    ("default_transaction_isolation", "read committed"),
    // Each statement is planned once, and a plan made for a small table must suit a large one.
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
];
/// The default compression takes longer than all the rest of writing a large value.
const COMPRESSION: (&str, &str) = ("default_toast_compression", "lz4");

pub(super) struct Connections {
    /// Ways to connect, each asking for less than the one before.
    options: [PgConnectOptions; 3],
    /// The first of them that the server has not refused.
    accepted: AtomicUsize,
    permits: Semaphore,
    idle: Mutex<Vec<(PgConnection, Protocol, Instant)>>,
}

/// Dropped in mid-statement, it closes its connection.
pub(super) struct OwnConnection<'a> {
    pub connection: PgConnection,
    pub protocol: Protocol,
    from: &'a Connections,
    _permit: SemaphorePermit<'a>,
}

impl Connections {
    pub(super) fn new(options: PgConnectOptions, max: usize) -> Connections {
        let plain = options.disable_statement_logging();
        let tuned = plain.clone().options(TUNING);
        let compressed = tuned.clone().options([COMPRESSION]);
        Connections {
            options: [compressed, tuned, plain.extra_float_digits(None)],
            accepted: AtomicUsize::new(0),
            permits: Semaphore::new(max),
            idle: Mutex::default(),
        }
    }

    pub(super) async fn check_out(&self) -> Result<OwnConnection<'_>, Error> {
        let permit = self.permits.acquire().await;
        let permit = permit.expect("the semaphore is never closed");
        let (connection, protocol) = match self.take_idle() {
            Some(idle) => idle,
            None => Box::pin(connect_in_time(self.connect())).await?,
        };
        Ok(OwnConnection {
            connection,
            protocol,
            from: self,
            _permit: permit,
        })
    }

    fn take_idle(&self) -> Option<(PgConnection, Protocol)> {
        let mut idle = self.idle.lock();
        let now = Instant::now();
        let stale = idle.partition_point(|&(.., since)| now - since > MAX_IDLE);
        idle.drain(..stale);
        let (connection, protocol, _) = idle.pop()?;
        Some((connection, protocol))
    }

    async fn connect(&self) -> Result<(PgConnection, Protocol), Error> {
        let mut index = self.accepted.load(Relaxed);
        let mut connection = loop {
            match self.options[index].connect().await {
                Err(error) if refuses_parameter(&error) && index + 1 < self.options.len() => {
                    index += 1
                }
                connected => break connected.map_err(failure)?,
            }
        };
        self.accepted.store(index, Relaxed);
        let protocol = Protocol::probe(&mut connection).await?;
        Ok((connection, protocol))
    }
}

/// Poolers and proxies do not agree on a code for this, so it is any refusal that is not about the
/// role, the database, the server's resources or its state.
fn refuses_parameter(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|refusal| refusal.code());
    code.is_some_and(|code| !matches!(code.get(..2), Some("28" | "3D" | "53" | "57")))
}

impl OwnConnection<'_> {
    pub(super) fn check_in(self, failure: Option<ErrorKind>) {
        let mut idle = self.from.idle.lock();
        match failure {
            // What broke this connection has most likely broken the others.
            Some(ErrorKind::NoReply | ErrorKind::Unreachable) => idle.clear(),
            _ => idle.push((self.connection, self.protocol, Instant::now())),
        }
    }
}
