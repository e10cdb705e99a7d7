//! Joining a transaction through the `Transaction` trait, as `tokio-postgres` does.

use std::time::Duration;

use memo_core::idempotency::{self, Error};
use memo_core::idempotent;
use memo_core::store::{self, Store};
use tokio_postgres::{Client, IsolationLevel, NoTls, Transaction};

use crate::postgres_savepoints::drop_after;
use crate::support::*;

const ORDER: &str = "INSERT INTO orders (meal) VALUES ($1) RETURNING id";
const OWN_ROW: &str = "INSERT INTO orders (meal) VALUES ('own')";

#[idempotent(name = "pay", store = store, transaction = tx, key = id, label = meal, max_wait = "50ms")]
async fn order(store: &Store, tx: &Transaction<'_>, id: &str, meal: &str) -> Result<i64, Failure> {
    let number = tx.query_one(ORDER, &[&meal]).await.unwrap().get(0);
    match meal {
        "sold out" => Err(Failure::Declined),
        "bad sql" => tx
            .batch_execute("nonsense")
            .await
            .map(|()| 0)
            .or(Err(Failure::Declined)),
        _ => Ok(number),
    }
}

/// Two connections to a schema of their own. The store is in another.
async fn shop() -> (Store, [Client; 2]) {
    let place = Place::postgres();
    let connect = async || {
        let (client, connection) = tokio_postgres::connect(&place.address, NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        let schema = &place.namespace;
        let set_up = format!(
            "CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema};
            CREATE TABLE IF NOT EXISTS orders (id bigserial, meal text)"
        );
        client.batch_execute(&set_up).await.unwrap();
        client
    };
    (place.open(), [connect().await, connect().await])
}

async fn take_meals(client: &Client) -> Vec<String> {
    let rows = client.query("DELETE FROM orders RETURNING meal", &[]).await;
    rows.unwrap().iter().map(|row| row.get(0)).collect()
}

#[tokio::test]
async fn the_rows_and_the_record_commit_together() {
    let (store, [mut client, _]) = shop().await;
    let key = "'; DROP TABLE orders; -- $1 {schema} \\\0";
    let task = async move {
        let tx = client.transaction().await.unwrap();
        assert_eq!(order(&store, &tx, key, "rolled back").await, Ok(1));
        tx.rollback().await.unwrap();
        for _ in 0..2 {
            let tx = client.transaction().await.unwrap();
            assert_eq!(order(&store, &tx, key, "it's ramen").await, Ok(2));
            assert_eq!(
                order(&store, &tx, key, "soba").await,
                refused(Error::Mismatch)
            );
            for meal in ["sold out", "bad sql"] {
                assert_eq!(order(&store, &tx, "b", meal).await, Err(Failure::Declined));
            }
            let by_hand = call(&store, "c").run_in_transaction(&tx, |tx| {
                Box::pin(async move { Ok::<_, Failure>(tx.execute(OWN_ROW, &[]).await.unwrap()) })
            });
            assert_eq!(by_hand.await, Ok(1));
            tx.commit().await.unwrap();
        }
        assert_eq!(take_meals(&client).await, ["it's ramen", "own"]);
        assert_eq!(record(&store, key).unwrap().label(), Some("it's ramen"));
        assert_eq!(state(&store, "b"), None);
    };
    tokio::spawn(task).await.unwrap();
}

#[tokio::test]
async fn a_duplicate_is_told_to_wait_or_to_retry() {
    let (store, [mut first, mut second]) = shop().await;
    let winner = first.transaction().await.unwrap();
    order(&store, &winner, "a", "ramen").await.unwrap();
    let loser = second
        .build_transaction()
        .isolation_level(IsolationLevel::RepeatableRead);
    let loser = loser.start().await.unwrap();
    assert_eq!(
        order(&store, &loser, "a", "ramen").await,
        refused(Error::InProgress)
    );
    winner.commit().await.unwrap();
    let stale = order(&store, &loser, "a", "ramen").await;
    assert!(
        matches!(stale, Err(Failure::Refused(Error::RetryTransaction(_)))),
        "{stale:?}"
    );
}

#[tokio::test]
async fn a_call_dropped_at_any_await_takes_only_its_own_writes() {
    let (store, [mut client, _]) = shop().await;
    for meal in ["soup", "sold out"] {
        for waits in 1.. {
            let (tx, key) = (
                client.transaction().await.unwrap(),
                format!("{meal} {waits}"),
            );
            tx.batch_execute(OWN_ROW).await.unwrap();
            let has_ended = drop_after(waits, order(&store, &tx, &key, meal)).await;
            tx.batch_execute(OWN_ROW).await.expect(&key);
            tx.commit().await.expect(&key);
            let expected: &[_] = match state(&store, &key) {
                Some(store::State::Done) => &["own", "soup", "own"],
                None => &["own", "own"],
                half => panic!("{key}: {half:?}"),
            };
            assert_eq!(take_meals(&client).await, expected, "{key}");
            if has_ended {
                break;
            }
        }
    }
}

/// A driver that sends nothing at the first poll.
struct Lazy<'a>(Transaction<'a>);

impl idempotency::Transaction for &Lazy<'_> {
    async fn execute_batch(&mut self, sql: &str) -> Result<(), store::Error> {
        tokio::task::yield_now().await;
        (&self.0).execute_batch(sql).await
    }

    async fn query_bytes(&mut self, sql: &str) -> Result<Option<Vec<u8>>, store::Error> {
        (&self.0).query_bytes(sql).await
    }
}

#[tokio::test]
async fn a_call_that_could_not_be_rolled_back_fails_the_commit() {
    let (store, [mut client, _]) = shop().await;
    let (tx, (written, is_written)) = (
        Lazy(client.transaction().await.unwrap()),
        tokio::sync::oneshot::channel(),
    );
    let hanging = call(&store, "a")
        .max_wait(Duration::ZERO)
        .run_in_transaction(&tx, |tx| {
            Box::pin(async move {
                written.send(tx.0.batch_execute(OWN_ROW).await).unwrap();
                std::future::pending::<Result<(), Failure>>().await
            })
        });
    tokio::select! {
        _ = hanging => unreachable!(),
        result = is_written => result.unwrap().unwrap(),
    }
    let error = { tx }.0.commit().await.unwrap_err();
    assert!(
        format!("{error:?}").contains("dropped before it finished"),
        "{error:?}"
    );
    assert!(take_meals(&client).await.is_empty());
    assert_eq!(state(&store, "a"), None);
}
