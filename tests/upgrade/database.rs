//! An empty database of each kind, reached without the library.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::runtime::Builder;

use crate::support::server::{self, Server};
use crate::support::{PATIENCE, Place};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Sqlite,
    Postgres,
    Redis,
}

/// A whole one, because a fixture brings its own tables and counter.
pub struct Database {
    pub kind: Kind,
    place: Place,
    _redis: Option<Server>,
}

impl Database {
    pub fn new(kind: Kind) -> Database {
        let redis = (kind == Kind::Redis).then(|| Server::start(&["redis"]));
        let mut place = Place::sqlite();
        if let Some(server) = &redis {
            place.address = server.url.clone();
        } else if kind == Kind::Postgres {
            let (url, name) = (server::shared("postgres"), &place.namespace);
            postgres(&url, &format!("CREATE DATABASE {name}"));
            let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            place.address = format!("{}/{name}{query}", path.rsplit_once('/').unwrap().0);
        }
        Database {
            kind,
            place,
            _redis: redis,
        }
    }

    pub fn url(&self) -> String {
        let address = &self.place.address;
        let joiner = if address.contains('?') { '&' } else { '?' };
        format!("{address}{joiner}namespace=shop")
    }

    pub fn execute(&self, sql: &str) {
        match self.kind {
            Kind::Sqlite => self.sqlite().execute_batch(sql).unwrap(),
            _ => drop(postgres(&self.place.address, sql)),
        }
    }

    /// The rows of a query with one column of text.
    pub fn select(&self, sql: &str) -> Vec<String> {
        if self.kind == Kind::Postgres {
            return postgres(&self.place.address, sql);
        }
        let db = self.sqlite();
        let mut select = db.prepare(sql).unwrap();
        let rows = select.query_map([], |row| row.get(0)).unwrap();
        rows.map(Result::unwrap).collect()
    }

    pub fn redis(&self) -> redis::Connection {
        let client = redis::Client::open(self.place.address.as_str());
        client.unwrap().get_connection().unwrap()
    }

    /// Makes the removal of a job's steps fail during `work`, as if its process had died there.
    pub fn without_removals(&self, work: impl FnOnce()) {
        let (refuse, allow) = match self.kind {
            Kind::Sqlite => (
                "CREATE TRIGGER refuse BEFORE DELETE ON memo_records
                 BEGIN SELECT RAISE(ABORT, 'refused'); END",
                "DROP TRIGGER refuse",
            ),
            Kind::Postgres => (
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''refused''; END';
                 CREATE TRIGGER refuse BEFORE DELETE ON memo_records EXECUTE FUNCTION refuse()",
                "DROP FUNCTION refuse CASCADE",
            ),
            Kind::Redis => ("-srandmember", "+srandmember"),
        };
        let change = |change| match self.kind {
            Kind::Redis => {
                let mut command = redis::cmd("ACL");
                command
                    .arg(&["SETUSER", "default", change])
                    .exec(&mut self.redis())
                    .unwrap();
            }
            _ => self.execute(change),
        };
        change(refuse);
        work();
        change(allow);
    }

    fn sqlite(&self) -> rusqlite::Connection {
        let db = rusqlite::Connection::open(self.place.file()).unwrap();
        db.busy_timeout(PATIENCE).unwrap();
        db
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.kind == Kind::Postgres && !std::thread::panicking() {
            let sql = format!("DROP DATABASE {} WITH (FORCE)", self.place.namespace);
            postgres(&server::shared("postgres"), &sql);
        }
    }
}

fn postgres(url: &str, sql: &str) -> Vec<String> {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut db = PgConnection::connect(url).await.unwrap();
        let rows = db.fetch_all(AssertSqlSafe(sql)).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    })
}
