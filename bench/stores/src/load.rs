//! For a minute, 256 connections send each key three times to two server processes. Every key must
//! take effect once, and the servers' memory is sampled.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use axum::routing::{get, post};
use axum::{Extension, Router};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use memo_core::http::{IdempotencyKey, IdempotencyLayer};
use memo_core::store::Store;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::resident_mib;
use crate::servers::Database;

pub const SERVER_ROLE: &str = "--serve";
const CONNECTIONS: usize = 256;
const COPIES: u64 = 3;
const DURATION: Duration = Duration::from_secs(60);
const SAMPLES: u32 = 6;

/// An effect is a line in the ledger. The end of standard input stops the server.
pub fn serve(url: &str, ledger: &str) {
    let ledger = Arc::new(
        File::options()
            .create(true)
            .append(true)
            .open(ledger)
            .unwrap(),
    );
    let pay = async move |Extension(key): Extension<IdempotencyKey>| {
        (&*ledger).write_all(format!("{key}\n").as_bytes()).unwrap();
        key.to_string()
    };
    let layer = IdempotencyLayer::builder(&Store::open(url).unwrap(), "pay").unscoped();
    let app = Router::new()
        .route("/pay", post(pay))
        .route("/memory", get(async || format!("{:.1}", resident_mib())))
        .layer(layer.build().unwrap());
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    println!("{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, app).into_future());
    std::io::stdin().lines().count();
}

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(database: &Database) -> Server {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([SERVER_ROLE, &database.url])
            .arg(database.folder.path().join("ledger"));
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = lines.next().unwrap().unwrap();
        Server { process, address }
    }

    async fn connect(&self) -> Connection {
        let socket = TcpStream::connect(&self.address).await.unwrap();
        let (sender, connection) = handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        Connection(sender)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}

struct Connection(SendRequest<Body>);

impl Connection {
    async fn send(&mut self, request: axum::http::request::Builder) -> (&'static str, Bytes) {
        self.0.ready().await.unwrap();
        let request = request
            .header("host", "localhost")
            .body(Body::empty())
            .unwrap();
        let (head, body) = self.0.send_request(request).await.unwrap().into_parts();
        let answer = match head.status.as_u16() {
            200 if head.headers.contains_key("idempotent-replayed") => "replayed",
            200 => "ran",
            409 => "in progress",
            _ => head.status.canonical_reason().unwrap(),
        };
        (answer, to_bytes(Body::new(body), 1000).await.unwrap())
    }

    /// Copies of a key go to whichever connections are free next, so they race. One that is told to
    /// wait is sent again, until it gets the result.
    async fn pay_until(
        mut self,
        end: Instant,
        sent: Arc<AtomicU64>,
    ) -> BTreeMap<&'static str, u64> {
        let mut answers = BTreeMap::new();
        let next =
            |sent: u64| (Instant::now() < end || !sent.is_multiple_of(COPIES)).then_some(sent + 1);
        while let Ok(number) = sent.fetch_update(Relaxed, Relaxed, next) {
            let key = (number / COPIES).to_string();
            loop {
                let (answer, body) = self
                    .send(Request::post("/pay").header("idempotency-key", &key))
                    .await;
                *answers.entry(answer).or_default() += 1;
                if matches!(answer, "ran" | "replayed") {
                    assert_eq!(body, key);
                    break;
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        answers
    }
}

pub fn run(backend: &str) {
    let database = Database::new(backend);
    let (servers, sent) = ([(); 2].map(|()| Server::start(&database)), Arc::default());
    let mut answers = BTreeMap::<_, u64>::new();
    println!("\n{backend}, {CONNECTIONS} connections to two servers");
    Runtime::new().unwrap().block_on(async {
        let (mut clients, start) = (Vec::new(), Instant::now());
        for server in servers.iter().cycle().take(CONNECTIONS) {
            let client = server
                .connect()
                .await
                .pay_until(start + DURATION, Arc::clone(&sent));
            clients.push(tokio::spawn(client));
        }
        for sample in 1..=SAMPLES {
            let after = DURATION * sample / SAMPLES;
            tokio::time::sleep_until((start + after).into()).await;
            print!("  after {after:?}, {} keys:", sent.load(Relaxed) / COPIES);
            for server in &servers {
                let (_, mib) = server.connect().await.send(Request::get("/memory")).await;
                print!(" {} MiB", String::from_utf8_lossy(&mib));
            }
            println!();
        }
        for client in clients {
            for (answer, count) in client.await.unwrap() {
                *answers.entry(answer).or_default() += count;
            }
        }
    });
    let ledger = std::fs::read_to_string(database.folder.path().join("ledger")).unwrap();
    let mut effects: Vec<u64> = ledger.lines().map(|key| key.parse().unwrap()).collect();
    effects.sort_unstable();
    let keys = sent.load(Relaxed) / COPIES;
    assert!(
        effects.into_iter().eq(0..keys),
        "a key did not take effect exactly once"
    );
    println!("  each of {keys} keys took effect once; answers: {answers:?}");
}
