//! Calls in the transactions of diesel and sea-orm. It takes the URL of an empty PostgreSQL database.

mod with_diesel;
mod with_sea_orm;

use memo_core::store::Store;

type Error = Box<dyn std::error::Error + Send + Sync>;

const ORDERS: &str = "DROP TABLE IF EXISTS orders; CREATE TABLE orders (meal text)";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let url = std::env::args().nth(1).ok_or("give the database's URL")?;
    let store = Store::open_async(&url).await?;
    with_diesel::check(&store, &url)?;
    tokio::spawn(async move { with_sea_orm::check(&store, &url).await }).await?
}
