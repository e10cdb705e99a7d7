//! 32 callers on a server, beside the same statements written by hand.

use memo_core::idempotency::Error;
use memo_core::idempotent;
use memo_core::store::Store;
use sqlx::{Connection, PgConnection, PgTransaction};
use tokio::runtime::Runtime;

use crate::{CENTS, by_hand, compare, on_tasks, pay_each, pay_on_threads, time_twice};
use memo_bench_support::throwaway::Server;

const CALLERS: usize = 32;

/// An empty store of any kind, and a folder beside it.
pub struct Database {
    pub url: String,
    pub folder: tempfile::TempDir,
    _server: Option<Server>,
}

impl Database {
    pub fn new(backend: &str) -> Database {
        let server = matches!(backend, "postgres" | "redis").then(|| Server::start(backend));
        let folder = tempfile::tempdir().unwrap();
        let url = match &server {
            Some(server) => server.url.clone(),
            None if backend == "sqlite" => format!("sqlite://{}/a.db", folder.path().display()),
            None => format!("{backend}://"),
        };
        Database {
            url,
            folder,
            _server: server,
        }
    }
}

#[idempotent(name = "order", store = store, transaction = tx, key = id)]
async fn order(
    store: &Store,
    tx: &mut PgTransaction<'_>,
    id: &str,
    cents: u64,
) -> Result<u64, Error> {
    Ok(cents)
}

pub fn postgres() {
    let (server, runtime) = (Server::start("postgres"), Runtime::new().unwrap());
    let store = Store::open(&server.url).unwrap();
    let connect = || {
        let one = |_| {
            runtime
                .block_on(PgConnection::connect(&server.url))
                .unwrap()
        };
        (0..CALLERS).map(one).collect::<Vec<_>>()
    };
    let (mut own, mut for_transactions) = (connect(), connect());
    let mut stores = vec![store.clone(); CALLERS];
    let order_each = |mut connection: PgConnection, keys: Vec<String>| {
        let store = store.clone();
        async move {
            for key in keys {
                let mut tx = connection.begin().await.unwrap();
                assert_eq!(order(&store, &mut tx, &key, CENTS).await, Ok(CENTS));
                tx.commit().await.unwrap();
            }
            connection
        }
    };
    compare(
        "PostgreSQL, 32 tasks",
        9,
        3_200,
        &mut [
            ("by hand, a connection each", &mut |keys| {
                on_tasks(&runtime, &mut own, keys, by_hand::postgres)
            }),
            ("#[idempotent] async fn", &mut |keys| {
                on_tasks(&runtime, &mut stores, keys, pay_each)
            }),
            ("transaction = tx, with BEGIN and COMMIT", &mut |keys| {
                on_tasks(&runtime, &mut for_transactions, keys, order_each)
            }),
        ],
    );
    compare_threads(
        "PostgreSQL, 32 threads",
        3_200,
        &runtime,
        &store,
        own,
        by_hand::postgres,
    );
}

pub fn redis() {
    let (server, runtime) = (Server::start("redis"), Runtime::new().unwrap());
    let store = Store::open(&server.url).unwrap();
    let client = redis::Client::open(&*server.url).unwrap();
    let connection = runtime.block_on(client.get_multiplexed_async_connection());
    let (mut shared, mut stores) = (
        vec![connection.unwrap(); CALLERS],
        vec![store.clone(); CALLERS],
    );
    compare(
        "Redis, 32 tasks",
        11,
        9_600,
        &mut [
            ("by hand, one multiplexed connection", &mut |keys| {
                on_tasks(&runtime, &mut shared, keys, by_hand::redis)
            }),
            ("#[idempotent] async fn", &mut |keys| {
                on_tasks(&runtime, &mut stores, keys, pay_each)
            }),
        ],
    );
    compare_threads(
        "Redis, 32 threads",
        9_600,
        &runtime,
        &store,
        shared,
        by_hand::redis,
    );
}

fn compare_threads<C: Send, F: Future<Output = C>>(
    title: &str,
    keys: usize,
    runtime: &Runtime,
    store: &Store,
    mut connections: Vec<C>,
    by_hand: fn(C, Vec<String>) -> F,
) {
    let mut blocking = |keys: &[String]| {
        time_twice(keys, || {
            std::thread::scope(|scope| {
                let shares = connections.drain(..).zip(keys.chunks(keys.len() / CALLERS));
                let threads = shares.map(|(connection, share)| {
                    scope.spawn(move || runtime.block_on(by_hand(connection, share.to_vec())))
                });
                for thread in threads.collect::<Vec<_>>() {
                    connections.push(thread.join().unwrap());
                }
            });
        })
    };
    let mut ours = |keys: &[String]| pay_on_threads(CALLERS, store, keys);
    compare(
        title,
        9,
        keys,
        &mut [("by hand", &mut blocking), ("#[idempotent] fn", &mut ours)],
    );
}
