use memo_core::{idempotent, store::Store};
use sqlx::{Executor, PgPool, PgTransaction};

use crate::{Failure, Request, Shop};

#[idempotent(name = "place_order", store = store, transaction = tx,
             key = request.id, scope = request.customer)]
async fn place_order(
    store: &Store,
    tx: &mut PgTransaction<'_>,
    request: Request<'_>,
) -> Result<i64, Failure> {
    let order = "INSERT INTO food_orders (customer, meal) VALUES ($1, $2) RETURNING number";
    let order = sqlx::query_scalar(order)
        .bind(request.customer)
        .bind(request.meal);
    let number = order.fetch_one(&mut **tx).await?;
    let shipping = sqlx::query("INSERT INTO shipping VALUES ($1, $2)");
    tx.execute(shipping.bind(number).bind(request.address))
        .await?;
    Ok(number)
}

pub async fn open(store: Store, url: &str) -> Result<impl Shop + use<>, Failure> {
    let pool = PgPool::connect(url).await?;
    pool.execute(
        "CREATE TABLE IF NOT EXISTS food_orders (number bigserial, customer text, meal text);
         CREATE TABLE IF NOT EXISTS shipping (number bigint, address text CHECK (address <> ''));",
    )
    .await?;
    Ok((store, pool))
}

impl Shop for (Store, PgPool) {
    async fn order(&mut self, request: Request<'_>) -> Result<i64, Failure> {
        let (store, pool) = self;
        let mut tx = pool.begin().await?;
        let number = place_order(store, &mut tx, request).await?;
        tx.commit().await?;
        Ok(number)
    }

    async fn rows(&mut self) -> Result<(i64, i64), Failure> {
        let counts = "SELECT (SELECT count(*) FROM food_orders), (SELECT count(*) FROM shipping)";
        Ok(sqlx::query_as(counts).fetch_one(&self.1).await?)
    }
}
