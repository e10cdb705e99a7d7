//! The clauses of the IETF `Idempotency-Key` draft, and requests that break them.

use std::io::{BufRead, BufReader, Write};

use axum::http::{HeaderValue, Request};

use super::app::{App, by_user, routes};
use super::client::{keyless, post};
use crate::support::*;

on_every_store!(
    a_retry_gets_the_first_response,
    a_concurrent_retry_gets_a_conflict,
    a_key_is_not_reused_for_another_request,
    another_user_gets_no_replay,
    keys_and_scopes_are_plain_data,
    a_key_expires,
);

fn a_retry_gets_the_first_response(place: &Place) {
    let app = App::start(place);
    let pay = |method, key| app.client.send(post("/pay", key).method(method), " of 5");
    assert_eq!(pay("POST", "a").summary(), (200, "charge 1 of 5", false));
    assert_eq!(pay("POST", "a").summary(), (200, "charge 1 of 5", true));
    assert_eq!(pay("PATCH", "b").summary(), (200, "charge 2 of 5", false));
    assert_eq!(pay("PATCH", "b").summary(), (200, "charge 2 of 5", true));
}

fn a_concurrent_retry_gets_a_conflict(place: &Place) {
    let app = App::start(place);
    std::thread::scope(|scope| {
        let first = scope.spawn(|| app.client.post("/slow", "a"));
        eventually(|| app.charges() == 1);
        let second = app.client.post("/slow", "a");
        second.assert_problem(409, "in_progress");
        assert_eq!(second.headers["retry-after"], "1");
        app.effects.gate.add_permits(1);
        assert_eq!(first.join().unwrap().summary(), (200, "charge 1", false));
    });
    assert_eq!(
        app.client.post("/slow", "a").summary(),
        (200, "charge 1", true)
    );
}

fn a_key_is_not_reused_for_another_request(place: &Place) {
    let app = App::start(place);
    app.client.send(post("/pay?x=1&y=2&y=3", "a"), "5");
    let others = [
        ("POST", "/pay?x=1&y=2&y=3", "6"),
        ("POST", "/pay?x=2&y=2&y=3", "5"),
        ("POST", "/pay?x=1&y=3&y=2", "5"),
        ("POST", "/refund?x=1&y=2&y=3", "5"),
        ("PATCH", "/pay?x=1&y=2&y=3", "5"),
    ];
    for (method, path, body) in others {
        let answer = app.client.send(post(path, "a").method(method), body);
        answer.assert_problem(422, "key_reused");
    }
    assert!(
        app.client
            .send(post("/pay?y=2&y=3&x=1", "a"), "5")
            .is_replay()
    );
    assert_eq!(app.charges(), 1);
}

fn another_user_gets_no_replay(place: &Place) {
    let app = App::start(place);
    let anonymous = || Request::post("/pay").header("idempotency-key", "a");
    app.client.post("/pay", "a");
    let bob = app.client.send(anonymous().header("user", "bob"), "");
    assert_eq!(bob.summary(), (200, "charge 2", false));
    let twice = anonymous().header("user", "bob").header("user", "ann");
    let long = anonymous().header("user", "x".repeat(1025));
    for nobody in [anonymous(), anonymous().header("user", ""), twice, long] {
        app.client
            .send(nobody, "")
            .assert_problem(400, "caller_unknown");
    }
    assert_eq!(app.charges(), 2);
}

fn keys_and_scopes_are_plain_data(place: &Place) {
    let app = App::with(place, |store| {
        let layer = memo_core::http::IdempotencyLayer::builder(store, "api");
        layer.scope_from_query("user").key_from_query("key")
    });
    let texts = [
        "a", "A", "a:a", "a%00", "%22a%22", "*", "%27;--", "%C3%A9", "a+",
    ];
    for is_replay in [false, true] {
        for text in texts {
            for query in [format!("user=u&key={text}"), format!("user={text}&key=k")] {
                let answer = app.client.send(keyless(&format!("/pay?{query}")), "");
                assert_eq!(
                    (answer.status, answer.is_replay()),
                    (200, is_replay),
                    "{query}"
                );
            }
        }
    }
    for query in ["key=%FF", "key=", "key=a&key=b"] {
        let answer = app
            .client
            .send(keyless(&format!("/pay?user=u&{query}")), "");
        answer.assert_problem(400, "key_invalid");
    }
    assert_eq!(app.charges() as usize, 2 * texts.len());
}

fn a_key_expires(place: &Place) {
    let app = App::with(place, |store| {
        by_user(store).retain(std::time::Duration::from_millis(50))
    });
    app.client.post("/pay", "a");
    eventually(|| app.record("a").is_none());
    assert_eq!(
        app.client.post("/pay", "a").summary(),
        (200, "charge 2", false)
    );
}

