//! The verbs that change nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use memo_core::idempotency::Call;
use serde_json::json;

use crate::support::*;
use crate::{memo, run};

on_durable_stores!(
    status_counts_and_exits_with_one_if_something_is_unknown,
    a_list_is_filtered,
    text_is_escaped_in_tables_and_json,
);

fn status_counts_and_exits_with_one_if_something_is_unknown(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    for key in ["a", "b"] {
        ledger.pay(call(&store, key)).unwrap();
    }
    let _lock = store.lock("account-7", PATIENCE).unwrap();
    ledger
        .pay(call(&store, "gone").retain(Duration::from_millis(1)))
        .unwrap();
    eventually(|| state(&store, "gone").is_none());
    let status = memo(place, "status").succeeds();
    assert!(
        status.out.contains("is durable.\nNo outcome is unknown."),
        "{status:?}"
    );

    for key in ["older", "newer"] {
        ledger
            .time_out(call(&store, key).label("5 € to ann"))
            .unwrap_err();
        std::thread::sleep(Duration::from_millis(5));
    }
    let status = memo(place, "status");
    assert!(
        status.code == 1 && status.out.contains("5 € to ann"),
        "{status:?}"
    );
    let status = memo(place, "status --json").json();
    assert_eq!(
        status["counts"]["call"],
        json!({"running": 0, "done": 2, "unknown": 2})
    );
    assert_eq!(status["counts"]["lock"]["running"], 1);
    assert_eq!(status["oldest_unknown"]["key"], "older");
    assert_eq!(memo(place, "locks --json").column("name"), ["account-7"]);
}

fn a_list_is_filtered(place: &Place) {
    let (store, ledger) = (place.open(), Ledger::default());
    ledger.pay(call(&store, "a").scope("ann")).unwrap();
    ledger.time_out(call(&store, "b")).unwrap_err();
    ledger.pay(Call::new(&store, "refund", "c")).unwrap();
    for (filter, keys) in [
        ("--name pay", "ab"),
        ("--state UNKNOWN", "b"),
        ("--key c", "c"),
        ("--scope ann", "a"),
        ("--scope=", "bc"),
        ("--kind Request", ""),
        ("--older-than 1H", ""),
        ("--newer-than 1h", "abc"),
        ("--name refund --limit 0", ""),
    ] {
        let listed = memo(place, &format!("records list --json {filter}"));
        assert_eq!(listed.column("key").concat(), keys, "{filter}");
    }
}

fn text_is_escaped_in_tables_and_json(place: &Place) {
    let key = "é\u{1b}[2J\t\n\u{9b}\u{202e}";
    let echo = call(&place.open(), key).run(|_| false, || Ok::<_, Failure>(key.to_owned()));
    assert_eq!(echo.unwrap(), key);
    let show = ["records", "show", "pay", key, "--json"];
    for arguments in [&["records", "list"], &show[..4], &show] {
        let out = run(&place.url(), arguments, "").succeeds().out;
        assert!(
            out.contains("é\\u") && !out.contains(['\u{1b}', '\t', '\u{9b}', '\u{202e}']),
            "{out}"
        );
    }
    let shown = run(&place.url(), &show, "").json();
    assert_eq!((&shown["key"], &shown["value"]), (&json!(key), &json!(key)));
}

#[test]
fn a_list_of_several_pages_is_whole() {
    let place = Place::sqlite();
    let (store, mut file) = (
        place.open(),
        rusqlite::Connection::open(place.file()).unwrap(),
    );
    let transaction = file.transaction().unwrap();
    for key in 0..2000 {
        call(&store, key)
            .run_in(&transaction, |_| Ok::<_, Failure>(()))
            .unwrap();
    }
    transaction.commit().unwrap();
    assert_eq!(
        memo(&place, "records list --json").column("key").len(),
        2000
    );
    assert_eq!(
        memo(&place, "records list").out.matches("done").count(),
        2000
    );
}

#[test]
fn values_that_json_lacks_are_shown() {
    let place = Place::sqlite();
    let value = || {
        Ok::<_, Failure>((
            u128::MAX,
            f64::INFINITY,
            BTreeMap::from([((1, 2), Some(3))]),
        ))
    };
    call(&place.open(), "a").run(|_| false, value).unwrap();
    let expected = json!([u128::MAX.to_string(), "inf", {"[1,2]": 3}]);
    assert_eq!(
        memo(&place, "records show pay a --json").json()["value"],
        expected
    );
}

