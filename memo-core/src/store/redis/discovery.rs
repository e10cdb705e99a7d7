//! Finding out what is behind an address, and connecting as that needs: a server, Sentinel or Cluster.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, InfoDict, RedisConnectionInfo,
    RedisResult, TlsMode, Value,
};

use super::failure::failure;
use super::settings::UrlSettings;
use super::topology;
use super::transport::{Primary, Transport};
use crate::store::background::within;
use crate::store::{Error, ErrorKind, location};

/// The driver's default, half a second, is less than one slow sync of the append-only file.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a silent address keeps the next one from being tried.
const NEXT_SEED_AFTER: Duration = Duration::from_secs(1);

/// The first connection to one of the URL's addresses.
struct SeedConnection {
    client: Client,
    connection: MultiplexedConnection,
    mode: Option<String>,
}

pub(super) struct Discovery {
    pub settings: UrlSettings,
    /// Kept, so that a sentinel can take on more primaries while the program runs.
    primary_name: OnceLock<String>,
}

impl Discovery {
    pub(super) fn new(settings: UrlSettings) -> Discovery {
        if settings.seeds.iter().any(|seed| tls_mode(seed).is_some()) {
            // The driver panics unless the process has a provider. One that it has is kept.
            #[allow(deprecated, reason = "sqlx uses ring too, and it builds without CMake")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        Discovery {
            settings,
            primary_name: OnceLock::new(),
        }
    }

    /// Keeps what it can of a connection that still works.
    pub(super) async fn connect(&self, working: Option<Transport>) -> Result<Transport, Error> {
        match working {
            None => self.try_seeds(None).await,
            Some(Transport::Sentinel(known)) => {
                // Calls go on while the sentinels are away.
                let asked = within(NEXT_SEED_AFTER * 2, self.try_seeds(Some(&known))).await;
                Ok(asked
                    .and_then(Result::ok)
                    .unwrap_or(Transport::Sentinel(known)))
            }
            Some(connection) => Ok(connection),
        }
    }

    async fn try_seeds(&self, known: Option<&Primary>) -> Result<Transport, Error> {
        let (last, others) = (self.settings.seeds.split_last()).expect("a URL has a host");
        let mut refusal = None;
        for seed in others {
            match within(NEXT_SEED_AFTER, self.connect_through(seed, known)).await {
                Some(Ok(connection)) => return Ok(connection),
                Some(Err(error)) if !error.is_transient() => refusal = Some(error),
                _ => {}
            }
        }
        let connected = self.connect_through(last, known).await;
        connected.map_err(|error| refusal.unwrap_or(error))
    }

    async fn connect_through(
        &self,
        address: &ConnectionInfo,
        known: Option<&Primary>,
    ) -> Result<Transport, Error> {
        let (seed, settings) = (self.log_in(address).await?, &self.settings);
        match seed.mode.as_deref() {
            Some("sentinel") => Ok(Transport::Sentinel(self.ask_sentinel(seed, known).await?)),
            _ if settings.primary.is_some() || settings.sentinel_login.is_some() => Err(
                location::invalid("primary and sentinel_password are for a sentinel's address"),
            ),
            Some("cluster") => Ok(Transport::Cluster(self.cluster().await.map_err(failure)?)),
            // Two servers would each run the same key.
            _ if settings.seeds.len() > 1 => Err(location::invalid(
                "node is for Sentinel and Cluster, and this server is neither",
            )),
            _ => Ok(Transport::Single(Primary::new(
                seed.client,
                seed.connection,
            ))),
        }
    }

    /// The URL's login is for the servers that hold the data. A sentinel has no databases, and has
    /// the same login, its own or none.
    async fn log_in(&self, address: &ConnectionInfo) -> Result<SeedConnection, Error> {
        let with = |login| self.greet(address.clone().set_redis_settings(login));
        if let Some(login) = &self.settings.sentinel_login {
            return with(login.clone()).await;
        }
        let login = address.redis_settings();
        let refusal = match with(login.clone()).await {
            Err(refusal) if !refusal.is_transient() => refusal,
            answer => return answer,
        };
        let without_database = (login.db() != 0).then(|| login.clone().set_db(0));
        let anonymous = login.password().map(|_| RedisConnectionInfo::default());
        for login in without_database.into_iter().chain(anonymous) {
            if let Ok(seed) = with(login).await
                && seed.mode.as_deref() == Some("sentinel")
            {
                return Ok(seed);
            }
        }
        Err(refusal)
    }

    async fn greet(&self, address: ConnectionInfo) -> Result<SeedConnection, Error> {
        let client = match self.settings.certificates.clone() {
            Some(certificates) => Client::build_with_tls(address, certificates),
            None => Client::open(address),
        };
        let client = client.map_err(location::invalid)?;
        let mut connection = open(&client).await?;
        let mode = mode(&mut connection).await?;
        Ok(SeedConnection {
            client,
            connection,
            mode,
        })
    }

