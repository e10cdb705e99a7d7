//! Worker processes around one place.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::server::{Process, Worker};
use crate::support::{Place, eventually};

pub const WORKER: &str = env!("CARGO_BIN_EXE_persist-worker");

pub struct Fleet<'a>(pub &'a Place);

pub struct Member {
    worker: Worker,
    hold: PathBuf,
    errors: tempfile::NamedTempFile,
}

impl<'a> Fleet<'a> {
    pub fn new(place: &'a Place) -> Fleet<'a> {
        fs::write(place.ledger(), "").unwrap();
        let fleet = Fleet(place);
        fleet.set_truth("old");
        fleet
    }

    /// What the function gives from now on. `fail` makes it an error.
    pub fn set_truth(&self, truth: &str) {
        fs::write(self.0.folder.path().join("truth"), truth).unwrap();
    }

    pub fn runs(&self) -> usize {
        self.0.effects().len()
    }

    pub fn cache_folder(&self) -> PathBuf {
        self.0.folder.path().join("cache")
    }

    pub fn start(&self, flavour: &str) -> Member {
        self.start_with(&mut Command::new(WORKER), flavour)
    }

    /// The command's own environment wins.
    pub fn start_with(&self, command: &mut Command, flavour: &str) -> Member {
        let (folder, errors) = (
            self.0.folder.path(),
            tempfile::NamedTempFile::new().unwrap(),
        );
        let cache_folder = self.cache_folder().display().to_string();
        for (name, value) in [("STORE", self.0.url()), ("MEMO_CACHE_DIR", cache_folder)] {
            if command.get_envs().all(|(given, _)| given != name) {
                command.env(name, value);
            }
        }
        command.arg(folder).arg(flavour);
        let worker = Worker(Process::spawn(command.stderr(errors.reopen().unwrap())));
        let hold = folder.join(format!("hold-{}", worker.id()));
        Member {
            worker,
            hold,
            errors,
        }
    }

    /// Returns once `member` is inside the body, where it stays until it is released.
    pub fn hold_in_body(&self, member: &mut Member, command: &str) {
        let runs = self.runs();
        member.hold();
        member.tell(command);
        eventually(|| self.runs() > runs);
    }
}

impl Member {
    pub fn tell(&mut self, command: &str) {
        self.worker.0.tell(command);
    }

    pub fn hear(&mut self) -> String {
        self.worker.0.hear()
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.tell(command);
        self.hear()
    }

    pub fn hold(&self) {
        fs::write(&self.hold, "").unwrap();
    }

    /// Lets its body return, and gives its answer.
    pub fn release(&mut self) -> String {
        fs::remove_file(&self.hold).unwrap();
        self.hear()
    }

    /// Repeats a call until its answer begins like this.
    #[track_caller]
    pub fn comes_to_see(&mut self, key: &str, answer: &str) {
        eventually(|| self.ask(&format!("call {key}")).starts_with(answer));
    }

    /// The lines on its standard error.
    pub fn reports(&self) -> Vec<String> {
        let errors = fs::read_to_string(self.errors.path()).unwrap();
        errors.lines().map(String::from).collect()
    }

    pub fn failures(&mut self) -> u32 {
        self.ask("errors").parse().unwrap()
    }
}

/// By another process, so that no child of this one inherits the file while it is open for writing.
pub fn copy_program(from: impl AsRef<Path>, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    let _ = fs::remove_file(to);
    let copy = Command::new("cp").arg(from.as_ref()).arg(to).status();
    assert!(copy.unwrap().success());
}
