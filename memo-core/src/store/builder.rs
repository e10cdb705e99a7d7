//! Opening a store.

use std::fmt;
#[cfg(feature = "postgres")]
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::backend::Backend;
use super::background::block_on;
use super::event::{self, EventHook};
use super::extensions::Extensions;
use super::location::{Endpoint, Location};
use super::memory::Memory;
#[cfg(feature = "postgres")]
use super::postgres::{Postgres, Schema};
use super::shared::Shared;
use super::{Error, ErrorKind, Event, Store, fork, id};

impl Store {
    /// Opens a store and creates its tables if it has none.
    ///
    /// | URL | feature |
    /// |---|---|
    /// | `memory://` | `store` |
    /// | `sqlite://PATH` | `sqlite` |
    /// | `postgres://user:password@host/database` | `postgres` |
    /// | `redis://host`, or `rediss://host` for TLS; also a sentinel or a cluster's node | `redis` |
    ///
    /// Any of them takes `?namespace=NAME`; see [`Builder`] for that and the other settings.
    ///
    /// # Errors
    ///
    /// The URL is malformed, its feature is off, the server cannot be reached, or the file is not a
    /// database.
    pub fn open(url: impl AsRef<str>) -> Result<Store, Error> {
        Store::builder().open(url)
    }

    /// [`Store::open`] without blocking the thread.
    pub async fn open_async(url: impl AsRef<str>) -> Result<Store, Error> {
        Store::builder().open_async(url).await
    }

    /// Starts a store with settings, an existing pool or a backend of your own.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// The settings of a [`Store`].
///
/// ```
/// use memo_core::store::Store;
///
/// let store = Store::builder()
///     .namespace("billing")
///     .on_event(|event| eprintln!("needs a look: {event}"))
///     .open("memory://")?;
/// # Ok::<(), memo_core::store::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder {
    namespace: Option<String>,
    assume_durable: bool,
    must_exist: bool,
    on_event: Option<EventHook>,
    extensions: Extensions,
    in_process: bool,
}

impl Builder {
    /// Keeps these records apart from those of other programs in the same database. The default is
    /// `default`. In a URL: `?namespace=NAME`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Builder {
        self.namespace = Some(namespace.into());
        self
    }

    /// Uses a Redis server without checking that it writes to disk what it acknowledges. A record
    /// that it loses lets an effect happen again. A server that shows that it evicts keys is still
    /// refused. In a URL: `?assume_durable=true`.
    pub fn assume_durable(mut self) -> Builder {
        self.assume_durable = true;
        self
    }

    /// Makes opening fail where it would create a file or a table, for a program that only
    /// looks. On PostgreSQL, a role that may only read is then enough.
    pub fn must_exist(mut self) -> Builder {
        self.must_exist = true;
        self
    }

    /// Sends events to `hook`, on any thread, in place of a line each on standard error.
    pub fn on_event(mut self, hook: impl Fn(&Event) + Send + Sync + 'static) -> Builder {
        self.on_event = Some(Box::new(hook));
        self
    }

    /// Opens the store at `url`; see [`Store::open`].
    pub fn open(self, url: impl AsRef<str>) -> Result<Store, Error> {
        block_on(self.open_async(url))
    }

    /// [`Builder::open`] without blocking the thread.
    pub async fn open_async(mut self, url: impl AsRef<str>) -> Result<Store, Error> {
        let location = Location::parse(url.as_ref())?;
        if let Some(in_url) = location.namespace
            && *self.namespace.get_or_insert_with(|| in_url.clone()) != in_url
        {
            let message = "the URL and the builder give different namespaces";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.assume_durable |= location.assume_durable;
        self.in_process = location.endpoint == Endpoint::Memory;
        let label = location.endpoint.label();
        let backend = connect(location.endpoint, self.assume_durable, !self.must_exist);
        self.build(label, backend).await
    }

    /// Keeps records in the database of an existing pool, whose connections then carry the calls.
    /// Leases are renewed on one further connection, made as the pool makes its own, so an
    /// exhausted pool cannot lose them.
    #[cfg(feature = "postgres")]
    pub async fn postgres_pool(self, pool: sqlx::PgPool) -> Result<Store, Error> {
        let may_create = !self.must_exist;
        let backend = async { Ok(Postgres::on_pool(pool, may_create).await?.into()) };
        self.build("a PostgreSQL pool".into(), backend).await
    }

    /// Keeps records in a [`Backend`] of your own.
    pub fn backend<B: Backend>(self, backend: B) -> Result<Store, Error> {
        self.open_with(std::any::type_name::<B>().into(), || Ok(backend))
    }

    /// Opens a store on the backend that `open` gives, and calls it `label` in messages.
    pub(crate) fn open_with<B: Backend>(
        self,
        label: String,
        open: impl FnOnce() -> Result<B, Error>,
    ) -> Result<Store, Error> {
        block_on(self.build(label, async { open().map(boxed) }))
    }

    /// Sets what [`Store::extension`] gives for this type.
    pub(crate) fn extension(mut self, value: impl Send + Sync + 'static) -> Builder {
        self.extensions.insert(value);
        self
    }

    async fn build(
        self,
        label: String,
        backend: impl Future<Output = Result<Connected, Error>>,
    ) -> Result<Store, Error> {
        let namespace = self.namespace.unwrap_or_else(|| "default".into());
        id::NAMESPACE.check(namespace.len())?;
        let cannot_open = |error: Error| error.context(format_args!("cannot open {label}"));
        fork::watch();
        let connected = backend.await.map_err(cannot_open)?;
        let shared = Shared {
            extensions: self.extensions,
            backend: connected.backend,
            #[cfg(feature = "postgres")]
            postgres_schema: connected.postgres_schema,
            generation: fork::generation(),
            label: label.into(),
            #[cfg(feature = "metrics")]
            watching: std::sync::Once::new(),
            namespace,
            in_process: self.in_process,
            on_event: self.on_event.unwrap_or(Box::new(event::print_to_stderr)),
            backlog: Default::default(),
            next_purge: Mutex::new(Instant::now()),
        };
        Ok(Store::new(shared))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("namespace", &self.namespace)
            .field("assume_durable", &self.assume_durable)
            .finish_non_exhaustive()
    }
}

