//! `http-worker URL LEDGER LEASE_IN_SECONDS`: a server whose effect is a line in a ledger file.
//!
//! It prints its address. `/stall` prints a line after its effect and never answers. The end of
//! standard input stops it.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Router};
use memo_core::http::{IdempotencyKey, IdempotencyLayer};
use memo_core::store::Store;

type Ledger = State<Arc<File>>;

async fn pay(ledger: Ledger, key: Extension<IdempotencyKey>) -> String {
    let line = format!("{}\n", key.as_str());
    (&**ledger).write_all(line.as_bytes()).unwrap();
    tokio::time::sleep(Duration::from_millis(2)).await;
    format!("paid by {}", std::process::id())
}

async fn stall(ledger: Ledger, key: Extension<IdempotencyKey>) {
    pay(ledger, key).await;
    println!("stalled");
    std::future::pending().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, ledger, lease] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: http-worker URL LEDGER LEASE_IN_SECONDS".into());
    };
    let layer = IdempotencyLayer::builder(&Store::open_async(url).await?, "api").unscoped();
    let app = Router::new()
        .route("/pay", post(pay))
        .route("/stall", post(stall))
        .layer(layer.lease(Duration::from_secs(lease.parse()?)).build()?)
        .with_state(Arc::new(
            File::options().create(true).append(true).open(ledger)?,
        ));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    Ok(())
}
