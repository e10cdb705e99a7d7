//! A call leaves the caller's PostgreSQL transaction whole, however it ends.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use memo_core::idempotency::Error;
use memo_core::store::Store;
use sqlx::{Connection, Executor, PgPool, PgTransaction};

use crate::postgres::{order, rows, shop};
use crate::support::proxy::Proxy;
use crate::support::*;

const OWN_ROW: &str = "INSERT INTO orders (meal) VALUES ('own')";

async fn order_by_hand(
    store: &Store,
    connection: &mut sqlx::PgConnection,
    key: &str,
    meal: &str,
) -> Result<i64, Failure> {
    let ordering = call(store, key).run_in_async(connection, |tx| {
        Box::pin(async move {
            let insert = sqlx::query_scalar("INSERT INTO orders (meal) VALUES ($1) RETURNING id");
            let number = insert.bind(meal).fetch_one(&mut **tx).await.unwrap();
            (meal != "sold out")
                .then_some(number)
                .ok_or(Failure::TimedOut)
        })
    });
    ordering.await
}

async fn order_either_way(
    by_hand: bool,
    store: &Store,
    tx: &mut PgTransaction<'static>,
    key: &str,
    meal: &str,
) -> Result<i64, Failure> {
    match by_hand {
        true => order_by_hand(store, tx, key, meal).await,
        false => order(store, tx, key, meal, PATIENCE).await,
    }
}

/// Drops `work` once it has had to wait `waits` times. Says whether it ended before that.
pub async fn drop_after(mut waits: u32, work: impl Future) -> bool {
    let mut work = pin!(work);
    let poll = std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if waits == 1 => Poll::Ready(false),
        Poll::Pending => {
            waits -= 1;
            Poll::Pending
        }
    });
    poll.await
}

/// The caller's own rows, the calls' rows, and the records.
async fn take_rows(pool: &PgPool) -> (i64, i64, i64) {
    let take = "WITH o AS (DELETE FROM orders RETURNING meal),
        r AS (DELETE FROM memo_records RETURNING state)
        SELECT count(*) FILTER (WHERE meal = 'own'), count(*) FILTER (WHERE meal <> 'own'),
            (SELECT count(*) FROM r) FROM o";
    sqlx::query_as(take).fetch_one(pool).await.unwrap()
}

#[tokio::test]
async fn a_call_dropped_at_any_await_takes_only_its_own_writes() {
    let (store, pool) = shop(2).await;
    for by_hand in [false, true] {
        for (meal, is_replay) in [("soup", false), ("soup", true), ("sold out", false)] {
            for waits in 1.. {
                let case = format!("by hand: {by_hand}, {meal}, replay: {is_replay}, at {waits}");
                let mut tx = pool.begin().await.unwrap();
                tx.execute(OWN_ROW).await.unwrap();
                if is_replay {
                    let first = order_either_way(by_hand, &store, &mut tx, "a", meal);
                    first.await.unwrap();
                }
                let ordering = order_either_way(by_hand, &store, &mut tx, "a", meal);
                let has_ended = drop_after(waits, ordering).await;
                tx.execute(OWN_ROW).await.expect(&case);
                tx.commit().await.expect(&case);
                let (own, ordered, records) = take_rows(&pool).await;
                assert_eq!((own, ordered), (2, records), "{case}");
                if has_ended || is_replay || meal == "sold out" {
                    assert_eq!(ordered, i64::from(meal == "soup"), "{case}");
                }
                if has_ended {
                    break;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_call_outside_a_transaction_commits_whole_or_not_at_all() {
    let (store, pool) = shop(2).await;
    for waits in 1.. {
        let mut connection = pool.acquire().await.unwrap();
        let ordering = order_by_hand(&store, &mut connection, "a", "soup");
        let has_ended = drop_after(waits, ordering).await;
        connection.execute(OWN_ROW).await.unwrap();
        let (own, ordered, records) = take_rows(&pool).await;
        assert_eq!((own, ordered), (1, records), "at {waits}");
        if has_ended {
            return assert_eq!(ordered, 1);
        }
    }
}

#[tokio::test]
async fn a_call_in_the_callers_savepoint_goes_with_it() {
    let (store, pool) = shop(2).await;
    let mut tx = pool.begin().await.unwrap();
    tx.execute(OWN_ROW).await.unwrap();
    let mut inner = tx.begin().await.unwrap();
    assert_eq!(order_by_hand(&store, &mut inner, "a", "soup").await, Ok(2));
    inner.rollback().await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(rows(&pool).await, (1, 0));
}

#[tokio::test]
async fn a_transaction_that_sqlx_does_not_know_of_is_refused_and_left_open() {
    let (store, pool) = shop(2).await;
    let mut connection = pool.acquire().await.unwrap();
    connection.execute("BEGIN").await.unwrap();
    connection.execute(OWN_ROW).await.unwrap();
    let ordered = order_by_hand(&store, &mut connection, "a", "sold out").await;
    connection.execute("COMMIT").await.unwrap();
    assert_eq!(rows(&pool).await, (1, 0));
    let is_refused = matches!(ordered, Err(Failure::Refused(Error::InvalidCall(_))));
    assert!(is_refused, "{ordered:?}");
}

#[tokio::test]
async fn replays_and_failures_leave_no_savepoint() {
    let (store, pool) = shop(2).await;
    let mut tx = pool.begin().await.unwrap();
    for by_hand in [false, true] {
        for key in 0..20 {
            let key = format!("{by_hand}{key}");
            for meal in ["sold out", "soup", "soup"] {
                let ordered = order_either_way(by_hand, &store, &mut tx, &key, meal).await;
                assert_eq!(ordered.is_ok(), meal == "soup");
            }
        }
    }
    // A write gives each open savepoint a lock, and the server's room for locks is fixed.
    tx.execute(OWN_ROW).await.unwrap();
    let locks = "SELECT count(*) FROM pg_locks
        WHERE pid = pg_backend_pid() AND locktype = 'transactionid'";
    let locks = sqlx::query_scalar::<_, i64>(locks).fetch_one(&mut *tx);
    assert_eq!(locks.await.unwrap(), 1);
}

#[tokio::test]
async fn a_call_adds_few_messages_to_the_transaction() {
    let (proxy, place) = Proxy::before(&Place::postgres());
    let store = place.open();
    let pool = PgPool::connect(&place.address).await.unwrap();
    let mut tx = pool.begin().await.unwrap();
    let create = "CREATE TEMPORARY TABLE orders (id bigserial, meal text)";
    tx.execute(create).await.unwrap();
    // Two of a first call's messages share a round trip.
    for (by_hand, first_call) in [(false, 6), (true, 7)] {
        let body = 1;
        for most in [first_call + body, 4] {
            let mut counts = Vec::new();
            for key in 0..21 {
                let (key, before) = (format!("{by_hand}{key}"), proxy.round_trips.load(SeqCst));
                let ordering = order_either_way(by_hand, &store, &mut tx, &key, "soup");
                ordering.await.unwrap();
                counts.push(proxy.round_trips.load(SeqCst) - before);
            }
            // Preparing and the odd purge add to a few calls.
            counts.sort_unstable();
            assert!(counts[10] <= most, "{counts:?}, by hand: {by_hand}");
        }
    }
}
