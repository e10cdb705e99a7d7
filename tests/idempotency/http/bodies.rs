//! Bodies compare by what they say.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::app::{App, by_user};
use super::client::{Answer, post};
use crate::support::Place;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

on_every_store!(json_compares_by_value, an_upload_compares_by_its_parts);

/// A body and its type.
type Content<'a> = (&'a str, &'a str);

fn send(app: &App, path: &str, key: &str, (kind, body): Content<'_>) -> Answer {
    let request = post(path, key).header("content-type", kind);
    app.client.send(request, body.to_owned())
}

/// Whether the second is replayed, where it would otherwise be refused.
#[track_caller]
fn is_repeat(app: &App, first: Content<'_>, second: Content<'_>) -> bool {
    static KEYS: AtomicU32 = AtomicU32::new(0);
    let (key, charges) = (KEYS.fetch_add(1, SeqCst).to_string(), app.charges());
    let answers = [first, first, second].map(|content| send(app, "/pay", &key, content));
    assert_eq!(app.charges(), charges + 1);
    assert_eq!((answers[0].status, answers[1].is_replay()), (200, true));
    match answers[2].is_replay() {
        true => assert_eq!(answers[2].body, answers[0].body),
        false => _ = answers[2].assert_problem(422, "key_reused"),
    }
    answers[2].is_replay()
}

fn json_compares_by_value(place: &Place) {
    let app = App::start(place);
    let same = |first: &str, second: &str| is_repeat(&app, (JSON, first), (JSON, second));
    // A long body takes another way to the store.
    for note in [String::new(), "n".repeat(64 << 10)] {
        let first = format!(r#"{{"to":"é/","note":"{note}","lines":[{{"a":1,"b":null}},true]}}"#);
        let respelt = format!(
            "{{ \"lines\": [ {{\"b\": null, \"a\": 1}}, true ],\r\n\t\"note\": \"{note}\", \"to\": \"\\u00e9\\/\" }}\n"
        );
        assert!(same(&first, &respelt));
        assert!(!same(&first, &respelt.replace(": 1}", ": 2}")));
    }
}

#[test]
fn json_that_could_mean_something_else_differs() {
    let app = App::start(&Place::memory());
    let nested = |depth, inner| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(is_repeat(
        &app,
        (JSON, &nested(128, "")),
        (JSON, &nested(128, " "))
    ));
    for (first, second) in [
        ("[1,2]", "[2,1]"),
        ("[[1],2]", "[1,[2]]"),
        ("[]", "{}"),
        ("1", "1.0"),
        ("1", r#""1""#),
        ("9007199254740993", "9007199254740992"),
        ("0.10000000000000000001", "0.1"),
        (r#"{"a":null}"#, "{}"),
        (r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#),
        (r#"{"a":"b"}"#, r#"{"b":"a"}"#),
        // These count by their bytes.
        (r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#),
        (r#"{"a":1,"\u0061":2}"#, r#"{"\u0061":2,"a":1}"#),
        (r#"{"a":1} x"#, r#"{"a":1} y"#),
        (r#"{"a":1"#, r#"{"a": 1"#),
        (&nested(129, ""), &nested(129, " ")),
        (&nested(400_000, ""), &nested(400_000, " ")),
    ] {
        assert!(
            !is_repeat(&app, (JSON, first), (JSON, second)),
            "{first:.40}"
        );
    }
}

#[test]
fn the_declared_type_decides_and_the_route_still_counts() {
    let app = App::start(&Place::memory());
    for kind in [
        "Application/JSON; charset=\"UTF-8\"",
        "application/merge-patch+json",
    ] {
        assert!(is_repeat(&app, (kind, "[1]"), (JSON, "[ 1 ]")), "{kind}");
    }
    assert!(!is_repeat(
        &app,
        ("text/plain", "[1]"),
        ("text/plain", "[ 1 ]")
    ));
    send(&app, "/pay?to=1", "a", (JSON, "[1]"));
    for path in ["/pay?to=2", "/refund?to=1"] {
        send(&app, path, "a", (JSON, "[ 1 ]")).assert_problem(422, "key_reused");
    }
}

#[test]
fn a_form_compares_by_its_fields() {
    let app = App::start(&Place::memory());
    let same = |first, second| is_repeat(&app, (FORM, first), (FORM, second));
    assert!(same("to=a+b&id=1&id=2", "id=1&to=a%20b&id=%32"));
    assert!(!same("id=1&id=2", "id=2&id=1"));
    assert!(!same("a=1&b=2", "a=2&b=1"));
    assert!(!same(
        "i[][n]=a&i[][q]=1&i[][n]=b",
        "i[][n]=a&i[][n]=b&i[][q]=1"
    ));
    assert!(!same(r#"{"u":"a+b"}"#, r#"{"u":"a b"}"#));
    assert!(!same("a=%FE", "a=%FF"));
}

fn an_upload_compares_by_its_parts(place: &Place) {
    let app = App::start(place);
    let upload = |boundary: &str, parts: &[(&str, &str)]| {
        let part = |(head, bytes): &(&str, &str)| {
            format!("--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n{bytes}\r\n")
        };
        let body = parts.iter().map(part).collect::<String>() + &format!("--{boundary}--\r\n");
        (
            format!("multipart/form-data; boundary=\"{boundary}\""),
            body,
        )
    };
    let (title, file) = (
        (r#"name="title""#, "May"),
        (r#"name="f"; filename="a""#, "1\r\n--2"),
    );
    let first = upload("one", &[title, file]);
    let same =
        |second: (String, String)| is_repeat(&app, (&first.0, &first.1), (&second.0, &second.1));
    assert!(same(upload("Another", &[file, title])));
    assert!(!same(upload("two", &[title, (file.0, "1")])));
    assert!(!same(upload(
        "two",
        &[title, (r#"name="f"; filename="b""#, file.1)]
    )));
    assert!(!same(upload("two", &[title])));
    assert!(!same((first.0.clone(), first.1.replace("--one--", ""))));
}

#[test]
fn an_unknown_request_is_replayed_only_to_its_own_repeats() {
    let app = App::start(&Place::memory());
    let answers = ["[1]", "[ 1 ]", "[2]"].map(|body| send(&app, "/status/502", "a", (JSON, body)));
    assert_eq!(answers[1].summary(), (502, "1", true));
    answers[2].assert_problem(500, "outcome_unknown");
}

#[test]
fn a_description_can_gain_an_optional_field() {
    #[derive(serde::Serialize)]
    #[serde(untagged)]
    enum Order {
        Before { cents: usize },
        After { cents: usize, tip: Option<u8> },
    }
    let app = App::with(&Place::memory(), |store| {
        by_user(store).fingerprint(
            |head, body| match head.headers["content-type"] == "old/app" {
                true => Order::Before { cents: body.len() },
                false => Order::After {
                    cents: body.len(),
                    tip: None,
                },
            },
        )
    });
    assert!(is_repeat(&app, ("old/app", "a"), ("new/app", "b")));
    assert!(!is_repeat(&app, ("old/app", "a"), ("new/app", "bb")));
}
