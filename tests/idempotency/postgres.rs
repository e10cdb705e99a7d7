//! What is particular to PostgreSQL: a pool of the user's, and joining a `sqlx` transaction.

use std::time::Duration;

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::{State, Store};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgPool, Postgres, Transaction};
use tokio::sync::oneshot;

use crate::support::*;

#[idempotent(name = "pay", store = store, transaction = tx, key = id, max_wait = wait, skip(wait))]
pub async fn order(
    store: &Store,
    tx: &mut Transaction<'static, Postgres>,
    id: &str,
    meal: &str,
    wait: Duration,
) -> Result<i64, Failure> {
    let insert = sqlx::query_scalar("INSERT INTO orders (meal) VALUES ($1) RETURNING id");
    let number = insert.bind(meal).fetch_one(&mut **tx).await.unwrap();
    match meal {
        "sold out" => Err(Failure::TimedOut),
        "bad sql" => Err(tx
            .execute("nonsense")
            .await
            .map_or(Failure::TimedOut, |_| unreachable!())),
        _ => Ok(number),
    }
}

#[idempotent(name = "hang", store = store, transaction = db, key = 1, skip(written))]
async fn hang(
    store: &Store,
    db: &mut PgConnection,
    written: oneshot::Sender<()>,
) -> Result<(), Error> {
    db.execute("INSERT INTO orders (meal) VALUES ('late')")
        .await
        .unwrap();
    written.send(()).unwrap();
    std::future::pending().await
}

/// A store on a pool whose connections use a schema of their own.
pub async fn shop(connections: u32) -> (Store, PgPool) {
    let place = Place::postgres();
    let schema = place.namespace.clone();
    let options = PgPoolOptions::new().max_connections(connections);
    let options = options.after_connect(move |connection, _| {
        let sql = format!("CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}");
        Box::pin(async move { connection.execute(AssertSqlSafe(sql)).await.map(drop) })
    });
    let pool = options.connect(&place.address).await.unwrap();
    pool.execute("CREATE TABLE orders (id bigserial, meal text)")
        .await
        .unwrap();
    (
        place.builder().postgres_pool(pool.clone()).await.unwrap(),
        pool,
    )
}

pub async fn rows(pool: &PgPool) -> (i64, i64) {
    let counts = "SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM memo_records)";
    sqlx::query_as(counts).fetch_one(pool).await.unwrap()
}

#[tokio::test]
async fn the_record_commits_or_rolls_back_with_the_rows() {
    let (store, pool) = shop(2).await;
    let mut tx = pool.begin().await.unwrap();
    assert_eq!(order(&store, &mut tx, "a", "soup", PATIENCE).await, Ok(1));
    tx.rollback().await.unwrap();
    assert_eq!(rows(&pool).await, (0, 0));

    for _ in 0..2 {
        let mut tx = pool.begin().await.unwrap();
        tx.execute("SET LOCAL lock_timeout = '7s'").await.unwrap();
        assert_eq!(order(&store, &mut tx, "a", "rice", PATIENCE).await, Ok(2));
        let timeout = sqlx::query_scalar("SHOW lock_timeout").fetch_one(&mut *tx);
        assert_eq!(timeout.await.ok(), Some("7s".to_owned()));
        let other = order(&store, &mut tx, "a", "soup", PATIENCE).await;
        assert_eq!(other, refused(Error::Mismatch));
        tx.commit().await.unwrap();
    }
    assert_eq!(rows(&pool).await, (1, 1));
}

