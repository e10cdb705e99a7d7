//! A few requests that show what the caches do.

use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use tower::ServiceExt;

use crate::Failure;

#[derive(Debug, PartialEq)]
struct Page {
    queries: usize,
    first_price: i64,
}

/// `None` if the service refuses.
async fn show(router: &Router, step: &str, query: &str) -> Result<Option<Page>, Failure> {
    let (request, start) = (Request::get(format!("/products?{query}")), Instant::now());
    let response = router.clone().oneshot(request.body(Body::empty())?).await?;
    let ((head, body), time) = (response.into_parts(), start.elapsed());
    let body = to_bytes(body, 1 << 20).await?;
    if !head.status.is_success() {
        println!(
            "{step}: {}, {}",
            head.status,
            String::from_utf8_lossy(&body)
        );
        return Ok(None);
    }
    let queries = head.headers["x-queries"].to_str()?.parse()?;
    let products: serde_json::Value = serde_json::from_slice(&body)?;
    let first_price = products[0]["cents"]
        .as_i64()
        .ok_or("a product has no price")?;
    println!(
        "{step}: queries: {queries}, time: {time:.1?}, first product: {}",
        products[0]
    );
    Ok(Some(Page {
        queries,
        first_price,
    }))
}

async fn switch_source(router: &Router, state: &str) -> Result<(), Failure> {
    println!("The price source is {state}.");
    let request = Request::post(format!("/price-source/{state}")).body(Body::empty())?;
    router.clone().oneshot(request).await?;
    Ok(())
}

pub async fn tell(router: &Router) -> Result<(), Failure> {
    let page = |queries, first_price| {
        Some(Page {
            queries,
            first_price,
        })
    };
    assert_eq!(
        show(router, "Without batches", "page=1&batches=false").await?,
        page(51, 5100)
    );
    assert_eq!(show(router, "With batches", "page=0").await?, page(2, 101));
    assert_eq!(
        show(router, "The same page again", "page=0").await?,
        page(1, 101)
    );

    switch_source(router, "down").await?;
    for _ in 0..2 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(
            show(router, "A second later", "page=0").await?,
            page(1, 101)
        );
    }
    assert_eq!(
        show(router, "A page that was never priced", "page=2").await?,
        None
    );

    switch_source(router, "up").await?;
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if show(router, "Half a second later", "page=0").await? == page(1, 102) {
            return Ok(());
        }
    }
    Err("the prices were never refreshed".into())
}
