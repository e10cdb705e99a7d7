//! The user's own axum, sqlx, rusqlite and tokio, whose types must be the ones that the runtime takes.

use axum::body::Body;
use axum::http::Request;
use axum::{Router, routing::post};
use memo_core::{http::IdempotencyLayer, idempotent, store::Store};
use tower::ServiceExt;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[cfg(feature = "sqlx-sqlite")]
#[memo_core::memoize(handle)]
async fn doubled(number: i64) -> Result<i64, sqlx::Error> {
    use sqlx::Connection;

    let mut database = sqlx::SqliteConnection::connect("sqlite::memory:").await?;
    let query = sqlx::query_scalar("SELECT ?1 * 2").bind(number);
    query.fetch_one(&mut database).await
}

#[idempotent(name = "order", store = store, transaction = tx, key = id)]
fn order(store: &Store, tx: &rusqlite::Transaction, id: &str) -> Result<i64, Failure> {
    tx.execute("INSERT INTO orders VALUES (?1)", [id])?;
    Ok(tx.last_insert_rowid())
}

#[expect(
    dead_code,
    reason = "only its types are checked, which needs no server"
)]
#[idempotent(name = "ship", store = store, transaction = tx, key = id)]
async fn ship(store: &Store, tx: &mut sqlx::PgTransaction<'_>, id: &str) -> Result<(), Failure> {
    sqlx::query("SELECT 1").execute(&mut **tx).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    #[cfg(feature = "sqlx-sqlite")]
    {
        assert_eq!((doubled(21).await?, doubled(21).await?), (42, 42));
        assert_eq!(doubled::stats().misses, 1);
    }

    let store = Store::open("sqlite://shop.db")?;
    let mut database = rusqlite::Connection::open("shop.db")?;
    database.execute_batch("CREATE TABLE orders (id)")?;
    for (id, row) in [("a", 1), ("a", 1), ("b", 2)] {
        let tx = database.transaction()?;
        assert_eq!(order(&store, &tx, id)?, row);
        tx.commit()?;
    }

    let layer = IdempotencyLayer::builder(&store, "api")
        .unscoped()
        .build()?;
    let app = Router::new().route("/", post(async || "ok")).layer(layer);
    for is_replay in [false, true] {
        let request = Request::post("/").header("idempotency-key", "a");
        let response = app.clone().oneshot(request.body(Body::empty())?).await?;
        assert_eq!(response.status(), 200);
        let replayed = response.headers().contains_key("idempotent-replayed");
        assert_eq!(replayed, is_replay);
        axum::body::to_bytes(response.into_body(), 100).await?;
    }
    Ok(())
}
