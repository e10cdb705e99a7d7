//! `persist = STORE`: Redis beside cached's Redis store, and each store by itself.

use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use cached::macros::concurrent_cached;
use cached::{AsyncRedisCache, RedisCache};
use memo_core::store::Store;
use memo_core::{Status, memoize};

use crate::{new_keys, sized, text};
use memo_bench_support::race::{Track, median, ours, peer};
use memo_bench_support::throwaway::Server;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// As a Redis that only holds caches is run.
fn serve_redis() -> Server {
    let server = Server::start("redis");
    let set = ["-u", &server.url, "CONFIG", "SET", "appendonly", "no"];
    assert!(
        Command::new("redis-cli")
            .args(set)
            .output()
            .unwrap()
            .status
            .success()
    );
    server
}

static REDIS: OnceLock<String> = OnceLock::new();

#[memoize(persist = REDIS, name = "text", version = 1, ttl = "1h", handle)]
fn shared(key: u64) -> String {
    text(key)
}

#[memoize(persist = REDIS, name = "text", version = 1, ttl = "1h")]
async fn shared_async(key: u64) -> String {
    text(key)
}

#[concurrent_cached(
    map_error = |error| error.to_string(),
    ty = "RedisCache<u64, String>",
    create = r#"{ RedisCache::builder("text").ttl(HOUR).connection_string(REDIS.wait()).build().unwrap() }"#
)]
fn in_redis(key: u64) -> Result<String, String> {
    Ok(text(key))
}

#[concurrent_cached(
    map_error = |error| error.to_string(),
    ty = "AsyncRedisCache<u64, String>",
    create = r#"{ AsyncRedisCache::builder("text").ttl(HOUR).connection_string(REDIS.wait()).build().await.unwrap() }"#
)]
async fn in_redis_async(key: u64) -> Result<String, String> {
    Ok(text(key))
}

/// Each size gets a server of its own, since checking the store's bound reads all its records.
pub fn beside_cached(bytes: usize, count: usize) {
    let server = serve_redis();
    REDIS.get_or_init(|| server.url.clone());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut track = Track::new(String::new(), 11);
    let on_threads = [
        ours(|&key| shared(sized(key, bytes))),
        peer("cached", |&key| in_redis(sized(key, bytes)).unwrap()),
    ];
    let in_tasks = [
        ours(|&key| runtime.block_on(shared_async(sized(key, bytes)))),
        peer("cached", |&key| {
            runtime.block_on(in_redis_async(sized(key, bytes))).unwrap()
        }),
    ];
    let repeated = |seed| {
        new_keys(count * 4)(seed)
            .iter()
            .map(|key| key % 64)
            .collect()
    };
    let stored_by_others = |count| {
        move |seed| {
            let keys = new_keys(count)(seed);
            for &key in &keys {
                assert_eq!(Ok(shared(sized(key, bytes))), in_redis(sized(key, bytes)));
            }
            memo_core::clear_all();
            keys
        }
    };
    for (name, contenders) in [("sync", &on_threads), ("async", &in_tasks)] {
        let name = |work| format!("{work}, {bytes} bytes, {name}");
        track.race(&name("repeated keys"), 1, repeated, contenders);
        track.race(&name("first read"), 1, stored_by_others(count), contenders);
        track.race(
            &name("first read"),
            8,
            stored_by_others(count / 4),
            contenders,
        );
        track.race(&name("write"), 1, new_keys(count), contenders);
    }
    assert_eq!(shared::stats().store_errors, 0);
    track.report("Redis");
}

/// Two functions with one name, on two connections, stand for two processes.
macro_rules! time_store {
    ($name:literal, $url:expr) => {{
        static URL: OnceLock<String> = OnceLock::new();
        #[memoize(persist = Store::open(URL.wait()), name = "n", version = 1, handle)]
        fn writer(key: u64) -> u64 {
            key
        }
        #[memoize(persist = Store::open(URL.wait()), name = "n", version = 1, handle)]
        fn reader(key: u64) -> u64 {
            key
        }
        URL.get_or_init(|| $url);
        let each = |count: u64, call: &dyn Fn(u64)| {
            let time = |key| {
                let start = Instant::now();
                call(key);
                start.elapsed().as_secs_f64() * 1e6
            };
            (0..count).map(time).collect::<Vec<_>>()
        };
        let write = median(each(1000, &|key| {
            assert_eq!(writer::with_status(key).1, Status::Computed)
        }));
        let read = median(each(1000, &|key| {
            assert_eq!(reader::with_status(key).1, Status::Stored)
        }));
        let heard = each(10, &|key| {
            writer::invalidate(key).unwrap();
            while reader::peek(key).is_some() {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let heard = heard.into_iter().fold(0.0, f64::max) / 1e3;
        let invalidate = median(each(100, &|key| {
            assert_eq!(writer::invalidate(10 + key), Ok(true))
        }));
        println!(
            "| {} | {read:.0} | {write:.0} | {invalidate:.0} | {heard:.0} |",
            $name
        );
    }};
}

pub fn on_each_store() {
    println!("\n### Each store\n");
    println!("| store | read, us | write, us | invalidate, us | heard within, ms |");
    println!("|---|--:|--:|--:|--:|");
    let folder = tempfile::tempdir().unwrap();
    time_store!(
        "SQLite",
        format!("sqlite://{}/a.db", folder.path().display())
    );
    let (redis, postgres) = (serve_redis(), Server::start("postgres"));
    time_store!("Redis", redis.url.clone());
    time_store!("PostgreSQL", postgres.url.clone());
}
