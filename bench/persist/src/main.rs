//! `cargo run --release -- [hit] [write] [read] [first] [redis] [redis-large] [stores]`

mod disk;
mod shared;

use std::env;
use std::process::Command;

/// A key whose [`text`] has this many bytes, a power of two from 8.
fn sized(key: u64, bytes: usize) -> u64 {
    key << 8 | u64::from(bytes.ilog2())
}

fn text(key: u64) -> String {
    format!("{:08x}", (key >> 8) as u32).repeat((1 << (key & 0xFF)) / 8)
}

/// Keys that no other round has.
fn new_keys(count: usize) -> impl Fn(u64) -> Vec<u64> {
    move |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..count).map(|_| random.u64(..)).collect()
    }
}

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        [disk::CHILD, ref task @ ..] => disk::child(task),
        [PART, "hit"] => disk::hits(),
        [PART, "write"] => disk::writes(),
        [PART, "read"] => disk::reads(),
        [PART, "first"] => disk::first_calls(),
        [PART, "redis"] => shared::beside_cached(8, 400),
        [PART, "redis-large"] => shared::beside_cached(64 << 10, 100),
        [PART, "stores"] => shared::on_each_store(),
        [PART, other] => panic!("no benchmark is called {other:?}"),
        [] => run(&[
            "hit",
            "write",
            "read",
            "first",
            "redis",
            "redis-large",
            "stores",
        ]),
        _ => run(&arguments),
    }
}

const PART: &str = "--part";

/// Each part gets a process and an empty cache folder of its own.
fn run(parts: &[&str]) {
    for part in parts {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([PART, part]).env(disk::FOLDER, folder.path());
        assert!(command.status().unwrap().success());
    }
}