#[test]
fn mistakes_are_named_and_passwords_are_not() {
    let url = "postgres://ann:hunter2@localhost/shop?sslmod=require";
    run("", &["status"], "").fails_with("MEMO_STORE");
    run(url, &["records", "list", "--older-than", "soon"], "").fails_with("--older-than");
    for ran in [
        run(url, &["status"], "").fails_with("sslmod"),
        run("", &["status", url], "").fails_with("unexpected argument"),
        run(url, &["status", "--help"], "").succeeds(),
    ] {
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn a_url_in_the_wrong_place_is_not_repeated() {
    let place = Place::sqlite();
    place.open();
    for url in [
        "postgres://ann:hunter2@localhost/shop",
        "redis://:a\"b'c\\\thunter2@localhost",
        "postgres://localhost/shop?password=hunter2",
    ] {
        for (line, code) in [
            ("records show URL a", 2),
            ("records show pay URL", 2),
            ("records resolve URL a --not-done", 2),
            ("records forget URL a", 2),
            ("jobs abandon URL a", 2),
            ("cache clear URL", 2),
            ("cache invalidate-tag URL", 2),
            ("cache invalidate-tag URL --yes", 0),
            ("schema --role URL", 2),
        ] {
            let ran = memo(&place, &line.replace("URL", url));
            let shown = format!("{}{}", ran.out, ran.err);
            assert_eq!(ran.code, code, "{ran:?}");
            assert!(
                shown.contains("://...") && !shown.contains("hunter2"),
                "{ran:?}"
            );
        }
    }
}

#[test]
fn only_a_url_that_may_have_a_password_is_hidden() {
    let place = Place::sqlite();
    place.open();
    let ran = memo(&place, "cache invalidate-tag https://shop/a --yes");
    assert!(ran.out.contains("https://shop/a"), "{ran:?}");

    let (short, long) = ("redis://ann@db", "redis://ann@db?password=hunter2");
    let ran = memo(&place, &format!("records show {short} {long}"));
    assert!(ran.code == 2 && !ran.err.contains("hunter2"), "{ran:?}");
}

#[cfg(feature = "postgres")]
#[test]
fn status_exits_with_three_if_the_store_is_not_durable() {
    let server = server::Server::start(&["postgres"]);
    let place = Place::at(&server.url);
    let store = place.open();
    memo(&place, "status").succeeds();
    crate::support::postgres::sql(&server.url, "ALTER SYSTEM SET fsync = off");
    crate::support::postgres::sql(&server.url, "SELECT pg_reload_conf()::text");
    eventually(|| store.check_durability().is_err());
    let status = memo(&place, "status");
    assert!(
        status.code == 3 && status.out.contains("fsync is off"),
        "{status:?}"
    );
    Ledger::default().time_out(call(&store, "a")).unwrap_err();
    assert_eq!(memo(&place, "status").code, 1);
}

#[cfg(feature = "postgres")]
#[test]
fn a_role_that_may_only_select_can_look() {
    let server = server::Server::start(&["postgres"]);
    let place = Place::at(&server.url);
    Ledger::default()
        .time_out(call(&place.open(), "a"))
        .unwrap_err();
    let setup = "CREATE ROLE reader LOGIN; GRANT SELECT ON memo_records TO reader";
    crate::support::postgres::sql(&server.url, setup);
    let url = crate::support::postgres::as_role(&place.url(), "reader");
    let as_reader = |line: &str| run(&url, &line.split(' ').collect::<Vec<_>>(), "");
    assert_eq!(as_reader("status --json").json()["unknown"], 1);
    assert_eq!(as_reader("records list --json").column("key"), ["a"]);
    for line in ["records show pay a", "jobs", "locks", "cache"] {
        as_reader(line).succeeds();
    }
    as_reader("records forget pay a --yes").fails_with("permission denied");
}

#[test]
fn looking_creates_no_file() {
    let place = Place::sqlite();
    memo(&place, "status").fails_with("no such file");
    assert!(!place.file().exists());
    std::fs::write(place.file(), "").unwrap();
    memo(&place, "records list").fails_with("holds no store");
    assert_eq!(place.file().metadata().unwrap().len(), 0);
}

#[cfg(feature = "postgres")]
#[test]
fn a_store_comes_from_the_printed_schema_and_not_from_looking() {
    let place = Place::postgres();
    let schema = &place.namespace;
    crate::support::postgres::sql(&place.address, &format!("CREATE SCHEMA {schema}"));
    let url = format!("{}&options=-csearch_path%3D{schema}", place.url());
    run(&url, &["status"], "").fails_with("no table memo_records");
    crate::support::postgres::sql(
        &place.address,
        &run(&url, &["schema", "--schema", schema], "").out,
    );
    run(&url, &["status"], "").succeeds();
    assert!(
        run("", &["schema", "--role", "app"], "")
            .out
            .contains("TO \"app\"")
    );
}
