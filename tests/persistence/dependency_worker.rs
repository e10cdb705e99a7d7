//! `dependency-worker FOLDER`: like `persist-worker`, with functions that read each other.
//!
//! `invoice` reads `price`, which is in memory alone and reads `fee`, which gives the text of
//! `FOLDER/truth`. `invoice` then notes its run in `FOLDER/ledger`, and waits while `FOLDER/hold-PID` exists.
#![forbid(unsafe_code)]

use std::hash::Hash;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use memo_core::{Cache, memoize};
use serde::{Serialize, de::DeserializeOwned};

fn in_folder(name: &str) -> PathBuf {
    Path::new(&env::args().nth(1).unwrap()).join(name)
}

#[memoize(persist = env::var("STORE"), version = 1, name = "fee", handle, tags = [format!("product:{key}")])]
fn fee(key: &str) -> String {
    assert!(!key.is_empty());
    fs::read_to_string(in_folder("truth")).unwrap()
}

#[memoize]
fn price(key: &str) -> String {
    fee(key)
}

#[memoize(persist = env::var("STORE"), version = 1, handle)]
async fn invoice(key: &str) -> String {
    let price = price(key);
    let ledger = fs::File::options().append(true).open(in_folder("ledger"));
    ledger.unwrap().write_all(b"run\n").unwrap();
    while in_folder(&format!("hold-{}", std::process::id())).exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    price
}

#[memoize(persist = env::var("STORE"), version = 1, handle)]
fn sum(n: u32) -> u32 {
    if n == 0 { 0 } else { sum(n - 1) + 1 }
}

#[memoize(persist = env::var("STORE"), version = 1)]
fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or("none".into())
}

#[memoize(persist = env::var("STORE"), version = 1, handle)]
fn shout(name: &str) -> String {
    text(Path::new(name)).to_uppercase()
}

#[memoize(persist = env::var("STORE"), version = 1, handle, untracked(path))]
fn named(path: PathBuf) -> bool {
    path.exists()
}

#[memoize(persist = env::var("STORE"), version = 1)]
fn elsewhere(depth: u8) -> String {
    match depth {
        0 => text(Path::new("page")),
        _ => std::thread::spawn(move || elsewhere(depth - 1))
            .join()
            .unwrap(),
    }
}

#[memoize(persist = env::var("STORE"), version = 1)]
fn length<P>(paths: Vec<P>) -> usize
where
    P: AsRef<Path> + Clone + Eq + Hash + Send + Sync + Serialize + DeserializeOwned + 'static,
{
    paths
        .iter()
        .flat_map(fs::read)
        .map(|bytes| bytes.len())
        .sum()
}

#[memoize(persist = env::var("STORE"), version = 1, ttl = "2s")]
fn brief() -> String {
    fs::read_to_string(in_folder("truth")).unwrap()
}

#[memoize(persist = env::var("STORE"), version = 1, handle)]
fn above_brief() -> String {
    brief()
}

/// A tag has no store to reach for this one, which is no error.
#[memoize(persist = env::var("NO_SUCH_STORE"), version = 1)]
fn unconfigured() -> u8 {
    0
}

static LOCAL: Cache<u32, u32> = Cache::new(1);

#[memoize(persist = env::var("STORE"), version = 1, handle)]
fn reads_memory(key: u32) -> u32 {
    LOCAL.get(&key).unwrap_or(0)
}

fn shown((value, status): (impl std::fmt::Display, memo_core::Status)) -> String {
    format!("{value} {status:?}")
}

fn outcome<T>(result: Result<T, memo_core::store::Error>) -> String {
    result.map_or_else(|error| format!("error: {error}"), |_| "done".into())
}

fn main() {
    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        let answer = match line.split(' ').collect::<Vec<_>>()[..] {
            ["call", key] => shown(futures_lite::future::block_on(invoice::with_status(key))),
            ["invalidate", key] => outcome(fee::invalidate(key)),
            ["invalidate_if", prefix] => {
                outcome(fee::invalidate_if(|key, _| key.starts_with(prefix)))
            }
            ["insert", key] => outcome(fee::insert(key, fee::uncached(key))),
            ["refresh", key] => outcome(fee::refresh(key)),
            ["clear", _] => outcome(fee::clear()),
            ["tag", key] => outcome(memo_core::invalidate_tag(format!("product:{key}"))),
            ["sum", n] => shown(sum::with_status(n.parse().unwrap())),
            ["set_sum", n] => outcome(sum::insert(n.parse().unwrap(), 100)),
            ["shout", name] => shown(shout::with_status(name)),
            ["named", name] => shown(named::with_status(name.into())),
            ["elsewhere", depth] => elsewhere(depth.parse().unwrap()),
            ["length", name] => length(vec![name.to_owned()]).to_string(),
            ["unconfigured"] => unconfigured().to_string(),
            ["brief"] => shown(above_brief::with_status()),
            ["memory", key] => shown(reads_memory::with_status(key.parse().unwrap())),
            ref other => panic!("no such command: {other:?}"),
        };
        println!("{answer}");
    }
}
