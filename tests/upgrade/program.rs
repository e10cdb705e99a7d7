//! Processes of the released build and of the current one.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::database::Database;
use crate::support::server::{Process, Worker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Build {
    Released,
    Current,
}

/// It is killed when dropped.
pub struct Program {
    pub build: Build,
    worker: Worker,
}

impl Build {
    /// Its results say `by NAME`.
    pub fn start(self, database: &Database, name: &str) -> Program {
        let mut command = Command::new(self.executable());
        command.arg(database.url()).arg(name);
        Program {
            build: self,
            worker: Worker(Process::spawn(&mut command)),
        }
    }

    fn executable(self) -> PathBuf {
        let current = Path::new(env!("CARGO_BIN_EXE_upgrade-worker"));
        if self == Build::Current {
            return current.into();
        }
        let released = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("../debug/examples/released-worker")
            .with_extension(std::env::consts::EXE_EXTENSION);
        assert!(released.exists(), "run scripts/released first");
        released
    }
}

impl Program {
    pub fn tell(&mut self, command: &str) {
        self.worker.0.tell(command);
    }

    /// How many bodies ran, and the result.
    pub fn hear(&mut self) -> (u32, String) {
        let line = self.worker.0.hear();
        let (runs, result) = line.split_once(' ').unwrap();
        (runs.parse().unwrap(), result.into())
    }

    pub fn ask(&mut self, command: &str) -> (u32, String) {
        self.tell(command);
        self.hear()
    }

    /// The result of a command that runs no body.
    #[track_caller]
    pub fn get(&mut self, command: &str) -> String {
        let (runs, result) = self.ask(command);
        assert_eq!(runs, 0, "{:?} ran `{command}`: {result}", self.build);
        result
    }

    #[track_caller]
    pub fn expect(&mut self, command: &str, runs: u32, result: &str) {
        let answer = self.ask(command);
        assert_eq!(
            answer,
            (runs, result.into()),
            "{:?}: `{command}`",
            self.build
        );
    }

    /// For a record that the current build wrote, which the released one may refuse to read.
    #[track_caller]
    pub fn expect_or_refuse(&mut self, command: &str, result: &str) {
        let answer = self.get(command);
        let is_refusal = ["Store Unreadable", "503 store_unavailable"].contains(&answer.as_str());
        if !(is_refusal && self.build == Build::Released) {
            assert_eq!(answer, result, "{:?}: `{command}`", self.build);
        }
    }
}
