//! The program's own file, beside cached's disk store.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{env, fs};

use cached::RedbCache;
use cached::macros::concurrent_cached;
use memo_core::memoize;

use crate::{new_keys, sized, text};
use memo_bench_support::race::{Track, median, ours, peer, reference};

pub const CHILD: &str = "--child";
pub const FOLDER: &str = "MEMO_CACHE_DIR";
/// Set to fill cached's file in less than hours.
const NO_SYNC: &str = "NO_SYNC";
const ROUNDS: u64 = 11;

static RUNS: AtomicU64 = AtomicU64::new(0);

fn body(key: u64) -> String {
    RUNS.fetch_add(1, Relaxed);
    text(key)
}

type Disk = RedbCache<u64, String>;

fn open(name: &str, durable: bool) -> Disk {
    let builder = Disk::builder(name).disk_dir(env::var(FOLDER).unwrap());
    builder.durable(durable).build().unwrap()
}

#[memoize(persist)]
fn persisted(key: u64) -> String {
    body(key)
}

#[concurrent_cached(
    disk = true,
    map_error = |error| error.to_string(),
    ty = "Disk",
    create = r#"{ open("default", env::var_os(NO_SYNC).is_none()) }"#
)]
fn on_disk(key: u64) -> Result<String, String> {
    Ok(body(key))
}

#[concurrent_cached(
    disk = true,
    map_error = |error| error.to_string(),
    ty = "Disk",
    create = r#"{ open("unsynced", false) }"#
)]
fn unsynced(key: u64) -> Result<String, String> {
    Ok(body(key))
}

pub fn hits() {
    #[memoize(persist)]
    fn stored(key: u64) -> u64 {
        key
    }
    #[memoize]
    fn plain(key: u64) -> u64 {
        key
    }
    let mut track = Track::new(String::new(), 21);
    let keys = |seed| {
        new_keys(500_000)(seed)
            .iter()
            .map(|key| key % 4096)
            .collect()
    };
    for threads in [1, 2] {
        let contenders = [
            ours(|&key| stored(key)),
            peer("#[memoize]", |&key| plain(key)),
        ];
        track.race("a hit", threads, keys, &contenders);
    }
    track.report("A hit in memory");
}

pub fn writes() {
    let mut track = Track::new(String::new(), ROUNDS);
    for (bytes, count) in [(8, 200), (4 << 10, 200), (1 << 20, 10)] {
        let contenders = [
            ours(|&key| persisted(sized(key, bytes))),
            peer("cached", |&key| on_disk(sized(key, bytes)).unwrap()),
            reference("cached, lost at exit", |&key| {
                unsynced(sized(key, bytes)).unwrap()
            }),
        ];
        track.race(
            &format!("write {bytes} bytes"),
            1,
            new_keys(count),
            &contenders,
        );
    }
    track.report("Writes");
}

/// `WHO FIRST COUNT BYTES`: calls a range of keys, and prints the nanoseconds and the runs.
pub fn child(task: &[&str]) {
    let [first, count, bytes] = [1, 2, 3].map(|at| task[at].parse::<u64>().unwrap());
    let (bytes, start) = (bytes as usize, Instant::now());
    for key in first..first + count {
        // In no order that a file could favour.
        let key = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        black_box(match task[0] {
            "memo" => persisted(sized(key, bytes)),
            _ => on_disk(sized(key, bytes)).unwrap(),
        });
    }
    println!("{} {}", start.elapsed().as_nanos(), RUNS.load(Relaxed));
    if task[0] == "cached" && env::var_os(NO_SYNC).is_some() {
        ON_DISK.flush().unwrap();
    }
}

struct Job<'a> {
    program: &'a Path,
    folder: &'a Path,
    bytes: usize,
}

impl Job<'_> {
    /// Nanoseconds for all the calls of a new process, of which `runs` must run the body.
    fn time(&self, who: &str, first: u64, count: u64, runs: u64) -> f64 {
        let mut command = Command::new(self.program);
        command.args([CHILD, who]).env(FOLDER, self.folder);
        command.args([first, count, self.bytes as u64].map(|number| number.to_string()));
        if runs > 1 {
            command.env(NO_SYNC, "");
        }
        let output = command.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let output = String::from_utf8(output.stdout).unwrap();
        let (nanos, ran) = output.trim().split_once(' ').unwrap();
        assert_eq!(ran, runs.to_string(), "{who} lost or invented results");
        nanos.parse().unwrap()
    }
}

pub fn reads() {
    println!("\n### Reads in a new process\n");
    println!("| file | results read | memo, us | cached, us | ratio |\n|---|--:|--:|--:|--:|");
    let program = env::current_exe().unwrap();
    for (stored, bytes) in [(1000, 8), (100_000, 8), (10_000, 4 << 10), (100, 1 << 20)] {
        let folder = tempfile::tempdir().unwrap();
        let (program, folder) = (&*program, folder.path());
        let job = Job {
            program,
            folder,
            bytes,
        };
        for who in ["memo", "cached"] {
            job.time(who, 0, stored, stored);
        }
        let mut counts = vec![1, 100, stored];
        counts.dedup();
        for count in counts {
            let round = |_| ["memo", "cached"].map(|who| job.time(who, 0, count, 0));
            let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
            let [ours, theirs] = [0, 1].map(|who| median(rounds.iter().map(|r| r[who]).collect()));
            let (file, ratio) = (format!("{stored} of {bytes} bytes"), theirs / ours);
            let (ours, theirs) = (ours / 1e3, theirs / 1e3);
            println!("| {file} | {count} | {ours:.0} | {theirs:.0} | **{ratio:.2}** |");
        }
    }
}

pub fn first_calls() {
    println!("\n### The first call in a process, in ms: the median and the worst of 41\n");
    println!("| executable | file | it is stored | it is not |\n|---|---|--:|--:|");
    let folder = tempfile::tempdir().unwrap();
    let (small, large) = (env::current_exe().unwrap(), folder.path().join("large"));
    fs::copy(&small, &large).unwrap();
    let padded = fs::File::options().write(true).open(&large);
    padded.unwrap().set_len(1 << 30).unwrap();
    let show = |times: Vec<f64>| {
        let worst = times.iter().copied().fold(0.0, f64::max);
        format!("{:.2}, {:.2}", median(times) / 1e6, worst / 1e6)
    };
    let megabytes = |path: &Path| path.metadata().unwrap().len() >> 20;

    let from_nothing = |_| {
        let (program, folder) = (&*small, tempfile::tempdir().unwrap());
        let (folder, bytes) = (folder.path(), 8);
        let job = Job {
            program,
            folder,
            bytes,
        };
        job.time("memo", 0, 1, 1)
    };
    let times = show((0..41).map(from_nothing).collect());
    println!("| {} MiB | none yet | | {times} |", megabytes(&small));
    for (program, stored, bytes) in [
        (&small, 100, 8),
        (&large, 100, 8),
        (&small, 20_000, 32 << 10),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let job = Job {
            program,
            folder,
            bytes,
        };
        job.time("memo", 0, stored, stored);
        let read = show((0..41).map(|key| job.time("memo", key, 1, 0)).collect());
        let written = show(
            (0..41)
                .map(|key| job.time("memo", stored + key, 1, 1))
                .collect(),
        );
        let size = megabytes(program);
        println!("| {size} MiB | {stored} of {bytes} bytes | {read} | {written} |");
    }
}