#[allow(unused_variables, reason = "what is used depends on the features")]
async fn connect(
    endpoint: Endpoint,
    assume_durable: bool,
    may_create: bool,
) -> Result<Connected, Error> {
    match endpoint {
        Endpoint::Memory => Ok(boxed(Memory::default())),
        #[cfg(feature = "sqlite")]
        Endpoint::Sqlite(path) => Ok(boxed(
            super::sqlite::Sqlite::open(path.as_ref(), may_create).await?,
        )),
        #[cfg(feature = "postgres")]
        Endpoint::Postgres(url) => Ok(Postgres::open(&url, may_create).await?.into()),
        #[cfg(feature = "redis")]
        Endpoint::Redis(url) => Ok(boxed(super::redis::Redis::open(url, assume_durable).await?)),
        #[cfg(not(feature = "sqlite"))]
        Endpoint::Sqlite(_) => Err(missing_feature("sqlite")),
        #[cfg(not(feature = "postgres"))]
        Endpoint::Postgres(_) => Err(missing_feature("postgres")),
        #[cfg(not(feature = "redis"))]
        Endpoint::Redis(_) => Err(missing_feature("redis")),
    }
}

struct Connected {
    backend: Box<dyn Backend>,
    #[cfg(feature = "postgres")]
    postgres_schema: Arc<Schema>,
}

fn boxed(backend: impl Backend) -> Connected {
    Connected {
        backend: Box::new(backend),
        #[cfg(feature = "postgres")]
        postgres_schema: Arc::default(),
    }
}

#[cfg(feature = "postgres")]
impl From<Postgres> for Connected {
    fn from(postgres: Postgres) -> Connected {
        Connected {
            postgres_schema: Arc::clone(&postgres.schema),
            backend: Box::new(postgres),
        }
    }
}

#[cfg(not(all(feature = "sqlite", feature = "postgres", feature = "redis")))]
fn missing_feature(feature: &str) -> Error {
    let message = format_args!("turn on the `{feature}` feature of memo-core");
    Error::new(ErrorKind::MissingFeature, message)
}
