//! A role that may not create tables.

use memo_core::store::{Store, postgres_schema};

use super::use_everything;
use crate::support::postgres::{as_role, sql};
use crate::support::server::Server;

/// The server, and the URL of the role `app`.
fn server_with_role() -> (Server, String) {
    let server = Server::start(&["postgres"]);
    sql(
        &server.url,
        "CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
    );
    let url = as_role(&server.url, "app");
    (server, url)
}

fn refusal(url: &str) -> String {
    Store::open(url).unwrap_err().to_string()
}

#[test]
fn a_missing_table_is_named_until_the_migration_has_run() {
    let (server, url) = server_with_role();
    for table in ["memo_records", "memo_counter"] {
        let error = refusal(&url);
        assert!(
            error.contains(&format!("\"public\".{table} is missing")),
            "{error}"
        );
        sql(&server.url, &postgres_schema(None, Some("app")));
        use_everything(&Store::open(&url).unwrap(), table);
        sql(&server.url, "DROP TABLE memo_counter");
    }
}

#[test]
fn a_missing_grant_is_named() {
    let (server, url) = server_with_role();
    sql(&server.url, &postgres_schema(Some("public"), Some("app")));
    for (privilege, table) in [
        ("SELECT", "memo_records"),
        ("INSERT", "memo_records"),
        ("UPDATE", "memo_records"),
        ("DELETE", "memo_records"),
        ("UPDATE", "memo_counter"),
    ] {
        sql(
            &server.url,
            &format!("REVOKE {privilege} ON {table} FROM app"),
        );
        let grant = format!(r#"GRANT {privilege} ON "public".{table} TO "app";"#);
        let error = refusal(&url);
        assert!(
            error.contains(&grant) && error.matches("GRANT").count() == 1,
            "{error}"
        );
        sql(&server.url, &grant);
    }
    Store::open(&url).unwrap();
}

#[tokio::test]
async fn a_pool_that_may_only_select_opens_a_store_that_must_exist() {
    let (server, url) = server_with_role();
    let pool = sqlx::PgPool::connect(&url).await.unwrap();
    let look = || Store::builder().must_exist().postgres_pool(pool.clone());
    let error = look().await.unwrap_err().to_string();
    assert!(error.contains("no table memo_records"), "{error}");

    use_everything(&Store::open(&server.url).unwrap(), "a");
    sql(&server.url, "GRANT SELECT ON memo_records TO app");
    assert!(refusal(&url).contains("must_exist"));
    assert!(look().await.unwrap().records().count_async().await.unwrap() > 0);
}

#[test]
fn names_in_the_migration_are_text() {
    let server = Server::start(&["postgres"]);
    let setup = r#"CREATE SCHEMA "a""; {schema}"; CREATE ROLE "b""; {schema}";
        CREATE ROLE app LOGIN IN ROLE "b""; {schema}""#;
    sql(&server.url, setup);
    let migration = postgres_schema(Some("a\"; {schema}"), Some("b\"; {schema}"));
    sql(&server.url, &migration);
    use_everything(&Store::open(as_role(&server.url, "app")).unwrap(), "a");
}

#[test]
fn connections_have_an_application_name() {
    let (server, url) = server_with_role();
    sql(&server.url, &postgres_schema(None, Some("app")));
    let _stores = ["", "?application_name=billing"]
        .map(|query| Store::open(format!("{url}{query}")).unwrap());
    let names =
        "SELECT DISTINCT application_name FROM pg_stat_activity WHERE usename = 'app' ORDER BY 1";
    assert_eq!(sql(&server.url, names), ["billing", "memo"]);
}
