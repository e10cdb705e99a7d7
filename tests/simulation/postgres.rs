//! Transactions on sqlx and a real PostgreSQL server.

use std::future::poll_fn;
use std::pin::Pin;

use memo_core::idempotent;
use memo_core::store::Store;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

use crate::cancellation::{Cancellable, DropAt};
use crate::relay::{Cut, Relay, State};
use crate::support::{PATIENCE, Place};
use crate::transaction::{Body, Caller, Ending, Failed, Observed, Rows, variants};
use crate::verdict::Tally;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Dropped(DropAt),
    Cut(Cut),
}

struct Shop {
    store: Store,
    table: String,
    options: PgConnectOptions,
}

#[idempotent(name = "order", store = shop.store, transaction = db, key = key, skip(body),
             max_wait = PATIENCE)]
async fn order(shop: &Shop, db: &mut PgConnection, key: &str, body: Body) -> Result<i64, Failed> {
    let number = shop.write(db, key, "order").await?;
    shop.write(db, key, "shipping").await?;
    match body {
        Body::Fails => Err(Failed("sold out".into())),
        Body::FailsInSql => Err(db.execute("SELECT 1 / 0").await.unwrap_err().into()),
        Body::Succeeds | Body::IsReplayed => Ok(number),
    }
}

impl Shop {
    async fn write(&self, db: &mut PgConnection, key: &str, label: &str) -> sqlx::Result<i64> {
        let sql = format!(
            "INSERT INTO {} (key, label) VALUES ($1, $2) RETURNING number",
            self.table
        );
        let insert = sqlx::query_scalar(AssertSqlSafe(sql));
        insert.bind(key).bind(label).fetch_one(db).await
    }

    async fn rows(&self, db: &mut PgConnection, key: &str) -> Rows {
        let sql = format!(
            "SELECT number, label FROM {} WHERE key = $1 ORDER BY number",
            self.table
        );
        let select = sqlx::query_as(AssertSqlSafe(sql));
        select.bind(key).fetch_all(db).await.unwrap()
    }

    async fn order(&self, db: &mut PgConnection, key: &str) -> Result<i64, Failed> {
        let mut tx = db.begin().await?;
        let number = order(self, &mut tx, key, Body::Succeeds).await?;
        tx.commit().await?;
        Ok(number)
    }

    /// Also says whether the caller got as far as its fault. Its connection is new, so preparing
    /// each statement is an await too.
    async fn run(
        &self,
        other: &mut PgConnection,
        case @ (body, caller, fault): (Body, Caller, Fault),
    ) -> (Observed, bool) {
        let key = &format!("{case:?}");
        let earlier = match body {
            Body::IsReplayed => Some(self.order(other, key).await.unwrap()),
            _ => None,
        };
        let relay = Relay::to(self.options.get_host(), self.options.get_port());
        let options = self.options.clone().host("127.0.0.1").port(relay.port);
        let options = options.ssl_mode(PgSslMode::Disable);
        let mut db = PgConnection::connect_with(&options).await.unwrap();
        let (mut answers, mut is_dropped, mut is_write_refused) = (Vec::new(), false, false);
        let (drop_at, cut) = match fault {
            Fault::Dropped(at) => (Some(at), None),
            Fault::Cut(cut) => (None, Some(cut)),
        };
        let state = &relay.state;
        let work = async |db: &mut PgConnection| {
            self.write(db, key, "before").await.unwrap();
            *state.lock().unwrap() = State { requests: 0, cut };
            let mut call = Cancellable::new(order(self, db, key, body), drop_at);
            // Or a quick reply would let the call pass an await without being suspended.
            let answer = poll_fn(move |cx| {
                let _held_back = state.lock().unwrap();
                Pin::new(&mut call).poll(cx)
            });
            let answer = answer.await;
            is_dropped = answer.is_none();
            answers.extend(answer.and_then(Result::ok));
            if caller == Caller::Retries {
                answers.extend(order(self, db, key, Body::Succeeds).await);
            }
            let written = self.write(db, key, "after").await;
            is_write_refused = written.is_err();
            written.map(drop)
        };
        let ending = tokio::time::timeout(PATIENCE, transact(&mut db, caller, work));
        let ending = ending.await.expect(key).unwrap_or(Ending::Failed);
        let requests = relay.state.lock().unwrap().requests;
        drop(db);
        relay.join();

        let observed = Observed {
            earlier,
            answers,
            is_in_doubt: is_dropped,
            is_write_refused,
            ending,
            rows: self.rows(other, key).await,
            retry: self.order(other, key).await,
            rows_after_retry: self.rows(other, key).await,
        };
        let is_cut = |(Cut::RequestLost(at) | Cut::ReplyLost(at))| at < requests;
        (observed, is_dropped || cut.is_some_and(is_cut))
    }
}

async fn transact(
    db: &mut PgConnection,
    caller: Caller,
    work: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<()>,
) -> sqlx::Result<Ending> {
    if caller == Caller::Autocommits {
        return work(db).await.map(|()| Ending::Committed);
    }
    let mut tx = db.begin().await?;
    if caller == Caller::Nests {
        let mut savepoint = tx.begin().await?;
        work(&mut savepoint).await?;
        savepoint.commit().await?;
    } else {
        // A caller that overlooks an error must still not hear that it has committed.
        let _ = work(&mut tx).await;
    }
    match caller {
        Caller::RollsBack => tx.rollback().await.map(|()| Ending::RolledBack),
        _ => tx.commit().await.map(|()| Ending::Committed),
    }
}

async fn search(faults: fn(usize) -> [Fault; 2], variants: impl Iterator<Item = (Body, Caller)>) {
    let place = Place::postgres();
    let shop = Shop {
        store: place.open(),
        table: format!("writes_{}", place.namespace),
        options: place.address.parse().unwrap(),
    };
    let mut other = PgConnection::connect_with(&shop.options).await.unwrap();
    let create = format!(
        "CREATE TABLE {} (number bigserial, key text, label text)",
        shop.table
    );
    other.execute(AssertSqlSafe(create)).await.unwrap();
    let mut tally = Tally::default();
    for (body, caller) in variants {
        for index in 0.. {
            let mut goes_on = false;
            for fault in faults(index) {
                let (observed, is_reached) = shop.run(&mut other, (body, caller, fault)).await;
                tally.add((body, caller, fault), observed.check());
                goes_on |= is_reached;
            }
            if !goes_on {
                break;
            }
        }
    }
    let remove = format!("DROP TABLE {}", shop.table);
    other.execute(AssertSqlSafe(remove)).await.unwrap();
    tally.conclude();
}

#[tokio::test]
async fn the_call_is_dropped_at_each_await() {
    let more = [
        (Body::FailsInSql, Caller::Commits),
        (Body::Succeeds, Caller::Nests),
        (Body::Fails, Caller::Nests),
        (Body::Succeeds, Caller::Autocommits),
        (Body::IsReplayed, Caller::Autocommits),
    ];
    let drops = |index| DropAt::both(index).map(Fault::Dropped);
    search(drops, variants().chain(more)).await;
}

#[tokio::test]
async fn the_connection_is_cut_at_each_request_and_reply() {
    let cuts = |index| [Cut::RequestLost(index), Cut::ReplyLost(index)].map(Fault::Cut);
    search(
        cuts,
        variants().filter(|variant| variant.1 == Caller::Commits),
    )
    .await;
}
