//! The backend behind `postgres://`.

mod connections;
mod failure;
mod pool;
mod provider;
mod queue;
mod schema;
mod session;
mod statements;
pub(crate) mod transaction;

use std::sync::Arc;
use std::time::Instant;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgPool};
use url::Url;

use self::connections::Connections;
pub(crate) use self::failure::failure;
use self::pool::Pool;
use self::provider::Provider;
use self::queue::Queue;
pub(crate) use self::schema::Schema;
pub use self::schema::postgres_schema;
pub(crate) use self::session::{Protocol, Session, Statement};
use super::backend::{Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored};
use super::{Error, location};

const MAX_CONNECTIONS: usize = 10;
const APPLICATION_NAME: &str = "memo";

pub(super) struct Postgres {
    pub schema: Arc<Schema>,
    calls: Arc<Provider>,
    inserts: Arc<Queue<RecordId, Insertion>>,
    replacements: Arc<Queue<(RecordId, Expect), bool>>,
    /// On a connection of its own, so that a renewal never waits behind calls.
    renewals: Arc<Queue<(RecordId, Expect), bool>>,
}

/// Starts one of [`statements`] on a checked-out connection. A closure would do, if the future of an
/// async closure could be required to be `Send`.
macro_rules! start {
    ($postgres:expr, $statement:ident($($argument:expr),*)) => {{
        let (provider, schema) = (Arc::clone(&$postgres.calls), Arc::clone(&$postgres.schema));
        Reply::spawn(async move {
            let mut checkout = provider.check_out(Instant::now()).await?;
            let mut session = checkout.session(&schema);
            let answer = statements::$statement(&mut session, $($argument),*).await;
            checkout.check_in(answer)
        })
    }};
}

impl Postgres {
    pub(super) async fn open(url: &Url, may_create: bool) -> Result<Postgres, Error> {
        let mut options = PgConnectOptions::from_url(url).map_err(location::invalid)?;
        if options.get_application_name().is_none() {
            options = options.application_name(APPLICATION_NAME);
        }
        let own = |max| Provider::Own(Box::new(Connections::new(options.clone(), max)));
        Reply::spawn(Postgres::new(own(MAX_CONNECTIONS), own(1), may_create)).await
    }

    pub(super) async fn on_pool(pool: PgPool, may_create: bool) -> Result<Postgres, Error> {
        let pool = Arc::new(Reply::spawn(Pool::new(pool)).await?);
        let calls = Provider::Pool(Arc::clone(&pool));
        Reply::spawn(Postgres::new(calls, Provider::Reserve(pool), may_create)).await
    }

    async fn new(calls: Provider, renewals: Provider, may_create: bool) -> Result<Postgres, Error> {
        let (calls, renewals) = (Arc::new(calls), Arc::new(renewals));
        let mut checkout = calls.check_out(Instant::now()).await?;
        let unknown = Schema::default();
        let connection = checkout.session(&unknown).connection;
        let found = match may_create {
            true => Schema::find_or_create(connection).await,
            false => Schema::find(connection).await,
        };
        let schema = Arc::new(checkout.check_in(found)?);
        let replacing = |provider| {
            Queue::new(provider, &schema, |to, all| {
                Box::pin(statements::replace_all(to, all))
            })
        };
        Ok(Postgres {
            inserts: Queue::new(&calls, &schema, |to, all| {
                Box::pin(statements::insert_all(to, all))
            }),
            replacements: replacing(&calls),
            renewals: replacing(&renewals),
            calls,
            schema,
        })
    }
}

impl Backend for Postgres {
    fn insert(&self, id: &RecordId, draft: &Draft<'_>) -> Reply<Insertion> {
        self.inserts.push(id.clone(), draft.into())
    }

    fn replace(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        self.replacements.push((id.clone(), expect), draft.into())
    }

    fn renew(&self, id: &RecordId, expect: Expect, draft: &Draft<'_>) -> Reply<bool> {
        self.renewals.push((id.clone(), expect), draft.into())
    }

    fn remove(&self, id: &RecordId, expect: Expect) -> Reply<bool> {
        let id = id.clone();
        start!(self, remove(&id, expect))
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let id = id.clone();
        start!(self, get(&id))
    }

    fn get_many(&self, ids: &[RecordId]) -> Reply<Vec<Option<Stored>>> {
        let ids = ids.to_vec();
        start!(self, get_many(&ids))
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let scan = scan.clone();
        start!(self, scan(&scan))
    }

    fn count(&self, prefix: &[u8]) -> Reply<Option<u64>> {
        let prefix = prefix.to_vec();
        start!(self, count(&prefix))
    }

    fn check_durability(&self) -> Reply<()> {
        start!(self, check_durability())
    }

    fn purge(&self, limit: usize) -> Reply<usize> {
        start!(self, purge(limit))
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let group = group.to_vec();
        start!(self, clear(&group, limit))
    }

    fn next_number(&self) -> Reply<u64> {
        start!(self, next_number())
    }
}
