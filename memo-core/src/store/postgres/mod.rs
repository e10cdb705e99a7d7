//! The backend behind `postgres://`.

mod connections;
mod queue;
pub(crate) mod statements;

use std::sync::Arc;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgPool};
use url::Url;

use self::connections::Source;
use self::queue::Queue;
use super::backend::{Backend, Batch, Draft, Expect, Insertion, RecordId, Reply, Scan, Stored};
use super::{Error, location};

const MAX_CONNECTIONS: usize = 10;

pub(super) struct Postgres {
    calls: Arc<Source>,
    inserts: Arc<Queue<RecordId, Insertion>>,
    replacements: Arc<Queue<(RecordId, Expect), bool>>,
    /// On a connection of its own, so that a renewal never waits behind calls.
    renewals: Arc<Queue<(RecordId, Expect), bool>>,
}

/// Starts one of [`statements`] on a borrowed connection. A closure would do, if the future of an
/// async closure could be required to be `Send`.
macro_rules! start {
    ($source:expr, $statement:ident($($argument:expr),*)) => {{
        let source = Arc::clone($source);
        Reply::spawn(async move {
            let mut borrowed = source.borrow().await?;
            let answer = statements::$statement(borrowed.connection(), $($argument),*).await;
            borrowed.give_back(answer)
        })
    }};
}

impl Postgres {
    pub(super) async fn open(url: &Url) -> Result<Postgres, Error> {
        let options = PgConnectOptions::from_url(url).map_err(location::invalid)?;
        let calls = Source::own(options.clone(), None, MAX_CONNECTIONS);
        Postgres::new(calls, Source::own(options, None, 1)).await
    }

    pub(super) async fn on_pool(pool: PgPool) -> Result<Postgres, Error> {
        let options = PgConnectOptions::clone(&pool.connect_options());
        // The pool may set this as it connects, and renewals must find the same table.
        let search_path = Reply::spawn({
            let (pool, show) = (pool.clone(), sqlx::query_scalar("SHOW search_path"));
            async move { show.fetch_one(&pool).await.map_err(statements::failure) }
        });
        let renewals = Source::own(options, Some(search_path.await?), 1);
        Postgres::new(Source::Users(pool), renewals).await
    }

    async fn new(calls: Source, renewals: Source) -> Result<Postgres, Error> {
        let (calls, renewals) = (Arc::new(calls), Arc::new(renewals));
        start!(&calls, create_table()).await?;
        let replacing =
            |source| Queue::new(source, |to, all| Box::pin(statements::replace_all(to, all)));
        Ok(Postgres {
            inserts: Queue::new(&calls, |to, all| Box::pin(statements::insert_all(to, all))),
            replacements: replacing(&calls),
            renewals: replacing(&renewals),
            calls,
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
        start!(&self.calls, remove(&id, expect))
    }

    fn get(&self, id: &RecordId) -> Reply<Option<Stored>> {
        let id = id.clone();
        start!(&self.calls, get(&id))
    }

    fn scan(&self, scan: &Scan) -> Reply<Batch> {
        let scan = scan.clone();
        start!(&self.calls, scan(&scan))
    }

    fn purge(&self, limit: usize) -> Reply<usize> {
        start!(&self.calls, purge(limit))
    }

    fn clear(&self, group: &[u8], limit: usize) -> Reply<usize> {
        let group = group.to_vec();
        start!(&self.calls, clear(&group, limit))
    }

    fn next_number(&self) -> Reply<u64> {
        start!(&self.calls, next_number())
    }
}
