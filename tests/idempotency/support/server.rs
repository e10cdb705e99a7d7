//! Real servers, and other child processes that speak in lines.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

pub struct Process {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Process { child, output }
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn hear(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "the process ended early");
        line.trim_end().into()
    }
}

/// A process that gets SIGKILL when this is dropped.
pub struct Worker(pub Process);

impl Worker {
    /// A `job-worker`, and its first line.
    pub fn on_task(place: &super::Place, task: &str) -> (Worker, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_job-worker"));
        command.arg(place.url()).arg(place.ledger()).arg(task);
        let mut worker = Worker(Process::spawn(&mut command));
        let line = worker.0.hear();
        (worker, line)
    }

    /// Runs `count` of them from one starting signal to their end.
    pub fn race(place: &super::Place, task: &str, count: usize) {
        let mut workers: Vec<_> = (0..count).map(|_| Worker::on_task(place, task).0).collect();
        workers.iter_mut().for_each(|worker| worker.0.tell("go"));
        for worker in &mut workers {
            assert_eq!(worker.0.hear(), "done");
        }
    }

    pub fn signal(&self, signal: &str) {
        let kill = format!("kill {signal} {}", self.id());
        let status = Command::new("sh").args(["-c", &kill]).status();
        assert!(status.unwrap().success());
    }

    pub fn id(&self) -> u32 {
        self.0.child.id()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = (self.0.child.kill(), self.0.child.wait());
    }
}

/// Stops when dropped, or when the tests' process ends.
pub struct Server {
    pub url: String,
    script: Process,
}

impl Server {
    pub fn start(arguments: &[&str]) -> Server {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/serve");
        let mut script = Process::spawn(Command::new("bash").arg(path).args(arguments));
        let url = script.hear();
        Server { url, script }
    }

    /// The address of one of a Redis deployment's nodes.
    pub fn node(&self, node: u16) -> String {
        let (host, port) = self.url.rsplit_once(':').unwrap();
        format!("{host}:{}", port.parse::<u16>().unwrap() / 10 * 10 + node)
    }

    /// Such as `crash` or `start`; see `scripts/serve`.
    pub fn order(&mut self, order: &str) {
        self.script.tell(order);
        assert_eq!(self.script.hear(), order);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        self.script.child.wait().unwrap();
    }
}

/// The URL of the server that tests share, each in a namespace of its own.
pub fn shared(kind: &'static str) -> String {
    static SERVERS: Mutex<BTreeMap<&str, Server>> = Mutex::new(BTreeMap::new());
    std::env::var(format!("MEMO_TEST_{}_URL", kind.to_uppercase())).unwrap_or_else(|_| {
        let mut servers = SERVERS.lock().unwrap();
        let server = servers
            .entry(kind)
            .or_insert_with(|| Server::start(&[kind]));
        server.url.clone()
    })
}
