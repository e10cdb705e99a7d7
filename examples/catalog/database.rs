//! Products and sellers, in SQLite or PostgreSQL.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::Failure;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS catalog_sellers AS
        WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 200)
        SELECT CAST(id AS bigint) AS id, 'Seller ' || id AS name FROM n;
    CREATE TABLE IF NOT EXISTS catalog_products AS
        SELECT id, 'Product ' || id AS name, 201 - id AS seller FROM catalog_sellers;";

/// Every query here selects an id, a name and a number.
pub type Row = (i64, String, i64);

#[derive(Clone)]
enum Connection {
    Sqlite(Arc<Mutex<rusqlite::Connection>>),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

#[derive(Clone)]
pub struct Database {
    connection: Connection,
    queries: Arc<AtomicUsize>,
}

impl Database {
    pub async fn open(url: Option<&str>) -> Result<Self, Failure> {
        let connection = match url {
            None => {
                let connection = rusqlite::Connection::open_in_memory()?;
                connection.execute_batch(TABLES)?;
                Connection::Sqlite(Arc::new(Mutex::new(connection)))
            }
            #[cfg(feature = "postgres")]
            Some(url) => {
                let pool = sqlx::PgPool::connect(url).await?;
                sqlx::raw_sql(TABLES).execute(&pool).await?;
                Connection::Postgres(pool)
            }
            #[cfg(not(feature = "postgres"))]
            Some(_) => return Err("--database needs the feature `postgres`".into()),
        };
        let queries = Arc::default();
        Ok(Self {
            connection,
            queries,
        })
    }

    /// The same database, with a count of its own.
    pub fn for_request(&self) -> Self {
        let (connection, queries) = (self.connection.clone(), Arc::default());
        Self {
            connection,
            queries,
        }
    }

    pub fn queries(&self) -> usize {
        self.queries.load(Relaxed)
    }

    pub async fn products(&self, first: i64, count: i64) -> Result<Vec<Row>, Failure> {
        let select = "SELECT id, name, seller FROM catalog_products ORDER BY id";
        self.query(format!("{select} LIMIT {count} OFFSET {first}"))
            .await
    }

    pub async fn sellers(&self, ids: &[i64]) -> Result<Vec<Row>, Failure> {
        let ids = Vec::from_iter(ids.iter().map(i64::to_string)).join(", ");
        self.query(format!(
            "SELECT id, name, id FROM catalog_sellers WHERE id IN ({ids})"
        ))
        .await
    }

    /// Only numbers are ever formatted into `sql`.
    async fn query(&self, sql: String) -> Result<Vec<Row>, Failure> {
        self.queries.fetch_add(1, Relaxed);
        match self.connection.clone() {
            Connection::Sqlite(connection) => {
                let query = move || {
                    let connection = connection.lock().unwrap();
                    let mut statement = connection.prepare(&sql)?;
                    let rows = statement.query_map([], |row| Row::try_from(row))?;
                    Ok(rows.collect::<Result<_, _>>()?)
                };
                tokio::task::spawn_blocking(query).await?
            }
            #[cfg(feature = "postgres")]
            Connection::Postgres(pool) => Ok(sqlx::query_as(sqlx::AssertSqlSafe(sql))
                .fetch_all(&pool)
                .await?),
        }
    }
}
