//! Which schema holds the store, when a database has several roles.

use memo_core::store::Store;

use crate::support::postgres::{as_role, sql};
use crate::support::server::Server;
use crate::support::*;

/// Alice and Bob each have a schema, and may use each other's tables.
fn server_with_roles() -> Server {
    let server = Server::start(&["postgres"]);
    for role in ["alice", "bob"] {
        let create = format!(
            "CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role};
            GRANT USAGE ON SCHEMA {role} TO PUBLIC;
            ALTER DEFAULT PRIVILEGES FOR ROLE {role} GRANT ALL ON TABLES TO PUBLIC"
        );
        sql(&server.url, &create);
    }
    server
}

fn in_schema(url: &str, schema: &str) -> String {
    format!("{url}?options=-csearch_path%3D{schema}")
}

/// As a release left it that took the first schema of the search path.
fn open_as_released(url: &str, schema: &str) -> Store {
    let store = Store::open(in_schema(url, schema)).unwrap();
    let unmark = format!("COMMENT ON TABLE {schema}.memo_records IS NULL");
    sql(url, &unmark);
    store
}

fn schemas(server: &Server) -> Vec<String> {
    let list = "SELECT schemaname::text FROM pg_tables WHERE tablename = 'memo_records' ORDER BY 1";
    sql(&server.url, list)
}

#[test]
fn roles_that_open_together_share_one_store() {
    for (grant, expected) in [
        ("GRANT CREATE ON SCHEMA public TO PUBLIC", &["public"][..]),
        (
            "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
            &["alice", "bob"],
        ),
    ] {
        let (server, ledger) = (server_with_roles(), Ledger::default());
        sql(&server.url, grant);
        let roles = std::sync::Mutex::new(["alice", "bob"].into_iter().cycle());
        let paid = together(4, || {
            let role = roles.lock().unwrap().next().unwrap();
            let store = Store::open(as_role(&server.url, role)).unwrap();
            ledger.pay(call(&store, "a"))
        });
        assert_eq!(paid, [Ok(1), Ok(1), Ok(1), Ok(1)]);
        let schemas = schemas(&server);
        assert!(matches!(&schemas[..], [one] if expected.contains(&&**one)));
    }
}

#[test]
fn a_released_store_is_found_wherever_it_is() {
    let server = server_with_roles();
    let [alice, bob] = ["alice", "bob"].map(|role| as_role(&server.url, role));
    let ledger = Ledger::default();
    let pay = |store: Store| ledger.pay(call(&store, "a"));
    assert_eq!(pay(open_as_released(&alice, "alice")), Ok(1));
    assert_eq!(pay(Store::open(&bob).unwrap()), Ok(1));
    let rename = r#"ALTER SCHEMA alice RENAME TO "it's ""$1"" {counter} \""#;
    sql(&server.url, rename);
    let store = Store::open(&bob).unwrap();
    assert_eq!(store.records().count(), Ok(1));
    assert_eq!(pay(store), Ok(1));
    assert_eq!(schemas(&server).len(), 1);

    sql(
        &server.url,
        "CREATE ROLE eve LOGIN; CREATE SCHEMA AUTHORIZATION eve",
    );
    let revoke = r#"REVOKE ALL ON ALL TABLES IN SCHEMA "it's ""$1"" {counter} \" FROM PUBLIC"#;
    sql(&server.url, revoke);
    let error = Store::open(as_role(&server.url, "eve")).unwrap_err();
    assert!(error.to_string().contains("GRANT"), "{error}");
    assert_eq!(schemas(&server).len(), 1);
}

#[test]
fn two_stores_are_an_error_until_one_is_chosen() {
    let (server, ledger) = (server_with_roles(), Ledger::default());
    for role in ["alice", "bob"] {
        let store = open_as_released(&as_role(&server.url, role), role);
        ledger.pay(call(&store, "a")).unwrap();
    }
    let bob = as_role(&server.url, "bob");
    let error = Store::open(&bob).unwrap_err().to_string();
    for table in [r#""alice".memo_records"#, r#""bob".memo_records"#] {
        assert!(error.contains(table), "{error}");
    }
    let chosen = Store::open(in_schema(&bob, "bob")).unwrap();
    assert_eq!(ledger.pay(call(&chosen, "a")), Ok(2));
}

#[test]
fn a_chosen_schema_keeps_its_own_store() {
    let (server, ledger) = (Server::start(&["postgres"]), Ledger::default());
    sql(&server.url, "CREATE SCHEMA north; CREATE SCHEMA south");
    let url = &server.url;
    let urls = [
        in_schema(url, "north"),
        url.clone(),
        in_schema(url, "south"),
    ];
    for _ in 0..2 {
        let pay = |url| ledger.pay(call(&Store::open(url).unwrap(), "a"));
        assert_eq!(urls.each_ref().map(pay), [Ok(1), Ok(2), Ok(3)]);
        open_as_released(url, "north");
    }
}
