//! PostgreSQL behind PgBouncer in transaction mode.

use memo_core::store::Store;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};

use crate::support::postgres::{options, sql};
use crate::support::server::Server;
use crate::support::*;

const TOLERANT: &str = "ignore_startup_parameters=extra_float_digits,options";

fn pool_at(url: &str) -> PgPool {
    PgPoolOptions::new().connect_lazy_with(options(url).statement_cache_capacity(0))
}

#[test]
fn pgbouncer_as_installed_connects() {
    let server = Server::start(&["postgres"]);
    let pooler = Server::start(&["pgbouncer", &server.url]);
    let ledger = Ledger::default();
    // Text that would end a literal, or pass for a parameter.
    let key = r"'); $1 \' {records} é";
    for url in [&pooler.url, &pooler.url, &server.url] {
        let store = Store::open(url).unwrap();
        assert_eq!(ledger.pay(call(&store, key)), Ok(1));
    }
    let store = Store::open(&pooler.url).unwrap();
    let failed = call(&store, "b").run(|_| false, || Err::<(), _>(Box::from(key)));
    let _: Box<dyn std::error::Error> = failed.unwrap_err();
    let cause = record(&store, "b").unwrap().cause().map(String::from);
    assert!(cause.unwrap().contains(&format!("{key:?}")));
}

#[tokio::test(flavor = "multi_thread")]
async fn pgbouncer_passes_nothing_of_ours_to_its_next_client() {
    let server = Server::start(&["postgres"]);
    let pooler = Server::start(&["pgbouncer", &server.url, TOLERANT, "default_pool_size=1"]);
    let session = "SELECT name || '=' || setting FROM pg_settings
        UNION ALL SELECT statement FROM pg_prepared_statements";
    // PgBouncer leaves the last client's name in place for one that gives none.
    let next_client = format!("{}?application_name=other", pooler.url);
    let before = sql(&next_client, session);
    let on_pool = Store::builder().postgres_pool(pool_at(&pooler.url)).await;
    for store in [Store::open(&pooler.url).unwrap(), on_pool.unwrap()] {
        tokio::task::block_in_place(|| {
            Ledger::default().pay(call(&store, "a")).unwrap();
            let token = store.lock("a", PATIENCE).unwrap().into_token().unwrap();
            token.extend(&store, PATIENCE).unwrap();
            token.release(&store).unwrap();
            assert_eq!(store.records().count(), Ok(1));
        });
        let mut after = sql(&next_client, session);
        after.retain(|line| !before.contains(line));
        assert_eq!(after, [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pgbouncer_may_give_each_transaction_another_session() {
    let server = Server::start(&["postgres"]);
    let awkward = "ALTER DATABASE postgres SET bytea_output = escape;
        ALTER DATABASE postgres SET default_transaction_isolation = serializable";
    sql(&server.url, awkward);
    let rotating = ["default_pool_size=3", "server_round_robin=1"];
    let pooler = Server::start(&[&["pgbouncer", &server.url, TOLERANT], &rotating[..]].concat());
    let pool = pool_at(&pooler.url);
    let by_url = Store::builder().namespace("url").open(&pooler.url).unwrap();
    let on_pool = Store::builder().postgres_pool(pool.clone()).await.unwrap();
    for store in [&by_url, &on_pool] {
        let ledger = Ledger::default();
        let pay_all = || (0..20).map(|key| ledger.pay(call(store, key))).collect();
        let answers: Vec<Vec<_>> = tokio::task::block_in_place(|| together(8, pay_all));
        let expected: Vec<_> = (1..=20).map(Ok).collect();
        assert!(answers.iter().all(|all| *all == expected), "{answers:?}");
    }

    let direct = Store::open(&server.url).unwrap();
    sql(&server.url, "CREATE TABLE orders ()");
    for store in [&on_pool, &direct, &on_pool, &direct] {
        let mut tx = pool.begin().await.unwrap();
        let ordering = call(store, "order").run_in_async(&mut tx, |tx| {
            Box::pin(async move {
                let inserted = tx.execute("INSERT INTO orders DEFAULT VALUES").await;
                Ok::<_, Failure>(inserted.unwrap().rows_affected())
            })
        });
        assert_eq!(ordering.await, Ok(1));
        tx.commit().await.unwrap();
    }
    assert_eq!(sql(&server.url, "SELECT '' FROM orders").len(), 1);
}
