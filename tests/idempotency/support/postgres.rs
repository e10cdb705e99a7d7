//! SQL from tests that have no runtime, in simple queries, which pass any pooler.

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Row};

/// Without the startup parameter that PgBouncer refuses.
pub fn options(url: &str) -> PgConnectOptions {
    let options: PgConnectOptions = url.parse().unwrap();
    options.extra_float_digits(None)
}

/// The first column of each row, which must be text.
pub fn sql(url: &str, sql: &str) -> Vec<String> {
    let run = async {
        let mut connection = options(url).connect().await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection);
        rows.await.unwrap().iter().map(|row| row.get(0)).collect()
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = || runtime.enable_all().build().unwrap().block_on(run);
    std::thread::scope(|scope| scope.spawn(runtime).join().unwrap())
}

pub fn as_role(url: &str, role: &str) -> String {
    url.replace("//memo@", &format!("//{role}@"))
}
