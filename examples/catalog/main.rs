//! A service that lists products with their prices and sellers. Sellers come from a database, in
//! batches. Prices come from a slow source, are refreshed in the background, and outlast its outages.
//!
//! ```sh
//! cargo run --example catalog --features tower,sqlite     # tells its story, and ends
//! cargo run --example catalog --features tower,sqlite -- --listen 127.0.0.1:3000
//! curl -i 'http://127.0.0.1:3000/products?page=0'         # x-queries counts the queries
//! curl -i 'http://127.0.0.1:3000/products?page=1&batches=false'
//! curl -X POST 'http://127.0.0.1:3000/price-source/down'
//! ```
//!
//! For PostgreSQL, add the feature `postgres` and `--database postgres://...`.

mod database;
mod prices;
mod service;
mod story;
#[path = "../support/mod.rs"]
mod support;

use clap::Parser;
use support::Failure;

#[derive(Parser)]
#[command(about = "Lists products with their prices and sellers", long_about = None)]
struct Options {
    /// Serve on this address, in place of telling the story
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// A postgres://... URL [default: SQLite, in memory]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

async fn run(options: Options) -> Result<(), Failure> {
    let router = service::router(database::Database::open(options.database.as_deref()).await?);
    let Some(address) = options.listen else {
        return story::tell(&router).await;
    };
    let listener = tokio::net::TcpListener::bind(&address).await;
    let listener = listener.map_err(|error| format!("cannot listen on {address}: {error}"))?;
    println!("Listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

#[tokio::main]
async fn main() {
    support::or_exit(run(Options::parse()).await);
}

#[tokio::test]
async fn the_story_holds() {
    let (listen, database) = (None, None);
    run(Options { listen, database }).await.unwrap();
}
