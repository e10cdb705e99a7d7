//! `persist-worker FOLDER file|sync|async`: a process that obeys commands, one to a line.
//!
//! Its function gives the text of `FOLDER/truth`, and notes each run in `FOLDER/ledger`. It does not
//! return while `FOLDER/hold-PID` exists. `sync` and `async` keep results at the URL in `STORE`.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use memo_core::memoize;

fn body(key: &str) -> Result<String, String> {
    let folder = PathBuf::from(env::args().nth(1).unwrap());
    let truth = fs::read_to_string(folder.join("truth")).unwrap();
    let ledger = fs::File::options().append(true).open(folder.join("ledger"));
    (ledger.unwrap().write_all(format!("{key}\n").as_bytes())).unwrap();
    while folder.join(format!("hold-{}", std::process::id())).exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    match (truth.as_str(), key.starts_with("large")) {
        ("fail", _) => Err(truth),
        (_, true) => Ok(truth.repeat(50_000)),
        (_, false) => Ok(truth),
    }
}

#[memoize(persist, handle)]
fn in_file(key: &str) -> Result<String, String> {
    body(key)
}

#[memoize(persist = env::var("STORE"), version = 1, name = "fee", handle)]
fn on_thread(key: &str) -> Result<String, String> {
    body(key)
}

#[memoize(persist = env::var("STORE"), version = 1, name = "fee", handle)]
async fn in_task(key: &str) -> Result<String, String> {
    body(key)
}

#[memoize(persist = env::var("STORE"), version = 1, handle)]
fn unordered(map: &HashMap<(u8, String), f64>, set: HashSet<u32>) -> usize {
    map.len() + set.len()
}

/// One of fifty functions: how to call it, and how to invalidate it.
type Numbered = (fn() -> Result<String, String>, fn());

macro_rules! functions {
    ($($name:literal)*) => {
        [$({
            #[memoize(persist = env::var("STORE"), version = 1, name = $name, handle)]
            fn numbered() -> Result<String, String> {
                body($name)
            }
            (numbered, || _ = numbered::invalidate().unwrap())
        }),*]
    };
}

fn fifty() -> [Numbered; 50] {
    functions!(
        "0" "1" "2" "3" "4" "5" "6" "7" "8" "9" "10" "11" "12" "13" "14" "15" "16"
        "17" "18" "19" "20" "21" "22" "23" "24" "25" "26" "27" "28" "29" "30" "31" "32" "33"
        "34" "35" "36" "37" "38" "39" "40" "41" "42" "43" "44" "45" "46" "47" "48" "49"
    )
}

fn short(result: Result<String, String>) -> String {
    format!("{:.20}", result.unwrap_or_else(|error| error))
}

fn outcome(result: Result<impl ToString, memo_core::store::Error>) -> String {
    result.map_or_else(|error| format!("error: {error}"), |ok| ok.to_string())
}

macro_rules! obey {
    ($function:ident, $words:expr, $finish:expr) => {
        match $words {
            ["call", key] => {
                let (result, status) = $finish($function::with_status(key));
                format!("{} {status:?}", short(result))
            }
            ["invalidate", key] => outcome($finish($function::invalidate(key))),
            ["invalidate_if", prefix] => {
                let picked = $function::invalidate_if(|key, _| key.starts_with(prefix));
                outcome($finish(picked))
            }
            ["insert", key, value] => {
                outcome($finish($function::insert(key, value.to_string())).map(|()| "done"))
            }
            ["refresh", key] => outcome($finish($function::refresh(key)).map(short)),
            ["clear"] => outcome($finish($function::clear()).map(|()| "done")),
            ["errors"] => $function::stats().store_errors.to_string(),
            other => panic!("no such command: {other:?}"),
        }
    };
}

fn main() {
    let flavour = env::args().nth(2).unwrap();
    for line in std::io::stdin().lines() {
        let line = line.unwrap();
        let words: Vec<_> = line.split(' ').collect();
        let answer = match (flavour.as_str(), &words[..]) {
            (_, ["unordered"]) => {
                let map = (0..50).map(|n| ((n, n.to_string()), f64::NAN)).collect();
                format!("{:?}", unordered::with_status(&map, (0..50).collect()))
            }
            (_, ["fill"]) => (0..20_000)
                .flat_map(|key| in_file(&key.to_string()))
                .count()
                .to_string(),
            (_, ["fifty"]) => {
                let answers: Vec<_> = fifty().iter().map(|(call, _)| short(call())).collect();
                let alike = answers.iter().filter(|answer| **answer == answers[0]);
                format!("{} {}", alike.count(), answers[0])
            }
            (_, ["invalidate_fifty"]) => {
                fifty().iter().for_each(|(_, invalidate)| invalidate());
                "done".into()
            }
            (_, ["threads"]) => fs::read_dir("/proc/self/task").unwrap().count().to_string(),
            (_, ["clear_file"]) => outcome(memo_core::clear_cache_file().map(|()| "done")),
            (_, ["file"]) => {
                outcome(memo_core::cache_file().map(|path| path.display().to_string()))
            }
            ("file", words) => obey!(in_file, words, std::convert::identity),
            ("sync", words) => obey!(on_thread, words, std::convert::identity),
            (_, words) => obey!(in_task, words, futures_lite::future::block_on),
        };
        println!("{answer}");
    }
}