    async fn cluster(&self) -> RedisResult<ClusterConnection> {
        // Enough to follow a redirection. Waiting for a failover is left to the caller.
        let mut builder = ClusterClient::builder(self.settings.seeds.clone())
            .retries(4)
            .min_retry_wait(5)
            .max_retry_wait(20)
            .response_timeout(RESPONSE_TIMEOUT);
        if let Some(certificates) = &self.settings.certificates {
            builder = builder.certs(certificates.clone());
        }
        builder.build()?.get_async_connection().await
    }

    async fn ask_sentinel(
        &self,
        mut seed: SeedConnection,
        known: Option<&Primary>,
    ) -> Result<Primary, Error> {
        let name = self.primary_name(&mut seed.connection).await?;
        let found = self.find_primary(seed.client.get_connection_info(), name);
        let client = found.await.map_err(failure)?;
        let mut list = redis::cmd("SENTINEL");
        let replicas = list.arg("REPLICAS").arg(name);
        let replicas: Vec<_> =
            (replicas.query_async(&mut seed.connection).await).map_err(failure)?;
        let address = client.get_connection_info().addr();
        let primary = match known.filter(|known| known.address == *address) {
            Some(known) => known.clone(),
            None => Primary::new(client.clone(), open(&client).await?),
        };
        let replicas = topology::count_sentinel_replicas(&replicas);
        Ok(Primary {
            replicas,
            ..primary
        })
    }

    async fn primary_name(&self, sentinel: &mut MultiplexedConnection) -> Result<&str, Error> {
        if let Some(name) = self.primary_name.get() {
            return Ok(name);
        }
        let listed = redis::cmd("SENTINEL")
            .arg("MASTERS")
            .query_async(sentinel)
            .await;
        let listed: Vec<HashMap<String, String>> = listed.map_err(failure)?;
        let names: Vec<_> = listed.iter().filter_map(|one| one.get("name")).collect();
        let name = match (&self.settings.primary, &names[..]) {
            (Some(name), _) if names.contains(&name) => name,
            (None, &[only]) => only,
            _ => {
                let message = format_args!("the sentinel watches {names:?}; set ?primary= to one");
                return Err(Error::new(ErrorKind::InvalidUrl, message));
            }
        };
        Ok(self.primary_name.get_or_init(|| name.clone()))
    }

    async fn find_primary(&self, sentinel: &ConnectionInfo, name: &str) -> RedisResult<Client> {
        type Builder = SentinelClientBuilder;
        fn set<T>(
            builder: Builder,
            value: Option<T>,
            setter: fn(Builder, T) -> Builder,
        ) -> Builder {
            value.into_iter().fold(builder, setter)
        }
        let (own, data) = (
            sentinel.redis_settings(),
            self.settings.seeds[0].redis_settings(),
        );
        let certificates = self.settings.certificates.clone();
        let mut b = Builder::new([sentinel.addr().clone()], name, SentinelServerType::Master)?
            .set_client_to_redis_db(data.db())
            .set_client_to_redis_protocol(data.protocol());
        b = set(b, own.username(), Builder::set_client_to_sentinel_username);
        b = set(b, own.password(), Builder::set_client_to_sentinel_password);
        b = set(b, data.username(), Builder::set_client_to_redis_username);
        b = set(b, data.password(), Builder::set_client_to_redis_password);
        b = set(b, tls_mode(sentinel), Builder::set_client_to_redis_tls_mode);
        b = set(b, certificates, Builder::set_client_to_redis_certificates);
        b.build()?.async_get_client().await
    }
}

fn tls_mode(address: &ConnectionInfo) -> Option<TlsMode> {
    matches!(address.addr(), ConnectionAddr::TcpTls { .. }).then_some(TlsMode::Secure)
}

async fn open(client: &Client) -> Result<MultiplexedConnection, Error> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    let connecting = client.get_multiplexed_async_connection_with_config(&config);
    connecting.await.map_err(failure)
}

/// Some hosts hide `INFO`. No ACL hides `HELLO`, but old servers lack it.
async fn mode(connection: &mut MultiplexedConnection) -> Result<Option<String>, Error> {
    let info = redis::cmd("INFO")
        .arg("server")
        .query_async::<InfoDict>(connection)
        .await;
    let refusal = match info {
        // The second name is Valkey's.
        Ok(info) => return Ok(info.get("redis_mode").or_else(|| info.get("server_mode"))),
        Err(refusal) => refusal,
    };
    let needs_login = refusal.code() == Some("NOAUTH");
    let refusal = failure(refusal);
    if needs_login || refusal.is_transient() {
        return Err(refusal);
    }
    let hello = redis::cmd("HELLO").query_async(connection).await;
    let mut hello: HashMap<String, Value> = hello.unwrap_or_default();
    Ok(hello
        .remove("mode")
        .and_then(|mode| redis::from_redis_value(mode).ok()))
}
