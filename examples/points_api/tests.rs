use axum::body::{Body, to_bytes};
use axum::http::Request;
use tower::ServiceExt;

use super::*;

async fn notify(server: &Router, method: &str, query: &str) -> (u16, String) {
    let request = Request::builder()
        .method(method)
        .uri(format!("/points?{query}"));
    let response = server
        .clone()
        .oneshot(request.body(Body::empty()).unwrap())
        .await
        .unwrap();
    let status = response.status().as_u16();
    let body = to_bytes(response.into_body(), 1000).await.unwrap();
    (status, String::from_utf8_lossy(&body).into())
}

#[tokio::test]
async fn two_servers_add_each_notification_once() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| {
        let store = Store::open(format!("sqlite://{}/p.db", folder.path().display())).unwrap();
        app(&store, store.sqlite_file().unwrap()).unwrap().0
    });
    let total = |point| (200, format!(r#"{{"point":{point},"userId":"9345"}}"#));
    let query = "transid=1000&point=10&userid=9345";
    assert_eq!(notify(&first, "HEAD", query).await.0, 405);
    assert_eq!(notify(&first, "GET", query).await, total(10));
    assert_eq!(notify(&second, "GET", query).await, total(10));
    let refused = [
        ("transid=1000&point=11&userid=9345", 422),
        ("transid=1000&point=ten&userid=9345", 400),
        ("transid=1001&point=-1&userid=9345", 400),
        ("transid=1001&userid=9345", 400),
        ("transid=1001&point=10&userid=", 400),
        ("point=10&userid=9345", 400),
    ];
    for (query, status) in refused {
        assert_eq!(notify(&second, "GET", query).await.0, status, "{query}");
    }
    assert_eq!(
        notify(&second, "GET", "userid=9345&point=5&transid=1001").await,
        total(15)
    );
    assert_eq!(
        notify(&first, "GET", &format!("{query}&attempt=3")).await,
        total(10)
    );
}