#[tokio::test]
async fn a_failure_leaves_nothing_though_the_caller_commits() {
    let (store, pool) = shop(2).await;
    let mut tx = pool.begin().await.unwrap();
    tx.execute("INSERT INTO orders (meal) VALUES ('own')")
        .await
        .unwrap();
    for meal in ["sold out", "bad sql"] {
        assert_eq!(
            order(&store, &mut tx, "a", meal, PATIENCE).await,
            Err(Failure::TimedOut)
        );
    }
    let (written, has_written) = oneshot::channel();
    tokio::select! {
        answer = hang(&store, &mut tx, written) => panic!("{answer:?}"),
        written = has_written => written.unwrap(),
    }
    tx.commit().await.unwrap();
    assert_eq!(rows(&pool).await, (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_transactions_order_once() {
    let (store, pool) = shop(8).await;
    let mut customers = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let (store, pool) = (store.clone(), pool.clone());
        customers.spawn(async move {
            for id in 1..=10 {
                let mut tx = pool.begin().await.unwrap();
                let number = order(&store, &mut tx, &id.to_string(), "soup", PATIENCE).await;
                assert_eq!(number, Ok(id));
                tx.commit().await.unwrap();
            }
        });
    }
    customers.join_all().await;
    assert_eq!(rows(&pool).await, (10, 10));
}

#[tokio::test]
async fn max_wait_holds_and_a_stale_snapshot_says_to_retry_the_transaction() {
    let (store, pool) = shop(3).await;
    let mut first = pool.begin().await.unwrap();
    let mut second = pool
        .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ")
        .await
        .unwrap();
    order(&store, &mut first, "a", "soup", PATIENCE)
        .await
        .unwrap();
    let early = order(&store, &mut second, "a", "soup", Duration::ZERO).await;
    assert_eq!(early, refused(Error::InProgress));
    first.commit().await.unwrap();
    let late = order(&store, &mut second, "a", "soup", Duration::MAX).await;
    assert!(
        matches!(late, Err(Failure::Refused(Error::RetryTransaction(_)))),
        "{late:?}"
    );
    second.commit().await.unwrap();
    assert_eq!(rows(&pool).await, (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_is_renewed_while_the_users_pool_is_exhausted() {
    let (store, pool) = shop(1).await;
    let lease = Duration::from_millis(1500);
    let seen = call(&store, "a")
        .lease(lease)
        .run_async(Failure::is_declined, || async {
            let mut only_connection = pool.acquire().await.unwrap();
            tokio::time::sleep(lease * 3 / 2).await;
            let left = "SELECT lease_until - started_at FROM memo_records";
            Ok(sqlx::query_scalar::<_, i64>(left)
                .fetch_one(&mut *only_connection)
                .await
                .unwrap())
        });
    assert!(seen.await.unwrap() > 1500);
    assert_eq!(state(&store, "a"), Some(State::Done));
}

#[tokio::test(flavor = "multi_thread")]
async fn purging_takes_expired_records_but_not_newer_ones() {
    let (store, pool) = shop(4).await;
    let ledger = Ledger::default();
    for key in ["a", "old"] {
        ledger.pay(call(&store, key)).unwrap();
    }
    let age = r"UPDATE memo_records SET expires_at = 1,
        format = CASE WHEN id LIKE '%\377a'::bytea THEN 3 ELSE 1 END";
    pool.execute(age).await.unwrap();
    let reopened = Store::builder().postgres_pool(pool.clone()).await.unwrap();
    crate::bad_input::assert_newer_format_is_refused(&reopened);
    let runtime = tokio::runtime::Handle::current();
    tokio::task::block_in_place(|| eventually(|| runtime.block_on(rows(&pool)) == (0, 2)));
}

#[tokio::test]
async fn a_transaction_finds_the_store_under_a_tenants_search_path() {
    let (store, pool) = shop(2).await;
    let tenant = format!("tenant{}", fastrand::u64(..));
    let create = format!("CREATE SCHEMA {tenant} CREATE TABLE orders (id bigserial, meal text)");
    pool.execute(AssertSqlSafe(create)).await.unwrap();
    for _ in 0..2 {
        let begin = format!("BEGIN; SET LOCAL search_path = {tenant}");
        let mut tx = pool.begin_with(AssertSqlSafe(begin)).await.unwrap();
        assert_eq!(order(&store, &mut tx, "a", "soup", PATIENCE).await, Ok(1));
        tx.commit().await.unwrap();
    }
    assert_eq!(rows(&pool).await, (0, 1));
}

#[tokio::test]
async fn a_transaction_whose_search_path_shows_other_records_of_the_call_is_refused() {
    let ((store, pool), (other_store, other_pool)) = (shop(2).await, shop(2).await);
    let mut tx = other_pool.begin().await.unwrap();
    assert_eq!(order(&store, &mut tx, "a", "soup", PATIENCE).await, Ok(1));
    let second = order(&other_store, &mut tx, "b", "soup", PATIENCE).await;
    assert_eq!(second, Ok(2));
    let error = store_error(order(&store, &mut tx, "b", "soup", PATIENCE).await);
    tx.commit().await.unwrap();
    for pool in [&pool, &other_pool] {
        let schema = sqlx::query_scalar("SELECT current_schema()::text").fetch_one(pool);
        let schema: String = schema.await.unwrap();
        assert!(error.to_string().contains(&schema), "{error}");
    }
    assert_eq!(
        (rows(&pool).await, rows(&other_pool).await),
        ((0, 1), (2, 1))
    );
}

#[tokio::test]
async fn a_transaction_takes_over_an_expired_record() {
    let (store, pool) = shop(2).await;
    let mut tx = pool.begin().await.unwrap();
    for number in 1..=2 {
        let ordered = order(&store, &mut tx, "a", "soup", PATIENCE).await;
        assert_eq!(ordered, Ok(number));
        let age = "UPDATE memo_records SET expires_at = 1";
        tx.execute(age).await.unwrap();
    }
}

#[test]
fn a_token_is_extended_by_many_at_once() {
    let store = Place::postgres().open();
    let token = store.lock("a", PATIENCE).unwrap().into_token().unwrap();
    let extend = || (0..10).try_for_each(|_| token.extend(&store, PATIENCE));
    assert_eq!(together(16, extend), vec![Ok(()); 16]);
}
