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

    /// `crash` or `start`.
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
