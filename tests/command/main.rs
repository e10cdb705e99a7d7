//! The `memo` command, run on stores that the library has filled.

#[macro_use]
#[path = "../idempotency/support/mod.rs"]
mod support;

mod cache;
mod looking;
mod resolving;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use self::support::Place;

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

fn run(store: &str, arguments: &[&str], typed: &str) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_memo"));
    command.args(arguments).env("MEMO_STORE", store);
    let piped = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    // It may have ended without asking.
    let _ = child.stdin.take().unwrap().write_all(typed.as_bytes());
    let output = child.wait_with_output().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

/// The arguments are split at spaces.
fn memo(place: &Place, line: &str) -> Ran {
    run(&place.url(), &line.split(' ').collect::<Vec<_>>(), "")
}

impl Ran {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    fn succeeds(self) -> Ran {
        assert_eq!(self.code, 0, "{self:?}");
        self
    }

    #[track_caller]
    fn fails_with(self, cause: &str) -> Ran {
        assert!(self.code == 2 && self.err.contains(cause), "{self:?}");
        self
    }

    /// One field of each row, sorted.
    #[track_caller]
    fn column(&self, name: &str) -> Vec<String> {
        let rows = self.json();
        let cell = |row: &Value| row[name].as_str().unwrap().to_owned();
        let mut cells: Vec<_> = rows.as_array().unwrap().iter().map(cell).collect();
        cells.sort();
        cells
    }
}
