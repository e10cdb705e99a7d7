//! A database server that lasts as long as a benchmark needs it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// A throwaway server with durable settings.
pub struct Server {
    pub url: String,
    script: Child,
}

impl Server {
    pub fn start(kind: &str) -> Server {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/serve"));
        let piped = command
            .arg(kind)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut script = piped.spawn().unwrap();
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let url = lines.next().expect("the server did not start").unwrap();
        Server { url, script }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.script.wait().unwrap();
    }
}
