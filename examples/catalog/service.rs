//! The routes, and the three functions that they cache.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use memo_core::memoize;
use serde::Deserialize;
use serde_json::json;

use crate::Failure;
use crate::database::Database;
use crate::prices::PriceSource;

const PAGE: i64 = 50;

/// One query for all the sellers that are missing.
#[memoize(batch = ids, skip(database), ttl = "5m", jitter = 0.1)]
async fn sellers(database: &Database, ids: &[i64]) -> Result<HashMap<i64, String>, Failure> {
    let rows = database.sellers(ids).await?;
    Ok(rows.into_iter().map(|(id, name, _)| (id, name)).collect())
}

/// For comparison: one query for each.
#[memoize(skip(database), ttl = "5m")]
async fn seller(database: &Database, id: i64) -> Result<Option<String>, Failure> {
    Ok(database
        .sellers(&[id])
        .await?
        .pop()
        .map(|(_, name, _)| name))
}

/// After the first load nobody waits for the source. While it is down it is asked once a second,
/// and prices last for up to an hour past their expiry.
#[memoize(
    batch = products, skip(source),
    refresh_after = "1s", background = tokio::spawn,
    ttl = "1m", stale_if_error = "1h", error_ttl = "1s"
)]
async fn prices(source: &PriceSource, products: &[i64]) -> Result<HashMap<i64, i64>, Failure> {
    source.cents(products).await
}

#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    page: u16,
    batches: Option<bool>,
}

async fn list(
    database: &Database,
    source: &PriceSource,
    listing: Listing,
) -> Result<Response, Failure> {
    let products = database
        .products(i64::from(listing.page) * PAGE, PAGE)
        .await?;
    let (ids, seller_ids): (Vec<_>, Vec<_>) = products.iter().map(|row| (row.0, row.2)).unzip();
    let mut names = HashMap::new();
    if listing.batches.unwrap_or(true) {
        names = sellers(database, &seller_ids).await?;
    } else {
        for id in seller_ids {
            names.extend(seller(database, id).await?.map(|name| (id, name)));
        }
    }
    let cents = prices(source, &ids).await?;
    let products = products.iter().map(|(id, name, seller)| {
        json!({ "name": name, "cents": cents.get(id), "seller": names.get(seller) })
    });
    let headers = [
        ("content-type", "application/json".to_owned()),
        ("x-queries", database.queries().to_string()),
    ];
    Ok((headers, json!(Vec::from_iter(products)).to_string()).into_response())
}

pub fn router(database: Database) -> Router {
    let products = async move |State(source): State<PriceSource>, Query(listing)| {
        let listed = list(&database.for_request(), &source, listing).await;
        listed.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))
    };
    let switch =
        |is_down| post(move |source: State<PriceSource>| async move { source.set_down(is_down) });
    Router::new()
        .route("/products", get(products))
        .route("/price-source/down", switch(true))
        .route("/price-source/up", switch(false))
        .with_state(PriceSource::default())
}
