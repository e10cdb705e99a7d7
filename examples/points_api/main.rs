//! A payment gateway notifies us of points, and repeats itself until it hears back. The handler
//! knows nothing of that: the layer takes the key from `transid` and the scope from `userid`.
//!
//! ```sh
//! cargo run --example points_api --features tower,sqlite -- --listen 127.0.0.1:3000
//! curl 'http://127.0.0.1:3000/points?transid=1000&point=10&userid=9345'
//! ```

#[path = "../support/mod.rs"]
mod support;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Router, middleware, routing::get};
use clap::Parser;
use memo_core::http::IdempotencyLayer;
use memo_core::store::Store;
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::json;
use support::Failure;

#[derive(Parser)]
#[command(about = "Adds the points that a gateway notifies, once each", long_about = None)]
struct Options {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: String,
    /// Where to keep records: memory://, sqlite://PATH, postgres://... or redis://...
    #[arg(long, value_name = "URL", default_value = "sqlite://points.db")]
    store: String,
    /// The SQLite file for balances [default: the store's file, or else points.db]
    #[arg(long, value_name = "PATH")]
    balances: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Notification {
    userid: String,
    point: u32,
}

type Balances = Arc<Mutex<Connection>>;

async fn add_points(
    State(balances): State<Balances>,
    Query(Notification { userid, point }): Query<Notification>,
) -> Result<impl IntoResponse, StatusCode> {
    const ADD: &str = "INSERT INTO points VALUES (?1, ?2)
        ON CONFLICT (user_id) DO UPDATE SET total = total + ?2 RETURNING total";
    let add = tokio::task::spawn_blocking(move || {
        let mut balances = balances.lock().unwrap();
        let transaction = balances.transaction()?;
        let point: i64 = transaction.query_row(ADD, (&userid, point), |row| row.get(0))?;
        transaction.commit()?;
        let total = json!({ "point": point, "userId": userid });
        Ok(([(CONTENT_TYPE, "application/json")], total.to_string()))
    });
    add.await.unwrap().map_err(|error: rusqlite::Error| {
        eprintln!("cannot add points: {error}");
        StatusCode::INTERNAL_SERVER_ERROR
    })
}

fn app(store: &Store, balances: &Path) -> Result<(Router, IdempotencyLayer), Failure> {
    let layer = IdempotencyLayer::builder(store, "points")
        .scope_from_query("userid")
        .key_from_query("transid")
        .methods([Method::GET])
        .require_key()
        // A repeat must have the same points, whatever else the gateway adds to it.
        .fingerprint(|request, _| {
            let notification = Query::<Notification>::try_from_uri(&request.uri);
            notification.ok().map(|notification| notification.point)
        })
        .retain_forever()
        .build()?;

    let balances = Connection::open(balances)?;
    balances.busy_timeout(Duration::from_secs(30))?;
    balances.execute_batch(
        "CREATE TABLE IF NOT EXISTS points (user_id TEXT PRIMARY KEY, total INTEGER NOT NULL)",
    )?;
    let points = get(add_points)
        .route_layer(layer.clone())
        // Outside the layer, so that a malformed repeat is 400 too.
        .route_layer(middleware::from_extractor::<Query<Notification>>())
        .head(StatusCode::METHOD_NOT_ALLOWED);
    let router = Router::new().route("/points", points);
    Ok((router.with_state(Arc::new(Mutex::new(balances))), layer))
}

async fn serve(options: Options) -> Result<(), Failure> {
    let store = Store::open_async(&options.store).await?;
    let balances = options.balances.as_deref().or(store.sqlite_file());
    let (router, layer) = app(&store, balances.unwrap_or("points.db".as_ref()))?;
    let listener = tokio::net::TcpListener::bind(&options.listen).await;
    let listener =
        listener.map_err(|error| format!("cannot listen on {}: {error}", options.listen))?;
    println!("Listening on http://{}", listener.local_addr()?);
    axum::serve(listener, router)
        .with_graceful_shutdown(told_to_stop())
        .await?;
    Ok(layer.drain(Duration::from_secs(30)).await?)
}

async fn told_to_stop() {
    #[cfg(unix)]
    let terminated = async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::terminate()).unwrap().recv().await
    };
    #[cfg(not(unix))]
    let terminated = std::future::pending::<()>();
    tokio::select! {
        _ = tokio::signal::ctrl_c() => {}
        _ = terminated => {}
    }
}

#[tokio::main]
async fn main() {
    support::or_exit(serve(Options::parse()).await);
}
