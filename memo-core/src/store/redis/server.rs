//! One shared connection to a Redis server, made again when it breaks.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_lite::future::zip;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, RedisError, RedisResult, Script,
    ServerError, TlsCertificates,
};
use url::Url;

use super::durability;
use crate::store::background::connect_in_time;
use crate::store::{Error, ErrorKind, location};

const SOURCE: &str = include_str!("record.lua");
pub(super) static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// The driver's default, half a second, is less than one slow sync of the append-only file.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);
/// Settings can change while the server runs.
const RECHECK_SETTINGS_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Server {
    client: Client,
    assume_durable: bool,
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    /// That of the server behind the latest link.
    pub epoch: Mutex<u128>,
}

pub(super) struct Link {
    connection: MultiplexedConnection,
    found_durable_at: Mutex<Option<Instant>>,
}

impl Server {
    pub(super) fn new(url: Url, assume_durable: bool) -> Result<Server, Error> {
        if url.scheme() == "rediss" {
            // The driver panics unless the process has a provider. One that it has is kept.
            #[allow(deprecated, reason = "sqlx uses ring too, and it builds without CMake")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let client = match url.query_pairs().find(|(name, _)| name == "sslrootcert") {
            None => Client::open(url),
            Some((_, path)) => {
                let root_cert = std::fs::read(&*path).map_err(|error| {
                    location::invalid(format_args!("cannot read sslrootcert {path:?}: {error}"))
                })?;
                let certificates = TlsCertificates {
                    client_tls: None,
                    root_cert: Some(root_cert),
                };
                Client::build_with_tls(url, certificates)
            }
        };
        Ok(Server {
            client: client.map_err(location::invalid)?,
            assume_durable,
            link: Default::default(),
            epoch: Mutex::new(0),
        })
    }

    pub(super) async fn link(&self) -> Result<Arc<Link>, Error> {
        let mut link = self.link.lock().await;
        if let Some(link) = &*link {
            return Ok(Arc::clone(link));
        }
        let connect = async { self.connect().await.map_err(failure) };
        let new = Box::pin(connect_in_time(connect)).await?;
        Ok(Arc::clone(link.insert(Arc::new(new))))
    }

    async fn connect(&self) -> RedisResult<Link> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        let client = &self.client;
        let connecting = client.get_multiplexed_async_connection_with_config(&config);
        let mut connection = connecting.await?;
        let (mut other, info) = (connection.clone(), redis::cmd("INFO"));
        let (loaded, info) = zip(
            SCRIPT.load_async(&mut connection),
            info.query_async(&mut other),
        )
        .await;
        loaded?;
        // Some hosts hide it.
        *self.epoch.lock() = info.ok().and_then(durability::epoch).unwrap_or(0);
        Ok(Link {
            connection,
            found_durable_at: Mutex::new(None),
        })
    }

    pub(super) async fn run<T: FromRedisValue>(
        &self,
        link: &Arc<Link>,
        command: &Cmd,
    ) -> Result<T, Error> {
        let answer = command.query_async(&mut link.connection.clone()).await;
        self.review(link, answer).await
    }

    pub(super) async fn run_all<T: FromRedisValue>(
        &self,
        link: &Arc<Link>,
        commands: &Pipeline,
    ) -> Result<Vec<T>, Error> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let answer = commands.query_async(&mut link.connection.clone()).await;
        self.review(link, answer).await
    }

    /// Drops a link that has failed, unless another request has replaced it already.
    async fn review<T>(&self, link: &Arc<Link>, answer: RedisResult<T>) -> Result<T, Error> {
        let answer = answer.map_err(failure);
        if answer.as_ref().is_err_and(Error::is_transient) {
            let mut current = self.link.lock().await;
            current.take_if(|current| Arc::ptr_eq(current, link));
        }
        answer
    }

    pub(super) async fn require_durable(&self, link: &Arc<Link>) -> Result<(), Error> {
        let is_recent = |at: Instant| at.elapsed() < RECHECK_SETTINGS_AFTER;
        if link.found_durable_at.lock().is_some_and(is_recent) {
            return Ok(());
        }
        let (config, info) = (durability::config_request(), durability::info_request());
        let (config, info) = zip(self.run_all(link, &config), self.run(link, &info)).await;
        durability::check(config, info, self.assume_durable)?;
        *link.found_durable_at.lock() = Some(Instant::now());
        Ok(())
    }
}

fn failure(error: RedisError) -> Error {
    let server_errors = error.clone().into_server_errors();
    let first = server_errors.as_deref().and_then(<[_]>::first);
    let kind = match first.map(|(_, refusal)| code(refusal)) {
        Some("OOM") => ErrorKind::Full,
        Some("WRONGTYPE") => ErrorKind::Unreadable,
        // Nothing ran, and a new connection loads the script or finds the new primary.
        Some("NOSCRIPT" | "LOADING" | "READONLY" | "MASTERDOWN" | "BUSY") => ErrorKind::Unreachable,
        Some(_) => ErrorKind::Other,
        None if error.kind() == redis::ErrorKind::AuthenticationFailed => ErrorKind::Other,
        None if error.is_io_error() || error.is_unrecoverable_error() => ErrorKind::NoReply,
        None => ErrorKind::Other,
    };
    Error::new(kind, error).context("Redis")
}

/// Before version 7, Redis reports a command that fails in a script as `ERR Error running script
/// (call to f_...): @user_script:29: @user_script: 29: -READONLY You can't write ...`.
fn code(refusal: &ServerError) -> &str {
    let details = refusal.details().unwrap_or_default();
    let is_code = |word: &&str| word.len() > 1 && word.bytes().all(|b| b.is_ascii_uppercase());
    let wrapped = details.strip_prefix("Error running script");
    let inner = wrapped.and_then(|text| text.split([' ', '-']).find(is_code));
    inner.unwrap_or(refusal.code())
}
