//! A store on the user's pool follows that pool's way of connecting.

use memo_core::store::{ErrorKind, Store};
use sqlx::Executor;
use sqlx::postgres::PgPoolOptions;

use crate::support::postgres::{as_role, options, sql};
use crate::support::server::Server;
use crate::support::*;

async fn extend_a_lock(store: &Store) {
    let lock = store.lock_async("a", PATIENCE).await.unwrap();
    let token = lock.into_token_async().await.unwrap();
    token.extend_async(store, PATIENCE).await.unwrap();
    token.release_async(store).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_use_the_pools_present_credentials() {
    let server = Server::start(&["postgres"]);
    let roles = "CREATE ROLE blue LOGIN SUPERUSER; CREATE ROLE green LOGIN SUPERUSER";
    sql(&server.url, roles);
    let pool = PgPoolOptions::new().connect_lazy_with(options(&as_role(&server.url, "blue")));
    let store = Store::builder().postgres_pool(pool.clone()).await.unwrap();
    sql(&server.url, "ALTER ROLE blue NOLOGIN");
    pool.set_connect_options(options(&as_role(&server.url, "green")));
    extend_a_lock(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_run_the_pools_after_connect() {
    let server = Server::start(&["postgres"]);
    let roles = "CREATE ROLE app SUPERUSER; CREATE ROLE guest LOGIN NOINHERIT IN ROLE app";
    sql(&server.url, roles);
    let pool = PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async move { connection.execute("SET ROLE app").await.map(drop) })
    });
    let pool = pool.connect(&as_role(&server.url, "guest")).await.unwrap();
    extend_a_lock(&Store::builder().postgres_pool(pool).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exhausted_pool_is_told_from_a_server_that_is_down() {
    let mut server = Server::start(&["postgres"]);
    let pool = PgPoolOptions::new().max_connections(1);
    let pool = pool.connect(&server.url).await.unwrap();
    let store = Store::builder().postgres_pool(pool.clone()).await.unwrap();
    let ledger = Ledger::default();
    let pay = || store_error(ledger.pay(call(&store, fastrand::u64(..))));

    let tx = pool.begin().await.unwrap();
    for error in tokio::task::block_in_place(|| together(10, pay)) {
        assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
        assert!(error.to_string().contains("pool"), "{error}");
    }
    tx.rollback().await.unwrap();
    server.order("crash");
    let error = Store::builder().postgres_pool(pool).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
}
