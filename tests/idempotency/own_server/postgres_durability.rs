//! Every commit of a record is durable, on a server whose default is not.

use memo_core::store::Store;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool};

use crate::support::postgres::{options, sql};
use crate::support::server::Server;
use crate::support::*;

/// Fails each commit that changes the store's tables and would not wait for the disk.
const REQUIRE_SYNC: &str = "
    CREATE FUNCTION require_sync() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        ASSERT current_setting('synchronous_commit') <> 'off', 'the commit is not durable';
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER sync AFTER INSERT OR UPDATE OR DELETE ON memo_records
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION require_sync();
    CREATE CONSTRAINT TRIGGER sync AFTER INSERT OR UPDATE ON memo_counter
        INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION require_sync()";

fn hasty_server() -> Server {
    let server = Server::start(&["postgres"]);
    sql(&server.url, "ALTER SYSTEM SET wal_writer_delay = '10s'");
    sql(&server.url, "SELECT pg_reload_conf()::text");
    let hasty = "ALTER DATABASE postgres SET synchronous_commit = off";
    sql(&server.url, hasty);
    server
}

/// It passes on no setting from one transaction to the next.
fn forgetful_pooler(server: &Server) -> Server {
    Server::start(&[
        "pgbouncer",
        &server.url,
        "ignore_startup_parameters=extra_float_digits",
        "server_reset_query=RESET ALL",
        "server_reset_query_always=1",
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn every_write_waits_for_the_disk() {
    let server = hasty_server();
    let direct = Store::open(&server.url).unwrap();
    sql(&server.url, REQUIRE_SYNC);
    let pool = PgPool::connect(&server.url).await.unwrap();
    let on_pool = Store::builder().postgres_pool(pool.clone()).await.unwrap();
    for store in [&direct, &on_pool] {
        tokio::task::block_in_place(|| memo_core::store::conformance::check(store));
    }

    let mut tx = pool.begin().await.unwrap();
    let ordering = call(&direct, "a").run_in_async(&mut tx, |_| Box::pin(async { Ok(1) }));
    assert_eq!(ordering.await, Ok::<_, Failure>(1));
    tx.commit().await.unwrap();

    let mut tx = pool.begin().await.unwrap();
    let strict = "SET LOCAL synchronous_commit = remote_apply";
    tx.execute(strict).await.unwrap();
    let ordering = call(&direct, "b").run_in_async(&mut tx, |_| Box::pin(async { Ok(1) }));
    assert_eq!(ordering.await, Ok::<_, Failure>(1));
    let setting = sqlx::query_scalar("SHOW synchronous_commit").fetch_one(&mut *tx);
    assert_eq!(setting.await.ok(), Some("remote_apply".to_owned()));
}

mod pgbouncer {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn every_write_waits_for_the_disk() {
        let server = hasty_server();
        let pooler = forgetful_pooler(&server);
        let by_url = Store::open(&pooler.url).unwrap();
        sql(&server.url, REQUIRE_SYNC);
        let pool = PgPoolOptions::new().connect_lazy_with(options(&pooler.url));
        let on_pool = Store::builder().postgres_pool(pool).await.unwrap();
        for store in [&by_url, &on_pool] {
            tokio::task::block_in_place(|| memo_core::store::conformance::check(store));
        }
    }

    #[test]
    fn a_finished_payment_survives_a_crash() {
        let mut server = hasty_server();
        let pooler = forgetful_pooler(&server);
        let (store, ledger) = (Store::open(&pooler.url).unwrap(), Ledger::default());
        sql(&server.url, "CHECKPOINT");
        assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
        server.order("crash");
        server.order("start");
        let store = Store::open(&server.url).unwrap();
        assert_eq!(ledger.pay(call(&store, "a")), Ok(1));
    }
}