#[test]
fn quoted_and_bare_keys_are_the_same_key() {
    let app = App::start(&Place::memory());
    let longest = "k".repeat(255);
    let pairs = [
        ("a-1", r#""a-1""#),
        (r#"b"\c"#, r#""b\"\\c""#),
        ("  d e ", r#""d e";version=2"#),
        (&longest, &format!("\"{longest}\"")),
        (r#""f,g""#, r#" "f,g" "#),
    ];
    for (first, second) in pairs {
        assert_eq!(app.client.post("/pay", first).status, 200);
        assert!(app.client.post("/pay", second).is_replay(), "{second}");
    }
    assert_eq!(app.charges(), 5);
}

#[test]
fn a_bad_key_is_refused_with_the_cause() {
    let app = App::start(&Place::memory());
    let not_ascii = HeaderValue::from_bytes(b"\xFF").unwrap();
    let cases = [
        (post("/pay", ""), "is empty"),
        (post("/pay", r#""""#), "is empty"),
        (post("/pay", &"k".repeat(256)), "longer than 255"),
        (post("/pay", &"k".repeat(20_000)), "longer than 255"),
        (post("/pay", r#""open"#), "not one quoted string"),
        (post("/pay", r#""a", "b""#), "not one quoted string"),
        (post("/pay", "a, b"), "holds a comma"),
        (
            post("/pay", "a").header("idempotency-key", "a"),
            "more than once",
        ),
        (
            keyless("/pay").header("idempotency-key", not_ascii),
            "not printable ASCII",
        ),
    ];
    for (request, cause) in cases {
        let detail = app
            .client
            .send(request, "")
            .assert_problem(400, "key_invalid");
        assert!(detail.contains(cause), "{detail}");
    }
    assert_eq!((app.charges(), app.store.records().count()), (0, Ok(0)));
}

#[test]
fn a_missing_key_is_refused_with_a_link_if_it_is_required() {
    let page = "https://api.example.com/keys";
    let app = App::with(&Place::memory(), |store| {
        by_user(store).require_key().documentation(page)
    });
    let answer = app.client.send(keyless("/pay"), "");
    let detail = answer.assert_problem(400, "key_missing");
    assert_eq!(detail, "the header idempotency-key is missing");
    assert_eq!(
        answer.headers["link"],
        format!("<{page}>; rel=\"describedby\"")
    );
    assert!(answer.summary().1.contains(&format!(r#""type":"{page}""#)));
    assert_eq!(
        app.client.send(keyless("/pay").method("GET"), "").status,
        200
    );
    assert_eq!(app.charges(), 1);
}

/// No request here is ever completed, so an answer shows that the layer did not wait for it.
#[test]
fn a_refusal_does_not_wait_for_the_body() {
    let app = App::with(&Place::memory(), |store| {
        by_user(store).max_request_bytes(10)
    });
    let chunked = "Transfer-Encoding: chunked\r\n";
    let cases = [
        ("a", "Content-Length: 11\r\n", "", "413"),
        ("a", chunked, "6\r\nabcdef\r\n5\r\nghijk\r\n", "413"),
        ("a,b", "Content-Length: 5\r\n", "", "400"),
    ];
    for (key, lines, start_of_body, status) in cases {
        let mut socket = app.client.open("/pay", key, lines);
        socket.write_all(start_of_body.as_bytes()).unwrap();
        let line = BufReader::new(socket).lines().next().unwrap().unwrap();
        assert_eq!(line.split(' ').nth(1), Some(status));
    }
    let at_the_limit = app.client.send(post("/pay", "a"), "0123456789");
    assert_eq!(at_the_limit.summary(), (200, "charge 10123456789", false));
}

#[test]
fn the_whole_path_counts_under_a_nested_router() {
    let app = App::serve(&Place::memory(), by_user, |layer| {
        axum::Router::new()
            .nest_service(
                "/shops/{shop}",
                axum::Router::new()
                    .route("/pay", axum::routing::post(async || "paid"))
                    .layer(layer.clone()),
            )
            .nest("/eu", routes().layer(layer.clone()))
            .nest("/us", routes().layer(layer))
    });
    for (key, first, second) in [
        ("a", "/eu/pay", "/us/pay"),
        ("b", "/shops/1/pay", "/shops/2/pay"),
    ] {
        assert_eq!(app.client.post(first, key).status, 200);
        app.client
            .post(second, key)
            .assert_problem(422, "key_reused");
    }
}
